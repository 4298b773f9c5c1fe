//! Operations as values, so that each is posted by the same code however it is waited for.

use std::time::Duration;

use super::{Dispatcher, parts::Parts};
use crate::{
    Buffer, Completion, ErrorKind, Filter, Flags, Level, Options, Peer, Posted, Received, RecvId,
    Result, Tag, Target,
    atomic::{Op, Type},
    limits::MAX_ATOMIC_BYTES,
};

pub(crate) enum Started {
    /// No entry follows, and there is nothing to tell.
    Succeeded,
    /// No entry follows.
    Ended(Completion),
    Pending(Stop),
}

/// How to end a pending operation early.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    Cancel(RecvId),
    /// Only by giving up on the peer.
    Abort(Peer),
    /// Only by failing the collective calls of the group whose driver has this context.
    GiveUp(u64),
    Never,
}

pub(crate) trait Operation {
    /// On `Pending`, exactly one entry will be delivered to `context`; otherwise none.
    ///
    /// # Safety
    /// `context` is a waiter's, and both it and the buffers are valid until the operation ends.
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started>;
}

#[inline(always)]
fn immediate(context: u64) -> Options {
    Options::new(context).flags(Flags::IMMEDIATE)
}

#[inline(always)]
fn started(posted: Posted, peer: Option<Peer>) -> Started {
    match posted {
        Posted::Done => Started::Succeeded,
        Posted::Pending => Started::Pending(peer.map_or(Stop::Never, Stop::Abort)),
    }
}

pub(crate) struct Send {
    pub peer: Peer,
    pub group: u32,
    pub tag: Tag,
    pub buffer: Buffer,
    pub data: Option<u64>,
    pub level: Level,
}

impl Operation for Send {
    #[inline(always)]
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        let Self { peer, group, tag, buffer, data, level } = self;
        let options = Options { data, level, ..immediate(context) };
        // SAFETY: the caller's promise.
        let posted = unsafe { dispatcher.endpoint.send(peer, group, tag, buffer, options) }?;
        Ok(started(posted, Some(peer)))
    }
}

pub(crate) struct Recv(pub Filter, pub Buffer);

impl Recv {
    /// # Safety
    /// As for [`Operation::post`].
    #[inline(always)]
    unsafe fn post_with(self, dispatcher: &Dispatcher, options: Options) -> Result<Started> {
        // SAFETY: the caller's promise.
        Ok(match unsafe { dispatcher.endpoint.recv(self.0, self.1, options) }? {
            Received::Done(completion) => Started::Ended(completion),
            Received::Pending(id) => Started::Pending(Stop::Cancel(id)),
        })
    }
}

impl Operation for Recv {
    #[inline(always)]
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        // SAFETY: the caller's promise.
        unsafe { self.post_with(dispatcher, immediate(context)) }
    }
}

/// A receive whose caller blocks on it.
pub(crate) struct Awaited(pub Recv);

impl Operation for Awaited {
    #[inline(always)]
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        // SAFETY: the caller's promise.
        unsafe { self.0.post_with(dispatcher, immediate(context).flags(Flags::AWAITED)) }
    }
}

pub(crate) struct Put(pub Target, pub Buffer);

impl Operation for Put {
    #[inline(always)]
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        // SAFETY: the caller's promise.
        let posted = unsafe { dispatcher.endpoint.put(self.0, self.1, immediate(context)) }?;
        Ok(started(posted, Some(self.0.peer)))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Get(pub Target, pub Buffer);

impl Operation for Get {
    #[inline(always)]
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        // SAFETY: the caller's promise.
        let posted = unsafe { dispatcher.endpoint.get(self.0, self.1, immediate(context)) }?;
        Ok(started(posted, Some(self.0.peer)))
    }
}

pub(crate) struct Flush(pub Option<Peer>);

impl Operation for Flush {
    #[inline]
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        let posted = dispatcher.endpoint.flush(self.0, immediate(context))?;
        Ok(started(posted, self.0))
    }
}

/// An atomic of any length. Its three arrays are each that long, or empty; `result` is contiguous.
#[derive(Clone, Copy)]
pub(crate) struct Atomic<'a> {
    pub target: Target,
    pub op: Op,
    pub ty: Type,
    pub operands: &'a [u8],
    pub compare: &'a [u8],
    pub result: Buffer,
}

impl Operation for Atomic<'_> {
    #[inline]
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        let len = self.operands.len().max(self.result.len());
        if len == 0 {
            return Ok(Started::Succeeded);
        }
        if len <= MAX_ATOMIC_BYTES {
            // SAFETY: the caller's promise.
            return unsafe { self.post_whole(dispatcher, context) };
        }
        let step = MAX_ATOMIC_BYTES - MAX_ATOMIC_BYTES % self.ty.size();
        let parts = (0..len).step_by(step).map(|at| self.part(at, step.min(len - at)));
        // SAFETY: the caller's promise, as the parts' buffers lie within the whole's.
        unsafe { Parts::post(dispatcher, context, parts) }?;
        Ok(Started::Pending(Stop::Abort(self.target.peer)))
    }
}

impl Atomic<'_> {
    fn part(self, at: usize, len: usize) -> Self {
        let start = self.result.start().filter(|_| !self.result.is_empty());
        Self {
            target: Target { offset: self.target.offset + at as u64, ..self.target },
            operands: self.operands.get(at..at + len).unwrap_or_default(),
            compare: self.compare.get(at..at + len).unwrap_or_default(),
            result: start.map_or(Buffer::EMPTY, |start| Buffer::new(start.wrapping_add(at), len)),
            ..self
        }
    }

    #[inline]
    unsafe fn post_whole(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        let Self { target, op, ty, operands, compare, result } = self;
        // SAFETY: the caller's promise.
        let attempt = || unsafe {
            dispatcher.endpoint.atomic(
                target,
                op,
                ty,
                operands,
                compare,
                result,
                immediate(context),
            )
        };
        let must_wait =
            |posted: &Result<_>| matches!(posted, Err(e) if e.kind() == ErrorKind::Again);
        let mut posted = attempt();
        // The endpoint holds only so many operands. Another thread may take the entry that frees
        // some, so the wait is timed.
        while must_wait(&posted) {
            dispatcher.wait_until(Some(Duration::from_millis(1)), || {
                if must_wait(&posted) {
                    posted = attempt();
                }
                !must_wait(&posted)
            });
        }
        Ok(started(posted?, Some(target.peer)))
    }
}
