//! Blocking calls, which need no request.

use std::{
    ffi::c_int,
    mem::MaybeUninit,
    ptr,
    sync::atomic::{AtomicBool, Ordering::*},
};

use tagwire_ompi_host::{self as host, Handler, Payload, sys::*};

use crate::{
    ranks::Envelope,
    status::{self, Status},
    transfer::Transfer,
};

#[repr(C)]
struct Waiter {
    transfer: Transfer,
    done: AtomicBool,
    status: MaybeUninit<Status>,
}

impl Waiter {
    #[inline]
    fn new() -> Self {
        let (done, status) = (AtomicBool::new(false), MaybeUninit::uninit());
        Self { transfer: Transfer::new(Self::finish), done, status }
    }

    unsafe fn finish(transfer: *mut Transfer, status: &Status) {
        let this = transfer.cast::<Self>();
        // SAFETY: the transfer is a waiter's first field, and that stays until it is done.
        unsafe {
            (*this).status.write(*status);
            (*this).done.store(true, Release);
        }
    }

    #[inline(never)]
    unsafe fn wait(this: *mut Self) -> Status {
        // SAFETY: the waiter is posted, and `finish` writes the status first.
        unsafe {
            host::wait_settling(
                #[inline(always)]
                |handler, completion| {
                    // One that waited in the backlog has a handler with more to do.
                    let mine = ptr::addr_eq(handler, this)
                        && ptr::fn_addr_eq((*handler).0, Handler(Transfer::completed).0);
                    if mine {
                        Self::finish(this.cast(), &status::of_success(completion));
                    }
                    mine
                },
                || (*this).done.load(Acquire),
            );
            (*this).status.assume_init()
        }
    }
}

/// # Safety
/// The arguments are those of an MPI call.
#[inline(always)]
pub unsafe fn send_and_wait(
    payload: Payload,
    to: Envelope,
    mode: mca_pml_base_send_mode_t,
) -> c_int {
    let waiter: *mut Waiter = &mut Waiter::new();
    // SAFETY: the caller's promise; the transfer ends before this returns.
    unsafe {
        Transfer::send(waiter.cast(), payload, to, mode)
            .unwrap_or_else(|| Waiter::wait(waiter).MPI_ERROR)
    }
}

/// # Safety
/// The arguments are those of an MPI call.
#[inline(always)]
pub unsafe fn recv_and_wait(payload: Payload, from: Envelope) -> Status {
    let waiter: *mut Waiter = &mut Waiter::new();
    // SAFETY: the caller's promise; the transfer ends before this returns.
    unsafe {
        Transfer::recv(waiter.cast(), payload, from, tagwire::Flags::AWAITED)
            .unwrap_or_else(|| Waiter::wait(waiter))
    }
}
