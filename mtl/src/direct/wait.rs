//! `MPI_Wait` and `MPI_Waitall`, for the usual case: one thread, and our requests, which succeed.

use std::{
    ffi::c_int,
    mem::MaybeUninit,
    ptr::{self, NonNull, fn_addr_eq},
};

use tagwire_ompi_host::{self as host, sys::*};

use super::request::{COMPLETED, Request};
use crate::status::{self, Status};

/// After this many polls for one request, Open MPI takes over. It also looks at the requests that
/// come later, and so returns if one of those fails.
const PATIENCE: u32 = 4096;

/// Open MPI's functions, from before ours took their place.
static mut USUAL: MaybeUninit<ompi_request_fns_t> = MaybeUninit::uninit();

/// # Safety
/// This is MPI_Init's thread.
pub unsafe fn install() {
    // With MPI sessions this can run again, and finds the table as the last time left it.
    static SAVED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the caller's promise.
    unsafe {
        SAVED.call_once(|| USUAL = MaybeUninit::new(ompi_request_functions));
        ompi_request_functions = USUAL.assume_init();
        if !host::threaded() {
            ompi_request_functions.req_wait = Some(wait);
            ompi_request_functions.req_wait_all = Some(wait_all);
        }
    }
}

/// Waits for a request, shows its status to `take` and frees it. `None` leaves it to Open MPI.
#[inline(always)]
unsafe fn collect(handle: *mut *mut ompi_request_t, take: impl FnOnce(&Status)) -> Option<()> {
    // SAFETY: Open MPI has checked the handle, and no other thread is inside MPI.
    unsafe {
        let request = *handle;
        if ptr::eq(request, &raw const ompi_request_empty) {
            take(&(*request).req_status);
        } else {
            let ours = |free| fn_addr_eq(free, Request::free as unsafe extern "C" fn(_) -> _);
            ((*request).req_free.is_some_and(ours) && !(*request).req_persistent).then_some(())?;
            let ended = move || (&raw const (*request).req_complete).read_volatile() == COMPLETED;
            (ended() || await_end(ended)).then_some(())?;
            ((*request).req_status.MPI_ERROR == MPI_SUCCESS).then_some(())?;
            take(&(*request).req_status);
            Request::recycle(request.cast());
        }
        *handle = &raw mut ompi_request_null.request;
    }
    Some(())
}

/// Returns whether it came in time.
#[inline(never)]
unsafe fn await_end(ended: impl Fn() -> bool) -> bool {
    let mut polls = 0;
    // SAFETY: as for `collect`.
    unsafe {
        host::wait_settling(
            #[inline(always)]
            |handler, completion| Request::settle(handler, completion),
            || {
                polls += 1;
                ended() || polls > PATIENCE
            },
        );
    }
    ended()
}

unsafe extern "C" fn wait(handle: *mut *mut ompi_request_t, to: *mut Status) -> c_int {
    // SAFETY: these are the arguments of the MPI call.
    unsafe {
        if collect(handle, |outcome| status::deliver(outcome, to)).is_none() {
            return USUAL.assume_init().req_wait.expect("Open MPI can wait")(handle, to);
        }
    }
    MPI_SUCCESS
}

unsafe extern "C" fn wait_all(
    count: usize,
    handles: *mut *mut ompi_request_t,
    statuses: *mut Status,
) -> c_int {
    for index in 0..count {
        // SAFETY: Open MPI passes `count` handles, and as many statuses or null.
        unsafe {
            let to = || NonNull::new(statuses).map(|all| all.add(index));
            if collect(handles.add(index), |&outcome| _ = to().map(|to| to.write(outcome)))
                .is_none()
            {
                let usual = USUAL.assume_init().req_wait_all.expect("Open MPI can wait");
                return usual(
                    count - index,
                    handles.add(index),
                    to().map_or(statuses, NonNull::as_ptr),
                );
            }
        }
    }
    MPI_SUCCESS
}
