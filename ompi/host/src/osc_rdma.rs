//! The settings that `osc/rdma` needs over the BTL, however the job was launched.

use std::ffi::c_ulong;

use crate::sys::tagwire_set_default;

/// Makes those that the user has not.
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
