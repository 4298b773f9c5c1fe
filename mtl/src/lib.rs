//! Open MPI's matching transport (MTL) over tagwire: all of MPI point-to-point.
//!
//! A communicator's context id is the peer group, and the sender's rank in it travels as
//! completion data. [`posting`] posts the operations; [`cm`] offers them to `pml/cm`, and
//! [`direct`] to the MPI calls themselves.

mod backlog;
mod cm;
mod direct;
mod posting;
mod probe;
mod ranks;
mod status;
mod transfer;

use std::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tagwire::limits::MAX_GROUP;
use tagwire_ompi_host::{self as host, sys::*};

/// Above `pml/ob1`, `pml/ucx` and the other MTLs.
const PRIORITY: c_int = 60;

/// The value to export as `mca_mtl_tagwire_component`.
#[allow(clippy::needless_update, reason = "it is needless only for some series of Open MPI")]
pub const COMPONENT: mca_mtl_base_component_t = mca_mtl_base_component_t {
    mtl_version: mca_base_component_t {
        mca_register_component_params: Some(register_variables),
        mca_query_component: Some(query),
        ..host::component_header("ompi", "mtl", [2, 0, 0])
    },
    mtl_data: host::component_data(),
    mtl_init: Some(tagwire_mtl_init),
    // SAFETY: what a series adds is flags, which start as false.
    ..unsafe { std::mem::zeroed() }
};

static mut MODULE: mca_mtl_base_module_t = mca_mtl_base_module_t {
    mtl_max_contextid: if MAX_GROUP > i32::MAX as u32 { i32::MAX } else { MAX_GROUP as i32 },
    mtl_max_tag: i32::MAX,
    mtl_request_size: cm::REQUEST_SIZE,
    mtl_flags: 0,
    mtl_add_procs: Some(add_procs),
    mtl_del_procs: Some(del_procs),
    mtl_finalize: Some(finalize),
    mtl_send: Some(cm::send),
    mtl_isend: Some(cm::isend),
    mtl_irecv: Some(cm::irecv),
    mtl_iprobe: Some(probe::iprobe),
    mtl_imrecv: Some(cm::imrecv),
    mtl_improbe: Some(probe::improbe),
    mtl_cancel: Some(cm::cancel),
    mtl_add_comm: Some(ranks::add_comm),
    mtl_del_comm: Some(ranks::del_comm),
};

/// The MCA variable `mtl_tagwire_direct`.
static mut DIRECT: bool = true;

/// Whether `pml/cm` has won, in this initialisation: with MPI sessions there can be several.
static CHOSEN: AtomicBool = AtomicBool::new(false);

unsafe extern "C" fn register_variables() -> c_int {
    let help = c"Serve sends and receives straight from the MPI calls, not through pml/cm";
    // SAFETY: this is the component's registration. The strings and the variable are static.
    unsafe {
        let status = host::register();
        if status == OPAL_SUCCESS {
            tagwire_register_switch(
                c"mtl".as_ptr(),
                c"direct".as_ptr(),
                help.as_ptr(),
                &raw mut DIRECT,
            );
        }
        status
    }
}

unsafe extern "C" fn query(module: *mut *mut mca_base_module_t, priority: *mut c_int) -> c_int {
    // SAFETY: Open MPI is selecting an MTL, and passes places for both.
    unsafe {
        // Declining later, in `init`, would rule out the other MTLs too.
        if !host::is_wanted() {
            return OPAL_ERR_NOT_AVAILABLE;
        }
        tagwire_mtl_start = Some(init);
        (*module, *priority) = ((&raw mut MODULE).cast(), PRIORITY);
    }
    OPAL_SUCCESS
}

unsafe extern "C" fn init(mpi_threads: bool) -> *mut mca_mtl_base_module_t {
    // SAFETY: this is the component's initialisation.
    unsafe { host::acquire(mpi_threads) };
    &raw mut MODULE
}

/// Peers are looked up at their first use. This is also the first call once `pml/cm` has won the
/// selection, which makes it the moment to step in front of it.
unsafe extern "C" fn add_procs(
    _: *mut mca_mtl_base_module_t,
    _count: usize,
    _procs: *mut *mut ompi_proc_t,
) -> c_int {
    if CHOSEN.swap(true, Relaxed) {
        return OPAL_SUCCESS;
    }
    // SAFETY: the first call comes from MPI_Init, before any request exists.
    unsafe {
        if DIRECT {
            direct::install();
        }
        host::prepare_osc_rdma();
        // Windows need the BTLs, which Open MPI 5.0 starts only for pml/ob1.
        mca_bml_base_init(false, host::threaded())
    }
}

/// Open MPI calls this only when it finalizes, and the endpoint is about to close.
unsafe extern "C" fn del_procs(
    _: *mut mca_mtl_base_module_t,
    _count: usize,
    _procs: *mut *mut ompi_proc_t,
) -> c_int {
    OPAL_SUCCESS
}

unsafe extern "C" fn finalize(_: *mut mca_mtl_base_module_t) -> c_int {
    // SAFETY: Open MPI calls this once after `init`, with no other thread inside MPI.
    unsafe {
        backlog::close();
        direct::free_spares();
        host::release();
    }
    CHOSEN.store(false, Relaxed);
    OPAL_SUCCESS
}
