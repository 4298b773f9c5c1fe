//! Operations that are posted and have yet to complete.

use std::{
    ptr,
    sync::atomic::{AtomicI32, Ordering::Acquire},
};

use tagwire::{Completion, Endpoint, Error, ErrorKind, Options, Posted, Result};
use tagwire_ompi_host::{self as host, Handler, sys::*};

/// Bounds the endpoint's memory for any number of operations.
const MOST_PENDING: i32 = 4096;

/// # Safety
/// The functions run inside an MPI call. A flight stays in place until it has landed.
#[repr(C)]
pub struct Flight {
    handler: Handler,
    pending: AtomicI32,
}

impl Flight {
    pub const fn new() -> Self {
        Self { handler: Handler(Self::completed), pending: AtomicI32::new(0) }
    }

    /// Calls `post` until the endpoint takes its operation.
    #[inline(always)]
    pub unsafe fn post(&self, post: impl Fn(&Endpoint, Options) -> Result<Posted> + Copy) {
        // SAFETY: see the type.
        unsafe {
            let pending = host::count(&self.pending, 1);
            match post(host::endpoint(), self.options()) {
                Ok(Posted::Pending) if pending <= MOST_PENDING => {}
                outcome => self.follow_up(outcome, &{ post }),
            }
        }
    }

    #[inline(always)]
    fn options(&self) -> Options {
        Handler::options(ptr::from_ref(self).cast_mut().cast())
    }

    #[cold]
    unsafe fn follow_up(
        &self,
        mut outcome: Result<Posted>,
        post: &dyn Fn(&Endpoint, Options) -> Result<Posted>,
    ) {
        // SAFETY: see the type.
        unsafe {
            while outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Again) {
                opal_progress();
                outcome = post(host::endpoint(), self.options());
            }
            match outcome.unwrap_or_else(|error| fail(error)) {
                Posted::Done => _ = host::count(&self.pending, -1),
                Posted::Pending => self.await_at_most(MOST_PENDING / 2),
            }
        }
    }

    /// Waits for all of it.
    #[inline]
    pub unsafe fn land(&self) {
        if self.pending.load(Acquire) > 0 {
            // SAFETY: see the type.
            unsafe { self.await_at_most(0) }
        }
    }

    #[inline(never)]
    unsafe fn await_at_most(&self, left: i32) {
        // SAFETY: see the type.
        unsafe {
            host::wait_settling(
                #[inline(always)]
                |handler, _| ptr::addr_eq(handler, self) && host::count(&self.pending, -1) >= 0,
                || self.pending.load(Acquire) <= left,
            );
        }
    }

    unsafe fn completed(handler: *mut Handler, completion: &Completion) {
        // SAFETY: the handler is a flight's first field.
        unsafe {
            if completion.error.is_some() {
                host::explain(completion).unwrap_or_else(|error| fail(error));
            }
            host::count(&(*handler.cast::<Self>()).pending, -1);
        }
    }
}

/// The job ends, as it does when the BTL fails on the same window.
#[cold]
pub fn fail(error: Error) -> ! {
    host::fail_job(format_args!("a one-sided operation failed: {error}"))
}
