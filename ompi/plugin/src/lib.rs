//! The one library that Open MPI loads for all of tagwire's components.
//!
//! Open MPI finds a component by file name and then looks up the symbol that the name implies.
//! Installed under one name with symlinks for the others, this library is mapped once, so the
//! components share one endpoint.

use tagwire_ompi_host::sys::*;

/// Found through `mca_mtl_tagwire.so`.
#[unsafe(export_name = "mca_mtl_tagwire_component")]
pub static mut MTL: mca_mtl_base_component_t = tagwire_mtl::COMPONENT;

/// Found through `mca_btl_tagwire.so`.
#[unsafe(export_name = "mca_btl_tagwire_component")]
pub static mut BTL: mca_btl_base_component_t = tagwire_btl::COMPONENT;

/// Found through `mca_osc_tagwire.so`.
#[unsafe(export_name = "mca_osc_tagwire_component")]
pub static mut OSC: ompi_osc_base_component_t = tagwire_osc::COMPONENT;

/// Found through `mca_coll_tagwire.so`.
#[unsafe(export_name = "mca_coll_tagwire_component")]
pub static mut COLL: mca_coll_base_component_t = tagwire_coll::COMPONENT;
