//! Blocking calls, which need no request.

use std::{
    ffi::c_int,
    mem::MaybeUninit,
    ptr,
    sync::atomic::{AtomicBool, Ordering::*},
};

use tagwire_ompi_host::{self as host, Payload, sys::*};

use crate::{ranks::Envelope, status::Status, transfer::Transfer};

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

    #[inline]
    unsafe fn wait(this: *mut Self) -> Status {
        // SAFETY: the waiter is posted, and `finish` writes the status first.
        unsafe {
            host::wait_until(|| (*this).done.load(Acquire));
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

/// Repeats `probe` until it finds a message or fails, or the sender that it names is lost.
///
/// # Safety
/// The arguments are those of an MPI call.
pub unsafe fn probe_and_wait(from: Envelope, probe: impl Fn(&mut c_int) -> c_int) -> c_int {
    /// Most probes end sooner, and so need not watch the sender.
    const TRIES_UNWATCHED: usize = 1024;
    /// No message has this tag, so a receive for it ends only if the sender is lost.
    const UNUSED_TAG: c_int = c_int::MIN;

    let attempt = || {
        let mut found = 0;
        let error = probe(&mut found);
        (found != 0 || error != MPI_SUCCESS).then_some(error)
    };
    if let Some(outcome) = (0..TRIES_UNWATCHED).find_map(|_| attempt()) {
        return outcome;
    }
    let watch: *mut Waiter = &mut Waiter::new();
    // SAFETY: the caller's promise; the watch ends before this returns.
    unsafe {
        let nothing = Payload::new(ptr::null(), 0, &raw mut ompi_mpi_packed.dt);
        if let Some(status) = Transfer::recv(
            watch.cast(),
            nothing,
            Envelope { tag: UNUSED_TAG, ..from },
            tagwire::Flags::empty(),
        ) {
            return attempt().unwrap_or(status.MPI_ERROR);
        }
        let outcome = loop {
            // Messages outlive their sender, so look once more after it has gone.
            let (lost, outcome) = ((*watch).done.load(Acquire), attempt());
            if lost || outcome.is_some() {
                break outcome;
            }
        };
        Transfer::cancel(watch.cast());
        let watched = Waiter::wait(watch);
        outcome.unwrap_or(watched.MPI_ERROR)
    }
}
