//! Hands each entry of an endpoint's one queue to the operation that waits for it.
//!
//! An operation's context is the address of a [`Waiter`], the head of whatever waits: a stack or
//! scope [`Slot`], a future's task, or an operation of several steps. That is sound because the
//! endpoint never leaves this crate's safe layer, so nobody else can post to it or read from it.

mod collective;
mod operation;
mod parking;
mod parts;
mod scope;
mod slot;
mod task;
mod transfer;

use std::{mem, ops::Deref, process, ptr, sync::Arc, time::Duration};

pub(crate) use self::collective::{Collect, Driver};
pub(crate) use self::operation::{
    Atomic, Awaited, Flush, Get, Operation, Put, Recv, Send, Started,
};
use self::{parking::Parking, slot::Slot};
pub use self::{
    scope::{Request, Scope},
    transfer::{Failed, Payload, Transfer},
};
use crate::{Completion, Endpoint, Error, ErrorKind, Kind, Result, Source};

/// Stands for the entry of an operation that succeeded with nothing to tell.
const SUCCESS: Completion = Completion::new(Kind::Send, 0, Source::None, 0);

/// The first field of anything that an entry is delivered to.
#[repr(C)]
struct Waiter {
    /// Called once for each operation that was posted with this waiter's context, on any thread.
    deliver: unsafe fn(*const Waiter, &Dispatcher, &Completion),
    /// For a [`Slot`], the thread that made it, which is the only one that waits on it. Else 0.
    owner: usize,
}

impl Waiter {
    const fn new(deliver: unsafe fn(*const Waiter, &Dispatcher, &Completion)) -> Self {
        Self { deliver, owner: 0 }
    }
}

/// The context for `waiter`, which must start with a [`Waiter`].
fn context_of<T>(waiter: *const T) -> u64 {
    waiter.expose_provenance() as u64
}

/// `None` for the one kind of entry that a peer causes, and whose context is not ours.
#[inline(always)]
fn waiter_of(completion: &Completion) -> Option<*const Waiter> {
    let waiter = ptr::with_exposed_provenance(completion.context as usize);
    (completion.kind != Kind::RemoteWrite).then_some(waiter)
}

pub(crate) struct Dispatcher {
    endpoint: Endpoint,
    parking: Parking,
    unattended: collective::Unattended,
}

/// Keeps a dispatcher's endpoint open. The endpoint holds the dispatcher too, as a waker, and that
/// must neither keep it open nor move the closing to the progress thread.
pub(crate) struct Open(Arc<Dispatcher>);

impl Open {
    /// Takes over an endpoint that nothing has been posted to and that has no other handle.
    pub fn new(endpoint: Endpoint, crowded: bool) -> Arc<Self> {
        Arc::new(Self(Arc::new(Dispatcher {
            endpoint,
            parking: Parking::new(crowded),
            unattended: Default::default(),
        })))
    }
}

impl Deref for Open {
    type Target = Arc<Dispatcher>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // What dropped futures left in flight goes with the dispatcher, and not here: a waker that
        // drops the last handle may be in the midst of delivering entries to it.
        self.endpoint.close();
    }
}

impl Dispatcher {
    /// For calls that neither post nor read entries.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Posts `operation` and blocks until it ends.
    ///
    /// # Safety
    /// The operation's buffers are valid until this returns.
    #[inline(always)]
    pub unsafe fn run(&self, operation: impl Operation) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_then(operation, |_| Ok(())) }
    }

    /// Like [`Self::run`], and gives the entry to `finish` if it is a success. Entries are lent,
    /// not returned: copying one that was just written field by field stalls the processor.
    ///
    /// # Safety
    /// As for `run`.
    #[inline(always)]
    pub unsafe fn run_then<R>(
        &self,
        operation: impl Operation,
        finish: impl FnOnce(&Completion) -> Result<R>,
    ) -> Result<R> {
        let slot = Slot::new();
        // SAFETY: the caller's promise; and `slot` stays here until its entry has been delivered.
        match unsafe { operation.post(self, context_of(&slot)) }? {
            Started::Succeeded => finish(&SUCCESS),
            Started::Ended(completion) => {
                self.check(&completion).and_then(|()| finish(&completion))
            }
            Started::Pending(_) => {
                self.wait_until(
                    None,
                    #[inline(always)]
                    || slot.has_ended(),
                );
                let completion = slot.completion().expect("the wait has no time limit");
                self.check(completion).and_then(|()| finish(completion))
            }
        }
    }

    /// Turns a failed entry into its error.
    #[inline(always)]
    fn check(&self, completion: &Completion) -> Result<()> {
        completion.error.map_or(Ok(()), |kind| Err(self.explain(kind, *completion)))
    }

    #[cold]
    fn explain(&self, kind: ErrorKind, completion: Completion) -> Error {
        self.endpoint.explain(&completion).err().unwrap_or(kind.into())
    }

    /// Makes progress once, and delivers what has ended.
    #[inline]
    pub fn poll(&self) {
        self.poll_settling(
            #[inline(always)]
            |waiter, completion| {
                // SAFETY: the waiter lives until it has its entry, and one with an owner is a slot.
                unsafe { Slot::end_if_mine(waiter, completion) }
            },
        );
    }

    /// The same, as [`Endpoint::poll_settling`] does it.
    #[inline(always)]
    fn poll_settling(&self, mut settle: impl FnMut(*const Waiter, &Completion) -> bool) {
        let guard = AbortOnUnwind;
        self.endpoint.poll_settling(
            #[inline(always)]
            |completion| waiter_of(completion).is_some_and(|waiter| settle(waiter, completion)),
            #[inline(always)]
            |completion| self.deliver(&completion),
        );
        mem::forget(guard);
    }

    /// Delivers entries until `ready` holds or the time is up, and says which.
    #[inline(always)]
    pub fn wait_until(&self, timeout: Option<Duration>, mut ready: impl FnMut() -> bool) -> bool {
        let guard = AbortOnUnwind;
        let in_time = self.endpoint.wait_until(
            timeout,
            #[inline(always)]
            || {
                self.poll();
                ready()
            },
        );
        mem::forget(guard);
        in_time
    }

    #[inline]
    fn deliver(&self, completion: &Completion) {
        if let Some(waiter) = waiter_of(completion) {
            // SAFETY: every post names a waiter that lives until its entry has been delivered.
            unsafe { ((*waiter).deliver)(waiter, self, completion) }
        }
    }
}

/// Unwinding out of a wait would free buffers that are in flight, and out of a poll would lose
/// other operations' entries. Neither runs the user's code, so only a bug here can abort.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        process::abort();
    }
}
