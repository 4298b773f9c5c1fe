//! What an operation is told, and what posting it returns.

pub use crate::peer::Peer;
use crate::{
    completion::{Completion, Source},
    tag::{Format, Tag},
};

/// Which messages a receive takes.
///
/// ```
/// use tagwire::{Filter, Peer, Tag};
/// let any_tag_from_3 = Filter::new(Tag::mpi(0)).ignore(Tag::MPI_TAG_FIELD).from(Peer(3)).group(7);
/// assert_eq!(any_tag_from_3.source, Some(Peer(3)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    /// The sender, or `None` for any.
    pub source: Option<Peer>,
    /// The peer group. Wildcards never cross groups.
    pub group: u32,
    /// The wanted tag, and with it the format.
    pub tag: Tag,
    /// The tag bits that need not match.
    pub ignore: u64,
}

impl Filter {
    /// Exactly `tag`, from any source in group 0.
    pub const fn new(tag: Tag) -> Self {
        Self { source: None, group: 0, tag, ignore: 0 }
    }

    /// Only from `peer`.
    pub const fn from(self, peer: Peer) -> Self {
        Self { source: Some(peer), ..self }
    }

    /// In `group`.
    pub const fn group(self, group: u32) -> Self {
        Self { group, ..self }
    }

    /// Whatever the tag bits in `ignore` hold.
    pub const fn ignore(self, ignore: u64) -> Self {
        Self { ignore, ..self }
    }

    /// What the format does not allow, if anything.
    #[inline(always)]
    pub(crate) fn problem(&self) -> Option<&'static str> {
        const BOTH: u64 = Format::Mpi.mask();
        match (self.tag.format, self.ignore) {
            (Format::Ccl, _) if self.source.is_none() => Some("a CCL receive must name its source"),
            (_, 0) | (Format::Bits, _) => None,
            (Format::Mpi, Tag::MPI_TAG_FIELD | Tag::MPI_PAYLOAD_FIELD | BOTH) => None,
            (Format::Mpi, _) => Some("an MPI receive may ignore only whole fields of the tag"),
            _ => Some("CCL and untagged receives take no ignore mask"),
        }
    }
}

/// What a send's completion promises. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The buffer can be reused.
    #[default]
    Inject,
    /// The message has reached the peer's endpoint.
    Transmit,
    /// The peer has processed the message, though it may only be buffered.
    Delivery,
    /// A receive has taken the message, or the peer discarded it: a synchronous send.
    Match,
}

bitflags::bitflags! {
    /// Switches for one operation.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        /// If the operation ends within the call that posts it, return its outcome from that call
        /// and write no entry.
        const IMMEDIATE = 1;
        /// Write no entry on success. Failure still writes one.
        const QUIET = 1 << 1;
        /// Hold this operation, and all after it, until earlier ones to the peer have completed.
        const FENCE = 1 << 2;
        /// The caller is about to wait for this receive. With [`Self::IMMEDIATE`], posting it may
        /// then spend a microsecond watching for its message, which is the quickest way to get it.
        const AWAITED = 1 << 3;
        /// Closing the endpoint does not drop this send, put or atomic, just as it drops no inject.
        /// A send or put takes at most [`MAX_INJECT`](crate::limits::MAX_INJECT) bytes. Posting
        /// fails with `Again` while a fence or a lack of credit would hold the operation back.
        const ASSURED = 1 << 4;
        /// The peer buffers nothing of a send that is too long to go at once. That costs a round
        /// trip, and saves a copy if the receive comes late.
        const UNBUFFERED = 1 << 5;
    }
}

/// The optional parts of an operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Comes back in the operation's [`Completion`].
    pub context: u64,
    /// Remote completion data, for sends and writes: it appears in the target's entry.
    pub data: Option<u64>,
    /// For sends. Writes and atomics always complete at [`Level::Delivery`].
    pub level: Level,
    /// Switches.
    pub flags: Flags,
}

impl Options {
    /// The defaults, with `context`.
    pub const fn new(context: u64) -> Self {
        Self { context, data: None, level: Level::Inject, flags: Flags::empty() }
    }

    /// With remote completion data.
    pub const fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// With a completion level.
    pub const fn level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// With these flags too.
    pub const fn flags(self, flags: Flags) -> Self {
        Self { flags: self.flags.union(flags), ..self }
    }
}

/// The outcome of posting a send or a one-sided operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It succeeded already and no entry follows. Only with [`Flags::IMMEDIATE`].
    Done,
    /// The queue reports it.
    Pending,
}

/// The outcome of posting a receive.
#[derive(Clone, Copy, Debug)]
pub enum Received {
    /// It ended already, and this is its entry. Only with [`Flags::IMMEDIATE`].
    Done(Completion),
    /// The queue reports it.
    Pending(RecvId),
}

/// Names a receive, to cancel it. Harmless once the receive has matched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecvId {
    pub(crate) format: Format,
    pub(crate) index: u32,
    /// Tells this receive from later ones at the same index. Live receives never have 0.
    pub(crate) serial: u64,
}

/// A message that has arrived and that no receive has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probed {
    /// Its sender.
    pub source: Source,
    /// Its tag.
    pub tag: Tag,
    /// Its full length in bytes.
    pub len: usize,
    /// Its remote completion data.
    pub data: Option<u64>,
}

/// Names a region to the peers that may access it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

/// A place in a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The region's owner.
    pub peer: Peer,
    /// The region.
    pub key: Key,
    /// Bytes from the region's start.
    pub offset: u64,
}

bitflags::bitflags! {
    /// What peers may do with a region.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Gets, and with [`Self::WRITE`] fetching and comparing atomics.
        const READ = 1;
        /// Puts and base atomics.
        const WRITE = 1 << 1;
        /// Apply atomics on elements of up to 8 bytes with the processor's atomic instructions, so
        /// that they also hold against the application's own. Allocated regions always do.
        const CPU_ATOMICS = 1 << 2;
    }
}
