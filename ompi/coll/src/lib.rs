//! Open MPI's blocking collectives over tagwire's.
//!
//! It serves intracommunicators of two ranks or more. [`movement`] takes any datatype, and
//! [`reduction`] hands user-defined operations and unusual types to the component below it. All
//! other calls never come here.

mod below;
mod counts;
mod layout;
mod module;
mod movement;
mod reduction;

use std::{ffi::c_int, ptr};

use tagwire_ompi_host::{self as host, sys::*};

use self::module::Module;

/// Above Open MPI's own algorithms, and below its wrappers, such as `coll/monitoring`.
const PRIORITY: c_int = 45;

/// The value to export as `mca_coll_tagwire_component`.
pub const COMPONENT: mca_coll_base_component_t = mca_coll_base_component_t {
    collm_version: mca_base_component_t {
        mca_close_component: Some(counts::report),
        ..host::component_header("ompi", "coll", [2, TAGWIRE_COLL_MINOR_VERSION as c_int, 0])
    },
    collm_data: host::component_data(),
    collm_init_query: Some(init),
    collm_comm_query: Some(query),
};

unsafe extern "C" fn init(_progress_threads: bool, _mpi_threads: bool) -> c_int {
    OPAL_SUCCESS
}

unsafe extern "C" fn query(
    comm: *mut ompi_communicator_t,
    priority: *mut c_int,
) -> *mut mca_coll_base_module_t {
    // SAFETY: Open MPI passes a communicator that is being made, and a place for the priority.
    unsafe {
        let between_groups = (*comm).c_flags & OMPI_COMM_INTER as u32 != 0;
        // It is too late to publish an address, so the MTL or the BTL must have done so.
        if !host::is_open() || between_groups || (*(*comm).c_local_group).grp_proc_count < 2 {
            return ptr::null_mut();
        }
        if !host::has_context_id(comm) {
            return ptr::null_mut();
        }
        *priority = PRIORITY;
        let module = Module::create();
        if let Some(table) = module.as_mut() {
            movement::offer(table);
            reduction::offer(table);
        }
        module
    }
}
