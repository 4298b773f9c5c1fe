//! The components' files, and the MCA parameters that make Open MPI use tagwire.

use super::installation::Series;
use crate::plugins::unpack::Names;

/// One library and symlinks, so that it loads once and the components share an endpoint.
pub const FILES: Names = Names {
    file: "mca_mtl_tagwire.so",
    aliases: &["mca_btl_tagwire.so", "mca_coll_tagwire.so", "mca_osc_tagwire.so"],
};

pub struct Selection {
    /// What leads to `pml/cm`.
    pub pml: &'static str,
    /// The component of the `mtl` and `btl` frameworks that leads to tagwire.
    pub carrier: &'static str,
    /// Parameters that are set unless the user has set them.
    pub defaults: &'static [(&'static str, &'static str)],
}

/// tagwire's own components.
pub const OWN: Selection =
    Selection { pml: "cm", carrier: "tagwire", defaults: &[("osc", "sm,rdma,tagwire")] };

/// Open MPI's components for libfabric, over tagwire's provider.
pub fn through_libfabric(series: Series) -> Selection {
    // Otherwise btl/ofi is one-sided only, and pml/ob1 crashes on it.
    const SENDS_TOO: (&str, &str) = ("btl_ofi_mode", "2");
    match series {
        Series::V4_1 => {
            Selection { pml: "cm", carrier: "ofi", defaults: &[("osc", "sm,pt2pt"), SENDS_TOO] }
        }
        // Windows need the BTLs, which start only if pml/ob1 is a candidate. It loses to pml/cm,
        // and has no BTL but ours to fall back on.
        Series::V5_0 => {
            Selection { pml: "^ucx", carrier: "ofi", defaults: &[("osc", "sm,rdma"), SENDS_TOO] }
        }
    }
}
