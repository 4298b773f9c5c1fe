//! An operation that has been posted, and the entry that its completion becomes.

use tagwire::{Completion, Kind, RecvId, Segment, Source};

use crate::{
    abi::{Context, Entry},
    fi,
};

/// Marks the context of an inject, which has no record. The other bits are its entry's flags.
pub const INJECTED: u64 = 1 << 63;

/// What an operation's entry takes from the call.
#[derive(Clone, Copy, Default)]
pub struct Label {
    pub context: Context,
    /// The flags of its entry, and `FI_MULTI_RECV` if it has many.
    pub kind: u64,
    pub start: *mut u8,
    pub reports_success: bool,
}

/// The program may reuse its list of segments at once, and with `FI_INJECT` its bytes.
#[derive(Default)]
pub struct Copies {
    pub segments: Vec<Segment>,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
struct Record {
    label: Label,
    /// `None` unless it is a receive that is pending.
    recv: Option<RecvId>,
    _copies: Option<Box<Copies>>,
}

/// An endpoint's operations, by the context that tagwire knows them by. Records are filled in
/// place: one that passed through the stack would wait for the stores to a peer's ring.
#[derive(Default)]
pub struct Pending {
    records: Vec<Record>,
    free: Vec<usize>,
}

#[inline(always)]
pub fn source_addr(source: Source) -> u64 {
    match source {
        Source::User(id) => id,
        _ => fi::ADDR_UNSPEC,
    }
}

impl Pending {
    /// The context of the next operation to be added.
    #[inline(always)]
    pub fn vacancy(&mut self) -> usize {
        self.free.last().copied().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.free.push(self.records.len());
        self.records.push(Record::default());
        self.records.len() - 1
    }

    #[inline(always)]
    pub fn add(&mut self, label: Label, recv: Option<RecvId>, copies: Option<Box<Copies>>) {
        let record = &mut self.records[self.free.pop().expect("there was a vacancy")];
        (record.label, record.recv) = (label, recv);
        if copies.is_some() {
            record._copies = copies;
        }
    }

    /// A pending receive that the program posted with `context`.
    pub fn receive_with(&self, context: Context) -> Option<RecvId> {
        self.records.iter().filter(|it| it.label.context == context).find_map(|it| it.recv)
    }

    /// The label of a completion's operation, which is forgotten if that is over.
    #[inline(always)]
    pub fn settle(&mut self, done: &Completion) -> Label {
        if done.kind == Kind::RemoteWrite {
            let kind = fi::RMA | fi::REMOTE_WRITE;
            return Label { kind, reports_success: true, ..Label::default() };
        }
        if done.context & INJECTED != 0 {
            return Label { kind: done.context & !INJECTED, ..Label::default() };
        }
        let (record, released) =
            (&mut self.records[done.context as usize], done.kind == Kind::Release);
        if released || record.label.kind & fi::MULTI_RECV == 0 {
            (record.recv, record._copies) = (None, None);
            self.free.push(done.context as usize);
        }
        Label { reports_success: record.label.reports_success || released, ..record.label }
    }
}

impl Label {
    #[inline(always)]
    pub fn entry(&self, done: &Completion) -> Entry {
        let (context, flags) = (self.context, self.kind & !fi::MULTI_RECV);
        let mut entry =
            Entry { context, flags, len: done.len, tag: done.tag.value(), ..Entry::default() };
        if let (Some(data), Kind::Recv | Kind::RemoteWrite) = (done.data, done.kind) {
            (entry.data, entry.flags) = (data, flags | fi::REMOTE_CQ_DATA);
        }
        match done.kind {
            Kind::Release => Entry { context, flags: fi::MULTI_RECV, ..Entry::default() },
            Kind::Recv => Entry { buf: self.start.wrapping_add(done.offset), ..entry },
            _ => entry,
        }
    }
}
