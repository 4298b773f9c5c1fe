//! An `osc` component that lets `osc/rdma` make and run a window, but serves its accumulate calls
//! with tagwire's atomics, and its contiguous puts and gets.
//!
//! The BTL interface cannot name an element's type, so through it a correct accumulate is a lock,
//! a get, a put and an unlock. Here it is one round trip, for whole arrays of any basic type.

mod accumulate;
mod calls;
mod copies;
mod directory;
mod epochs;
mod flight;
mod gather;
mod window;

use std::ffi::{c_int, c_void};

use tagwire_ompi_host::{self as host, sys::*};

/// The value to export as `mca_osc_tagwire_component`.
pub const COMPONENT: ompi_osc_base_component_t = ompi_osc_base_component_t {
    osc_version: host::component_header("ompi", "osc", [3, 0, 0]),
    osc_data: host::component_data(),
    osc_init: Some(init),
    osc_query: Some(query),
    osc_select: Some(select),
    osc_finalize: Some(finalize),
};

const DECLINED: c_int = -1;

/// Addresses have been exchanged by now, so this can only join the other components.
unsafe extern "C" fn init(_progress_threads: bool, mpi_threads: bool) -> c_int {
    if !host::is_open() {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    // SAFETY: this is the component's initialisation.
    unsafe { host::acquire(mpi_threads) };
    OPAL_SUCCESS
}

unsafe extern "C" fn finalize() -> c_int {
    // SAFETY: Open MPI calls this once after a successful `init`.
    unsafe { host::release() };
    OPAL_SUCCESS
}

unsafe extern "C" fn query(
    win: *mut ompi_win_t,
    base: *mut *mut c_void,
    size: usize,
    unit: c_int,
    comm: *mut ompi_communicator_t,
    info: *mut opal_info_t,
    flavor: c_int,
) -> c_int {
    // SAFETY: these are Open MPI's arguments, passed on.
    unsafe {
        // Ranks on one host map each other's allocated memory, and need no round trip at all.
        let gains = flavor == MPI_WIN_FLAVOR_CREATE
            || (flavor == MPI_WIN_FLAVOR_ALLOCATE && tagwire_spans_hosts(comm))
            || (flavor == MPI_WIN_FLAVOR_DYNAMIC && directory::is_at_risk(comm));
        let query = tagwire_osc_rdma().as_ref().and_then(|rdma| rdma.osc_query).filter(|_| gains);
        match query.map(|query| query(win, base, size, unit, comm, info, flavor)) {
            Some(priority @ 0..) => priority + 1,
            _ => DECLINED,
        }
    }
}

unsafe extern "C" fn select(
    win: *mut ompi_win_t,
    base: *mut *mut c_void,
    size: usize,
    unit: c_int,
    comm: *mut ompi_communicator_t,
    info: *mut opal_info_t,
    flavor: c_int,
    model: *mut c_int,
) -> c_int {
    // SAFETY: these are Open MPI's arguments, and `query` found osc/rdma.
    unsafe {
        let select = (*tagwire_osc_rdma()).osc_select.expect("every component can be selected");
        let (status, first_registered) =
            host::watch_registrations(|| select(win, base, size, unit, comm, info, flavor, model));
        if status != OPAL_SUCCESS {
            return status;
        }
        let fail = |error| host::fail_job(format_args!("cannot make a window: {error}"));
        if directory::is_at_risk(comm) {
            directory::repair(comm, first_registered).unwrap_or_else(fail);
        }
        // Only osc/rdma knows what is attached to a dynamic window.
        if flavor == MPI_WIN_FLAVOR_DYNAMIC {
            return OPAL_SUCCESS;
        }
        window::open(win, (*base).cast(), size, unit as u32, comm).unwrap_or_else(fail);
        let module = &mut *(*win).w_osc_module;
        module.osc_free = Some(window::close);
        calls::install(module);
        epochs::install(module);
        // osc/rdma maps the allocated memory of ranks on the host, which is quicker still.
        if flavor == MPI_WIN_FLAVOR_CREATE && !host::threaded() {
            copies::install(window::Window::of(win), module);
        }
    }
    OPAL_SUCCESS
}
