//! The description that Open MPI reads from every component.

use std::ffi::{c_char, c_int};

use crate::{admission, sys::*};

/// The header of the component `tagwire` in `framework`, whose interface has `version`.
pub const fn component_header(
    project: &str,
    framework: &str,
    version: [c_int; 3],
) -> mca_base_component_t {
    mca_base_component_t {
        mca_major_version: MCA_BASE_VERSION_MAJOR,
        mca_minor_version: MCA_BASE_VERSION_MINOR,
        mca_release_version: MCA_BASE_VERSION_RELEASE,
        mca_project_name: padded(project),
        mca_project_major_version: OMPI_MAJOR_VERSION,
        mca_project_minor_version: OMPI_MINOR_VERSION,
        mca_project_release_version: OMPI_RELEASE_VERSION,
        mca_type_name: padded(framework),
        mca_type_major_version: version[0],
        mca_type_minor_version: version[1],
        mca_type_release_version: version[2],
        mca_component_name: padded("tagwire"),
        mca_component_major_version: OMPI_MAJOR_VERSION,
        mca_component_minor_version: OMPI_MINOR_VERSION,
        mca_component_release_version: OMPI_RELEASE_VERSION,
        mca_register_component_params: Some(admission::register),
        // SAFETY: the rest is optional functions and flags.
        ..unsafe { std::mem::zeroed() }
    }
}

/// The metadata of a component that cannot be checkpointed.
pub const fn component_data() -> mca_base_component_data_t {
    mca_base_component_data_t { param_field: 0, reserved: padded("") }
}

const fn padded<const N: usize>(text: &str) -> [c_char; N] {
    let mut field = [0; N];
    let mut at = 0;
    while at < text.len() {
        field[at] = text.as_bytes()[at] as c_char;
        at += 1;
    }
    field
}
