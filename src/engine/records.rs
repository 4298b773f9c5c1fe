//! The records of pending operations and held messages.

use super::{credit::charge, staging};
use crate::{
    buffer::Buffer,
    completion::{Completion, Kind, Source},
    copy::copy_short,
    error::ErrorKind,
    frame::Header,
    matching::{Envelope, Unexpected},
    operation::{Flags, Key},
    provider::contract::Slot,
    tag::Tag,
};

/// A posted receive, or the part of a multi-receive buffer that one message fills.
#[derive(Clone, Copy)]
pub struct Recv {
    pub buffer: Buffer,
    pub context: u64,
    pub serial: u64,
    pub multi: Option<u32>,
    pub flags: Flags,
}

impl Recv {
    /// Where a whole message of `len` bytes goes, if a copy and an entry are all that it takes.
    #[inline(always)]
    pub fn plain_start(&self, len: usize) -> Option<*mut u8> {
        let plain =
            len <= self.buffer.len() && self.multi.is_none() && !self.flags.contains(Flags::QUIET);
        self.buffer.start().filter(|_| plain)
    }
}

pub struct MultiRecv {
    pub whole: Buffer,
    pub context: u64,
    pub used: usize,
    pub min_free: usize,
    /// Its messages that are still arriving, plus one while it is posted.
    pub holds: u32,
    /// Why it was withdrawn early.
    pub error: Option<ErrorKind>,
}

/// What a receive's entry says about its message.
#[derive(Clone, Copy)]
pub struct Label {
    pub slot: Slot,
    pub tag: Tag,
    pub len: usize,
    pub data: Option<u64>,
}

impl Label {
    /// The entry of a receive with room for `room` bytes, that has stored all that fits.
    #[inline(always)]
    pub fn entry(&self, context: u64, source: Source, room: usize) -> Completion {
        let len = self.len.min(room);
        Completion {
            error: (len < self.len).then_some(ErrorKind::Truncated),
            lost: self.len - len,
            tag: self.tag,
            data: self.data,
            ..Completion::new(Kind::Recv, context, source, len)
        }
    }
}

/// A message that no receive has taken.
pub struct Message {
    pub len: usize,
    pub data: u64,
    pub payload: Payload,
    /// What holding it costs, against the sender's window or, if `pooled`, against the pool.
    pub charge: u32,
    pub pooled: bool,
    /// As on the wire.
    pub flags: u8,
}

impl Message {
    #[inline(always)]
    pub fn eager(header: &Header, len: usize, payload: Payload) -> Self {
        let (data, flags, charge) = (header.second, header.flags, charge(len) as u32);
        Self { len, data, payload, charge, pooled: false, flags }
    }

    /// Adds an eager message of up to [`staging::INLINE`] bytes to `queue`.
    #[inline(always)]
    pub fn hold_short(
        queue: &mut Unexpected<Self>,
        envelope: Envelope,
        header: &Header,
        body: &[u8],
    ) {
        assert!(body.len() <= staging::INLINE);
        // Copying the bytes into place afterwards saves them a trip through the stack.
        let index = queue.push(envelope, Self::eager(header, body.len(), Payload::Inline([0; _])));
        if let Some(Self { payload: Payload::Inline(bytes), .. }) = queue.get_mut(index) {
            // SAFETY: the length was checked.
            unsafe { copy_short(body.as_ptr(), bytes.as_mut_ptr(), body.len()) };
        }
    }
}

pub enum Payload {
    Inline([u8; staging::INLINE]),
    Staged(Vec<u8>),
    /// Still at the sender, whose id for it this is.
    Announced(u32),
    /// Arriving, in whole or in part, through this inbound transfer.
    Streaming(u32),
    /// The session ended for this reason before it was whole.
    Lost(ErrorKind),
}

/// Bytes that a peer sends in several frames.
pub struct Inbound {
    pub slot: Slot,
    /// The sender's id for it.
    pub id: u32,
    /// As on the wire; a request for `DONE` is cleared once it is answered.
    pub flags: u8,
    pub arrived: usize,
    /// How much the sender will send without hearing more.
    pub granted: usize,
    /// Whether `granted` is final.
    pub settled: bool,
    pub to: Destination,
}

impl Inbound {
    pub fn complete(&self) -> bool {
        self.settled && self.arrived == self.granted
    }
}

pub enum Destination {
    /// The message is not matched yet.
    Staging(Vec<u8>),
    /// `undelivered` holds the latest bytes while the cursor waits for the caller's thread.
    Recv {
        recv: Recv,
        label: Label,
        undelivered: Vec<u8>,
    },
    Discard,
    /// A put. The region may close in mid-transfer, so it is looked up for each piece.
    Region {
        place: Place,
        data: Option<u64>,
    },
    /// A put that was refused.
    Refused,
}

/// A range's start in a local region.
#[derive(Clone, Copy)]
pub struct Place {
    pub key: Key,
    /// Tells the region from a later one with the same key.
    pub serial: u64,
    pub offset: usize,
}

/// A message's group and tag, for hang reports.
pub type Subject = (u32, Tag);

#[derive(Clone, Copy)]
pub enum Role {
    /// A message that is whole in the lane, and completes when the lane has a link.
    Unlinked(Subject),
    Send(Subject),
    /// A put or a base atomic.
    Write,
    /// A get or a fetching atomic: `moved` counts what has come back.
    Read,
    /// Serves the peer's get with this id.
    Reply {
        id: u32,
        place: Place,
    },
}

/// An operation that this side started, or the reply to a long get.
pub struct Outbound {
    pub slot: Slot,
    pub role: Role,
    pub buffer: Buffer,
    pub context: u64,
    pub serial: u64,
    pub moved: usize,
    /// How much to send without hearing more.
    pub granted: usize,
    /// Whether `granted` is final.
    pub settled: bool,
    /// Whether it ends on the peer's word rather than with its last byte.
    pub confirmed: bool,
    /// Whether its first frame is in the lane, and it has no bytes on loan.
    pub opened: bool,
    /// Whether RDMA has been ruled out for it.
    pub in_frames: bool,
    pub flags: Flags,
}

impl Outbound {
    /// The kind of its entry, if it has one.
    pub fn kind(&self) -> Option<Kind> {
        match self.role {
            Role::Unlinked(_) | Role::Send(_) => Some(Kind::Send),
            Role::Write => Some(Kind::Write),
            Role::Read => Some(Kind::Read),
            Role::Reply { .. } => None,
        }
    }

    /// Whether it will be reported done, or has been, without a word from the peer once `upto`
    /// bytes are in the lane.
    pub fn ends_unheard(&self, upto: usize) -> bool {
        let unheard = !self.confirmed || self.flags.intersects(Flags::QUIET | Flags::ASSURED);
        unheard && self.settled && upto >= self.granted
    }

    pub fn has_bytes_to_push(&self) -> bool {
        self.moved < self.granted
    }
}

pub struct Flush {
    /// `None` for all peers.
    pub slot: Option<Slot>,
    /// It covers operations with lower serials.
    pub serial: u64,
    pub left: usize,
    pub error: Option<ErrorKind>,
    pub context: u64,
    pub flags: Flags,
}
