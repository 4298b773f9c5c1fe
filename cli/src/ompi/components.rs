//! The plug-in's components, and the MCA parameters that make Open MPI use them.

/// The plug-in's file name.
pub const LIBRARY: &str = "mca_mtl_tagwire.so";

/// Its other components: symlinks, so that it loads once and they share an endpoint.
pub const ALIASES: &[&str] = &["mca_btl_tagwire.so", "mca_coll_tagwire.so", "mca_osc_tagwire.so"];

/// Frameworks, and the one component that is selected in each.
pub const SELECTIONS: &[(&str, &str)] = &[("pml", "cm"), ("mtl", "tagwire"), ("btl", "tagwire")];

/// Parameters that are set unless the user has set them.
pub const DEFAULTS: &[(&str, &str)] =
    &[("osc", "sm,rdma,tagwire"), ("osc_rdma_btls", "tagwire"), ("osc_rdma_network_max_amo", "0")];
