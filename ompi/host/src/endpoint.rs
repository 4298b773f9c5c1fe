//! The process's one endpoint.

use std::mem::MaybeUninit;

use tagwire::Endpoint;

pub(crate) static mut ENDPOINT: MaybeUninit<Endpoint> = MaybeUninit::uninit();

/// The shared endpoint.
///
/// # Safety
/// The caller is inside an MPI call, and between its component's `acquire` and `release`.
#[inline]
pub unsafe fn endpoint() -> &'static Endpoint {
    // SAFETY: it is written only while nobody holds it.
    unsafe { &*(&raw const ENDPOINT).cast() }
}
