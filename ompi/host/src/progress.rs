//! Driving the endpoint, and handing each completion to whoever posted the operation.

use std::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    thread,
};

use tagwire::{Completion, Flags, Kind, Options};

use crate::{endpoint, sys, threaded};

/// A blocking call gives Open MPI's other components a turn after this many polls of its own.
const POLLS_PER_TURN: u32 = 16;

/// Open MPI knows that cores are short only if `mpirun` saw it, which leaves out spawned ranks
/// and other jobs. So after this many empty polls, one in [`POLLS_PER_YIELD`] yields.
const PATIENCE: u32 = 1024;
const POLLS_PER_YIELD: u32 = 32;

/// Empty polls in a row. Threads may lose each other's updates, which does no harm.
static EMPTY_POLLS: AtomicU32 = AtomicU32::new(0);

/// The first field of every operation's record. Its address is the operation's context, and the
/// function is called with that address when the operation completes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handler(pub unsafe fn(*mut Handler, &Completion));

impl Handler {
    /// `None` for the kind of entry that any peer can cause, whose context is a region's key.
    #[inline(always)]
    fn of(completion: &Completion) -> Option<*mut Self> {
        let handler = ptr::with_exposed_provenance_mut(completion.context as usize);
        (completion.kind != Kind::RemoteWrite).then_some(handler)
    }

    /// Options for an operation that either ends within its post or later calls `handler`.
    #[inline]
    pub fn options(handler: *mut Self) -> Options {
        Options::new(handler.expose_provenance() as u64).flags(Flags::IMMEDIATE)
    }
}

/// Polls once and runs the handlers. Returns 0 if nothing happened, upon which `opal_progress`
/// yields if cores are short.
///
/// # Safety
/// As for [`endpoint`].
pub unsafe extern "C" fn progress() -> c_int {
    // SAFETY: the caller's promise.
    unsafe { poll(|_, _| false) }.into()
}

/// Returns whether anything happened.
#[inline(always)]
unsafe fn poll(mut settle: impl FnMut(*mut Handler, &Completion) -> bool) -> bool {
    // SAFETY: as for `progress`.
    let endpoint = unsafe { endpoint() };
    let before = endpoint.activity();
    let completions = endpoint.poll_settling(
        #[inline(always)]
        |completion| {
            completion.error.is_none()
                && Handler::of(completion).is_some_and(|handler| settle(handler, completion))
        },
        |completion| {
            if let Some(handler) = Handler::of(&completion) {
                // SAFETY: a handler lives until it is called.
                unsafe { ((*handler).0)(handler, &completion) }
            }
        },
    );
    if completions > 0 || endpoint.activity() != before {
        EMPTY_POLLS.store(0, Relaxed);
        return true;
    }
    let empty = EMPTY_POLLS.load(Relaxed).wrapping_add(1);
    EMPTY_POLLS.store(empty, Relaxed);
    if (empty >= PATIENCE && empty.is_multiple_of(POLLS_PER_YIELD)) || (threaded() && has_rival()) {
        thread::yield_now();
    }
    false
}

/// Whether another thread has polled in vain lately. It may be waiting for this thread's core.
fn has_rival() -> bool {
    static LAST_POLLER: AtomicUsize = AtomicUsize::new(0);
    static POLLS_ALONE: AtomicU32 = AtomicU32::new(0);
    thread_local!(static PLACE: u8 = const { 0 });
    let me = PLACE.with(|place| ptr::from_ref(place).addr());
    let alone = if LAST_POLLER.load(Relaxed) == me { POLLS_ALONE.load(Relaxed) } else { 0 };
    LAST_POLLER.store(me, Relaxed);
    POLLS_ALONE.store(alone.saturating_add(1), Relaxed);
    alone < PATIENCE
}

/// Drives progress until `done`.
///
/// # Safety
/// As for [`endpoint`].
#[inline]
pub unsafe fn wait_until(done: impl Fn() -> bool) {
    // SAFETY: the caller's promise.
    unsafe { wait_by(|| progress() != 0, done) }
}

/// The same, but successes are first shown to `settle`, which returns true if it has done the
/// handler's work. It calls neither the endpoint nor Open MPI.
///
/// # Safety
/// As for [`endpoint`].
#[inline(always)]
pub unsafe fn wait_settling(
    settle: impl Fn(*mut Handler, &Completion) -> bool,
    done: impl FnMut() -> bool,
) {
    // SAFETY: the caller's promise.
    unsafe {
        wait_by(
            #[inline(always)]
            || poll(&settle),
            done,
        )
    }
}

#[inline(always)]
unsafe fn wait_by(poll: impl Fn() -> bool, mut done: impl FnMut() -> bool) {
    let mut polls = 0u32;
    while !done() {
        polls = polls.wrapping_add(1);
        // SAFETY: the caller is inside an MPI call.
        unsafe {
            if polls.is_multiple_of(POLLS_PER_TURN) {
                sys::opal_progress();
            } else if !poll() && sys::opal_progress_yield_when_idle {
                thread::yield_now();
            }
        }
    }
}
