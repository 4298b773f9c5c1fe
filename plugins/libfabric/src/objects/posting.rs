//! An operation's way from the call that posts it to its entry in a queue.

use std::{cell::RefCell, ptr};

use slab::Slab;
use tagwire::{
    Buffer, Completion, Endpoint, ErrorKind, Flags, Kind, Level, Options, Posted, Received, RecvId,
    Segment, SizeOption,
};

use super::{
    ep::{Ep, Side},
    pending::{Copies, INJECTED, Label, source_addr},
    queue::{Failure, Queue},
};
use crate::{
    abi::{Context, Entry, Message, array},
    errno::{Errno, Outcome},
    fi,
};

pub type Queues = Slab<Queue>;

/// What all the forms of a call come down to.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub memory: &'a [Segment],
    pub addr: u64,
    pub context: Context,
    /// `None` for the endpoint's default.
    pub flags: Option<u64>,
    pub data: Option<u64>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(memory: &'a [Segment], addr: u64, context: Context) -> Self {
        Self { memory, addr, context, flags: None, data: None }
    }

    #[inline(always)]
    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// # Safety
    /// The message's list of segments is as long as it says.
    #[inline(always)]
    pub unsafe fn of<T>(message: &'a Message<T>, flags: u64) -> Self {
        Self {
            // SAFETY: the caller's promise.
            memory: unsafe { array(message.head.iov, message.head.iov_count) },
            addr: message.head.addr,
            context: message.context,
            flags: Some(flags),
            data: (flags & fi::REMOTE_CQ_DATA != 0).then_some(message.data),
        }
    }
}

/// How a post left its operation.
pub enum Started {
    Pending(Option<RecvId>),
    Succeeded,
    Received(Completion),
}

impl From<Posted> for Started {
    #[inline(always)]
    fn from(posted: Posted) -> Self {
        if posted == Posted::Done { Self::Succeeded } else { Self::Pending(None) }
    }
}

impl From<Received> for Started {
    #[inline(always)]
    fn from(received: Received) -> Self {
        match received {
            Received::Done(done) => Self::Received(done),
            Received::Pending(id) => Self::Pending(Some(id)),
        }
    }
}

/// The segments' bytes, joined.
///
/// # Safety
/// They are valid for reads.
pub unsafe fn gather(memory: &[Segment]) -> Vec<u8> {
    // SAFETY: the caller's promise.
    memory.iter().map(|it| unsafe { array(it.start, it.len) }).collect::<Vec<_>>().concat()
}

pub fn total(memory: &[Segment]) -> usize {
    Buffer::vectored(memory).len()
}

#[inline(always)]
fn options(context: u64, flags: u64, data: Option<u64>) -> Options {
    let level = match flags {
        _ if flags & fi::MATCH_COMPLETE != 0 => Level::Match,
        _ if flags & fi::DELIVERY_COMPLETE != 0 => Level::Delivery,
        _ if flags & fi::TRANSMIT_COMPLETE != 0 => Level::Transmit,
        _ => Level::Inject,
    };
    let fence = if flags & fi::FENCE != 0 { Flags::FENCE } else { Flags::empty() };
    Options { data, ..Options::new(context).level(level).flags(fence) }
}

impl Side {
    #[inline(always)]
    pub fn flags(&self, call: &Call) -> u64 {
        call.flags.unwrap_or(self.default_flags)
    }

    /// Queues the entry for a completion, if the program wants one.
    #[inline(always)]
    fn report(&self, done: &Completion, label: Label, endpoint: &Endpoint, queues: &mut Queues) {
        match (done.error, self.queue) {
            (Some(_), Some(queue)) => report_failure(*done, label, endpoint, &mut queues[queue]),
            _ => self.report_success(done, label, queues),
        }
    }

    #[inline(always)]
    fn report_success(&self, done: &Completion, label: Label, queues: &mut Queues) {
        if let Some(queue) = self.queue.filter(|_| label.reports_success) {
            queues[queue].push(label.entry(done), source_addr(done.source));
        }
    }
}

#[cold]
fn report_failure(done: Completion, label: Label, endpoint: &Endpoint, queue: &mut Queue) {
    if let Err(error) = endpoint.explain(&done) {
        let failure =
            Failure { errno: error.kind().into(), lost: done.lost, text: error.to_string() };
        queue.push_failure(label.entry(&done), source_addr(done.source), failure);
    }
}

impl Ep {
    /// Posts an operation whose entry will have the flags `kind`. If it takes its bytes from
    /// `call.memory`, `inject_limit` says how many `FI_INJECT` may copy.
    ///
    /// # Safety
    /// The memory is valid until the operation ends, or if it is copied, during this call.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        queues: &mut Queues,
        (kind, call): (u64, Call),
        inject_limit: Option<SizeOption>,
        start: impl FnOnce(&Endpoint, Buffer, Options) -> tagwire::Result<Started>,
    ) -> Outcome {
        let side = if kind & fi::RECV != 0 { &self.rx } else { &self.tx };
        let flags = side.flags(&call);
        Errno::BAD_FLAGS.unless(flags & (fi::TRIGGER | fi::COMMIT_COMPLETE) == 0)?;
        let label = Label {
            context: call.context,
            kind,
            start: call.memory.first().map_or(ptr::null_mut(), |first| first.start),
            reports_success: !side.selective || flags & fi::COMPLETION != 0,
        };
        let (buffer, copies) = match (call.memory, inject_limit.filter(|_| flags & fi::INJECT != 0))
        {
            ([], _) => (Buffer::EMPTY, None),
            ([only], None) => (Buffer::new(only.start, only.len), None),
            // SAFETY: the caller's promise.
            (memory, limit) => unsafe { self.copy(memory, limit) }?,
        };
        let mut options = options(self.pending.vacancy() as u64, flags, call.data);
        // An immediate receive looks in its peer's ring. In a conversation the message is seldom
        // there yet, and looking takes the cache line from the peer that is about to write it.
        let converses = kind & fi::RECV != 0 && std::mem::take(&mut self.has_spoken);
        options.flags.set(Flags::IMMEDIATE, kind & fi::MULTI_RECV == 0 && !converses);
        // With no buffer to keep and no entry to wait for, the program may close straight away.
        let unwatched = !label.reports_success || side.queue.is_none();
        options.flags.set(Flags::ASSURED, flags & fi::INJECT != 0 && unwatched);
        match start(&self.endpoint, buffer, options).map_err(|error| self.refusal(error))? {
            Started::Pending(recv) => self.pending.add(label, recv, copies),
            Started::Received(done) => side.report(&done, label, &self.endpoint, queues),
            Started::Succeeded => {
                if let Some(queue) = side.queue.filter(|_| label.reports_success) {
                    let (context, len) = (call.context, buffer.len());
                    let entry = Entry { context, flags: kind, len, ..Entry::default() };
                    queues[queue].push(entry, fi::ADDR_UNSPEC);
                }
            }
        }
        Ok(())
    }

    /// A buffer that stands on a copy of the bytes if there is a limit, and else of the list.
    ///
    /// # Safety
    /// With a limit, the memory is valid for reads.
    #[inline(never)]
    unsafe fn copy(
        &self,
        memory: &[Segment],
        limit: Option<SizeOption>,
    ) -> Outcome<(Buffer, Option<Box<Copies>>)> {
        let mut copies = Box::<Copies>::default();
        let buffer = if let Some(limit) = limit {
            Errno::TOO_LARGE.unless(total(memory) <= self.endpoint.size(limit))?;
            // SAFETY: the caller's promise.
            copies.bytes = unsafe { gather(memory) };
            Buffer::from(&copies.bytes[..])
        } else {
            copies.segments = memory.into();
            Buffer::vectored(&copies.segments)
        };
        Ok((buffer, Some(copies)))
    }

    /// Posts an operation that copies its bytes, and has an entry only if it fails.
    #[inline(always)]
    pub fn inject(
        &self,
        kind: u64,
        data: Option<u64>,
        start: impl FnOnce(&Endpoint, Options) -> tagwire::Result<()>,
    ) -> Outcome {
        start(&self.endpoint, options(INJECTED | kind, 0, data))
            .map_err(|error| self.refusal(error))
    }

    #[cold]
    fn refusal(&self, error: tagwire::Error) -> Errno {
        if error.kind() == ErrorKind::Again {
            self.endpoint.progress();
        }
        error.into()
    }

    pub fn cancel(&self, context: Context) -> Outcome {
        self.endpoint.cancel(self.pending.receive_with(context).ok_or(Errno::NO_ENTRY)?);
        Ok(())
    }

    #[inline(always)]
    pub fn progress(&mut self, queues: &mut Queues) {
        let Self { endpoint, pending, tx, rx, .. } = self;
        let both = RefCell::new((pending, queues));
        let side = |done: &Completion| match done.kind {
            Kind::Recv | Kind::Release | Kind::RemoteWrite => &*rx,
            _ => &*tx,
        };
        endpoint.poll_settling(
            // Explaining a failure takes the endpoint.
            #[inline(always)]
            |done| {
                if done.error.is_none() {
                    let (pending, queues) = &mut *both.borrow_mut();
                    side(done).report_success(done, pending.settle(done), queues);
                }
                done.error.is_none()
            },
            |done| {
                let (pending, queues) = &mut *both.borrow_mut();
                side(&done).report(&done, pending.settle(&done), endpoint, queues);
            },
        );
    }
}
