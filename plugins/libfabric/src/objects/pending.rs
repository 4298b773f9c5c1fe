//! An operation that has been posted, and the entry that its completion becomes.

use slab::Slab;
use tagwire::{Completion, Kind, RecvId, Segment, Source};

use crate::{
    abi::{Context, Entry},
    fi,
};

/// Marks the context of an inject, which has no record. The other bits are its entry's flags.
pub const INJECTED: u64 = 1 << 63;

/// What an operation's entry takes from the call.
#[derive(Clone, Copy)]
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

pub struct Pending {
    pub label: Label,
    pub recv: Option<RecvId>,
    pub _copies: Option<Box<Copies>>,
}

#[inline(always)]
pub fn source_addr(source: Source) -> u64 {
    match source {
        Source::User(id) => id,
        _ => fi::ADDR_UNSPEC,
    }
}

impl Label {
    /// The label of a completion's operation, which is forgotten if that is over.
    #[inline(always)]
    pub fn of(done: &Completion, all: &mut Slab<Pending>) -> Self {
        let unrecorded = |kind, reports_success| {
            let (context, start) = Default::default();
            Self { context, kind, start, reports_success }
        };
        if done.kind == Kind::RemoteWrite {
            return unrecorded(fi::RMA | fi::REMOTE_WRITE, true);
        }
        if done.context & INJECTED != 0 {
            return unrecorded(done.context & !INJECTED, false);
        }
        let label = all[done.context as usize].label;
        if done.kind == Kind::Release || label.kind & fi::MULTI_RECV == 0 {
            all.remove(done.context as usize);
        }
        Self { reports_success: label.reports_success || done.kind == Kind::Release, ..label }
    }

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
