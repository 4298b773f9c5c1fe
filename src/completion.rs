//! Entries of the completion queue.

use crate::{error::ErrorKind, peer::Peer, tag::Tag};

/// What an entry reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A send.
    Send,
    /// A receive, or one message in a multi-receive buffer.
    Recv,
    /// A multi-receive buffer is the caller's again.
    Release,
    /// A get or a fetching atomic.
    Read,
    /// A put or a base atomic.
    Write,
    /// A peer's put that carried completion data. The context is the region's key.
    RemoteWrite,
    /// A flush.
    Flush,
}

/// A sender that is not in the address table. The endpoint can tell its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stranger {
    pub(crate) slot: u32,
    pub(crate) generation: u32,
}

/// The other side of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// An inserted peer.
    Peer(Peer),
    /// An inserted peer that was given this user id.
    User(u64),
    /// A peer that was not inserted when the entry was written.
    Stranger(Stranger),
    /// Nobody in particular, as for a cancelled any-source receive.
    None,
}

/// The outcome of one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The context that the operation was posted with.
    pub context: u64,
    /// The kind of operation.
    pub kind: Kind,
    /// Why it failed, if it did.
    pub error: Option<ErrorKind>,
    /// The other side.
    pub source: Source,
    /// Bytes transferred; for a receive, bytes stored.
    pub len: usize,
    /// Bytes that a truncated receive dropped.
    pub lost: usize,
    /// Where the bytes start in a multi-receive buffer, or in a remotely written region.
    pub offset: usize,
    /// The tag of a received message.
    pub tag: Tag,
    /// Remote completion data.
    pub data: Option<u64>,
}

impl Completion {
    #[inline]
    pub(crate) const fn new(kind: Kind, context: u64, source: Source, len: usize) -> Self {
        let tag = Tag::UNTAGGED;
        Self { context, kind, error: None, source, len, lost: 0, offset: 0, tag, data: None }
    }
}

bitflags::bitflags! {
    /// What a counter counts.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Events: u8 {
        /// Sends and injects.
        const SEND = 1;
        /// Receives.
        const RECV = 1 << 1;
        /// Gets and fetching atomics.
        const READ = 1 << 2;
        /// Puts and base atomics.
        const WRITE = 1 << 3;
        /// Peers' gets and fetching atomics on this endpoint's regions.
        const REMOTE_READ = 1 << 4;
        /// Peers' puts and base atomics on this endpoint's regions.
        const REMOTE_WRITE = 1 << 5;
    }
}

/// What each counted event adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// One.
    Completions,
    /// Its length.
    Bytes,
}
