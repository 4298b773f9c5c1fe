//! What `osc/rdma` needs over the BTL, however the job was launched.

use std::{cell::Cell, ffi::c_ulong, ptr::NonNull};

use crate::sys::tagwire_set_default;

thread_local!(static FIRST_REGISTERED: Cell<Option<NonNull<u8>>> = const { Cell::new(None) });

/// The BTL has registered memory for a window.
pub fn note_window_memory(start: *mut u8) {
    FIRST_REGISTERED.set(FIRST_REGISTERED.get().or(NonNull::new(start)));
}

/// Calls `make_window`, and also returns the first memory that it had registered.
pub fn watch_registrations<R>(make_window: impl FnOnce() -> R) -> (R, Option<NonNull<u8>>) {
    FIRST_REGISTERED.set(None);
    (make_window(), FIRST_REGISTERED.get())
}

/// Makes the settings that the user has not.
///
/// # Safety
/// The first call is in `MPI_Init`, once all frameworks are open, as they are when processes are added.
pub unsafe fn prepare_osc_rdma() {
    let (name, none): (_, c_ulong) = (c"tagwire", 0);
    // SAFETY: the caller's promise; each value has its variable's type.
    unsafe {
        // Saves looking at every rank when a window is made.
        tagwire_set_default(
            c"osc_rdma_btls".as_ptr(),
            name.as_ptr().cast(),
            name.count_bytes() + 1,
        );
        // Its accumulates through a BTL's atomics get derived datatypes wrong.
        let size = size_of_val(&none);
        tagwire_set_default(c"osc_rdma_network_max_amo".as_ptr(), (&raw const none).cast(), size);
    }
}
