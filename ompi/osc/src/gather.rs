//! Learning something from every rank while a window is made.

use std::ffi::c_int;

use tagwire::{Error, ErrorKind, Result};
use tagwire_ompi_host::sys::*;

/// Each rank's value. Collective over `comm`.
///
/// # Safety
/// `comm` is a communicator, and `T` is plain numbers with no padding.
pub unsafe fn all_gather<T: Copy>(comm: *mut ompi_communicator_t, mine: T) -> Result<Vec<T>> {
    // SAFETY: the caller's promise, and there is an entry for each rank.
    unsafe {
        let mut all = vec![mine; (*(*comm).c_local_group).grp_proc_count as usize];
        match tagwire_allgather(comm, all.as_mut_ptr().cast(), size_of::<T>() as c_int) {
            OPAL_SUCCESS => Ok(all),
            _ => Err(Error::new(ErrorKind::PeerLost, "a rank did not take part")),
        }
    }
}
