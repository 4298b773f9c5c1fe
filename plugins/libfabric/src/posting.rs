//! An operation's way from the call that posts it to its entry in a queue.

use std::ptr;

use slab::Slab;
use tagwire::{
    Buffer, Completion, Endpoint, ErrorKind, Flags, Kind, Level, Options, RecvId, Segment,
    SizeOption, Source,
};

use crate::{
    abi::{Context, Entry, Message, array},
    endpoint::{Ep, Side},
    errno::{Errno, Outcome},
    fi,
    queue::{Failure, Queue},
};

/// Marks the context of an inject, which has no record. The other bits are its entry's flags.
const INJECTED: u64 = 1 << 63;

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
    pub fn new(memory: &'a [Segment], addr: u64, context: Context) -> Self {
        Self { memory, addr, context, flags: None, data: None }
    }

    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// # Safety
    /// The message's list of segments is as long as it says.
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

pub struct Pending {
    context: Context,
    /// The flags of its entry.
    kind: u64,
    reports_success: bool,
    start: *mut u8,
    recv: Option<RecvId>,
    collects_many: bool,
    /// The program may reuse its list at once, and with `FI_INJECT` its bytes.
    segments: Vec<Segment>,
    bytes: Vec<u8>,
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

pub fn source_addr(source: Source) -> u64 {
    match source {
        Source::User(id) => id,
        _ => fi::ADDR_UNSPEC,
    }
}

#[inline]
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
    #[inline]
    pub fn flags(&self, call: &Call) -> u64 {
        call.flags.unwrap_or(self.default_flags)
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
        kind: u64,
        call: Call,
        inject_limit: Option<SizeOption>,
        start: impl FnOnce(&Endpoint, Buffer, Options) -> tagwire::Result<Option<RecvId>>,
    ) -> Outcome {
        let side = if kind & fi::RECV != 0 { &self.rx } else { &self.tx };
        let flags = side.flags(&call);
        Errno::BAD_FLAGS.unless(flags & (fi::TRIGGER | fi::COMMIT_COMPLETE) == 0)?;
        let mut pending = Pending {
            context: call.context,
            kind: kind & !fi::MULTI_RECV,
            reports_success: !side.selective || flags & fi::COMPLETION != 0,
            start: call.memory.first().map_or(ptr::null_mut(), |first| first.start),
            recv: None,
            collects_many: kind & fi::MULTI_RECV != 0,
            segments: Vec::new(),
            bytes: Vec::new(),
        };
        let buffer = match (call.memory, inject_limit.filter(|_| flags & fi::INJECT != 0)) {
            (memory, Some(limit)) => {
                Errno::TOO_LARGE.unless(total(memory) <= self.endpoint.size(limit))?;
                // SAFETY: the caller's promise.
                pending.bytes = unsafe { gather(memory) };
                Buffer::from(&pending.bytes[..])
            }
            ([], _) => Buffer::EMPTY,
            ([only], _) => Buffer::new(only.start, only.len),
            (memory, _) => {
                pending.segments = memory.into();
                Buffer::vectored(&pending.segments)
            }
        };
        let options = options(self.pending.vacant_key() as u64, flags, call.data);
        pending.recv =
            start(&self.endpoint, buffer, options).map_err(|error| self.refusal(error))?;
        self.pending.insert(pending);
        Ok(())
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
        let mut theirs = self.pending.iter().filter(|(_, pending)| pending.context == context);
        let recv = theirs.find_map(|(_, pending)| pending.recv).ok_or(Errno::NO_ENTRY)?;
        self.endpoint.cancel(recv);
        Ok(())
    }

    #[inline]
    pub fn progress(&mut self, queues: &mut Slab<Queue>) {
        let Self { endpoint, pending, tx, rx, .. } = self;
        endpoint.poll(|done| {
            let (entry, reports_success) = translate(&done, pending);
            let inward = matches!(done.kind, Kind::Recv | Kind::Release | Kind::RemoteWrite);
            let queue = if inward { rx.queue } else { tx.queue };
            if let Some(queue) = queue.filter(|_| reports_success || done.error.is_some()) {
                let failure = endpoint.explain(&done).err().map(|error| Failure {
                    errno: error.kind().into(),
                    lost: done.lost,
                    text: error.to_string(),
                });
                queues[queue].push(entry, source_addr(done.source), failure);
            }
        });
    }
}

/// The entry for a completion, and whether the program wants it if it is a success.
#[inline(always)]
fn translate(done: &Completion, all: &mut Slab<Pending>) -> (Entry, bool) {
    let mut entry = Entry { len: done.len, tag: done.tag.value(), ..Entry::default() };
    if let (Some(data), Kind::Recv | Kind::RemoteWrite) = (done.data, done.kind) {
        (entry.data, entry.flags) = (data, fi::REMOTE_CQ_DATA);
    }
    if done.kind == Kind::RemoteWrite {
        return (Entry { flags: entry.flags | fi::RMA | fi::REMOTE_WRITE, ..entry }, true);
    }
    if done.context & INJECTED != 0 {
        return (Entry { flags: done.context & !INJECTED, ..entry }, false);
    }
    let Pending { context, kind, reports_success, start, collects_many, .. } =
        all[done.context as usize];
    if done.kind == Kind::Release || !collects_many {
        all.remove(done.context as usize);
    }
    match done.kind {
        Kind::Release => (Entry { context, flags: fi::MULTI_RECV, ..Entry::default() }, true),
        Kind::Recv => {
            let buf = start.wrapping_add(done.offset);
            (Entry { context, flags: entry.flags | kind, buf, ..entry }, reports_success)
        }
        _ => (Entry { context, flags: kind, ..entry }, reports_success),
    }
}
