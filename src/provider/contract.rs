//! What the engine asks of a provider, and what a provider tells the engine.

use std::{
    os::fd::{BorrowedFd, OwnedFd},
    time::Duration,
};

pub(crate) use crate::frame::Body;
use crate::{
    address::Address,
    buffer::Buffer,
    error::Error,
    frame::{Header, MIN_BODY},
};

/// A provider's own index for one of its links. A link carries frames both ways between two
/// endpoints, reliably and in order, until it goes down.
pub(crate) type LinkIndex = u32;

/// The engine's index for a peer, which the provider hands back with each event on the link.
pub(crate) type Slot = u32;

/// What a link costs, as the sizes that the engine should use on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Costs {
    /// A message up to this long is offered as one frame; at least `MIN_BODY`. If the link refuses
    /// one longer than `MIN_BODY`, it goes in pieces instead.
    pub frame: usize,
    /// How much of a message is worth sending before its receive is known: about what the link
    /// moves in a round trip, or more where an extra copy is cheap. At least `frame`.
    pub eager: usize,
}

/// Which way an RDMA transfer goes, as the side that starts it sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// What memory is registered for: a transfer that this side starts, or one that the peer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "verbs", target_os = "linux")), allow(dead_code))]
pub(crate) enum Purpose {
    Local(Direction),
    Remote(Direction),
}

/// How a device names registered memory. The engine only passes it on.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Remote {
    /// Among which keys `key` counts.
    pub domain: u64,
    pub address: u64,
    pub key: u64,
}

/// Keeps memory registered.
pub(crate) trait Pinned: Send {}

/// Registered memory. No device touches it once this is dropped, which breaks the link of any
/// transfer that still needed it.
#[cfg_attr(not(all(feature = "verbs", target_os = "linux")), allow(dead_code))]
pub(crate) struct Registration {
    pub name: Remote,
    pub len: usize,
    pub _pin: Box<dyn Pinned>,
}

/// A link whose frames lie in memory, where they can stay until they are wanted.
pub(crate) trait Ring {
    /// The header of the next frame, if there is one and it is short.
    fn next_header(&self) -> Option<Header>;

    /// Offers the next frame to `take`, if its body is at most [`SHORT`](crate::copy::SHORT). It
    /// stays in the ring unless `take` returns something.
    fn offer_short<R>(&mut self, take: impl FnOnce(&Header, &[u8]) -> Option<R>) -> Option<R>;
}

/// The link that a frame came on, for an answer that need not wait for the end of the poll.
pub(crate) trait WayBack {
    /// As [`Transport::send`], but it may refuse for any reason.
    fn send(&mut self, header: Header, body: &[u8]) -> bool;
}

/// No way back.
impl WayBack for () {
    #[inline(always)]
    fn send(&mut self, _header: Header, _body: &[u8]) -> bool {
        false
    }
}

/// The engine, as a provider sees it during [`Transport::poll`]. It calls the provider only
/// through what it is handed: other replies, and closes, wait until the poll returns.
pub(crate) trait Sink {
    /// A link to the admitted endpoint at `address` is ready. `dialed` is the slot given to
    /// [`Transport::dial`], if this side dialed. Returns the slot for the link's events.
    fn up(&mut self, link: LinkIndex, dialed: Option<Slot>, address: &Address) -> Slot;

    /// A dial failed, or a link ended after all that arrived on it was delivered. The index stays
    /// reserved, and silent, until [`Transport::close`]. `Busy` means that the peer had no room.
    fn down(&mut self, link: LinkIndex, slot: Slot, why: Error);

    /// A whole frame.
    fn frame(&mut self, link: LinkIndex, slot: Slot, header: &Header, body: &[u8]);

    /// The same, from a provider that can send in the middle of its poll.
    fn frame_with_way_back(
        &mut self,
        link: LinkIndex,
        slot: Slot,
        header: &Header,
        body: &[u8],
        _back: &mut impl WayBack,
    ) {
        self.frame(link, slot, header, body);
    }

    /// Takes frames from the front of a ring, which is quicker than being given each. Returns
    /// whether it took any.
    fn skim(&mut self, _link: LinkIndex, _slot: Slot, _ring: &mut impl Ring) -> bool {
        false
    }

    /// Where the `len`-byte body of a frame may be written directly, in place of a call to
    /// `frame`. The answer holds only until the next call on this sink or the end of this poll: ask
    /// again before each write. If it turns to `None` midway, the transfer was abandoned: skip the
    /// rest of the body. Either way, finish with `landed`. A place may also turn up midway, when
    /// the receive is posted.
    fn landing(
        &mut self,
        link: LinkIndex,
        slot: Slot,
        header: &Header,
        len: usize,
    ) -> Option<*mut u8>;

    /// The end of a frame for which `landing` named a place.
    fn landed(&mut self, link: LinkIndex, slot: Slot, header: &Header, len: usize);

    /// All the bytes of the [`Transport::transfer`] with `token` are in place. One that fails takes
    /// its link down instead.
    #[cfg_attr(not(all(feature = "verbs", target_os = "linux")), allow(dead_code))]
    fn transferred(&mut self, _link: LinkIndex, _token: u32) {}

    /// Whether the last frame ended the last thing that was waited for. A provider that can leave further
    /// frames where they are, at no cost, should move on to its next link.
    fn sated(&mut self) -> bool;

    /// Whether there is room for a connection from `address`, after `ahead` others that this poll
    /// has admitted and not yet reported. A provider of connections asks before it accepts one.
    fn admits(&mut self, _address: &Address, _ahead: usize) -> bool {
        true
    }

    /// The address of the peer in `slot`, which a provider then need not keep.
    fn address(&self, _slot: Slot) -> Option<&Address> {
        None
    }
}

/// A provider: it moves frames and knows nothing of what they mean.
///
/// No method blocks or takes a lock, and none allocates per frame in steady state. Whatever a peer
/// sends, a provider does not panic, and its memory stays bounded.
pub(crate) trait Transport {
    /// How many independent routes lead to `to`; 0 if this provider cannot reach it. With more
    /// than one, the engine keeps frames until they are acknowledged, and survives a broken link.
    fn routes(&self, to: &Address) -> usize;

    /// How many of those routes, the first ones, are rails: worth striping bulk data over.
    fn rails(&self, _to: &Address) -> u8 {
        0
    }

    /// Which of the rails to its peer a link that is up takes, whichever side dialed.
    fn rail(&self, _link: LinkIndex) -> Option<u8> {
        None
    }

    /// Starts a link over one of the routes. A later poll reports it up or down.
    fn dial(&mut self, to: &Address, route: usize, slot: Slot) -> LinkIndex;

    /// Ends a link or a dial at once, and frees its index. The peer sees the link go down.
    fn close(&mut self, link: LinkIndex);

    fn costs(&self, link: LinkIndex) -> Costs;

    /// Every link takes a body this long once it has drained.
    fn longest(&self) -> usize {
        MIN_BODY
    }

    /// The best body length for the next piece of `transfer`, of which `left` bytes are unsent.
    /// At least 1, and sure to be taken once the link drains; the engine caps it at `left`.
    fn piece(&mut self, link: LinkIndex, transfer: &Buffer, left: usize) -> usize;

    /// Takes a frame whole, so that its memory can be reused on return, or returns false because
    /// the link is full. A link that is down takes nothing.
    fn send(&mut self, link: LinkIndex, header: &Header, body: &Body<'_>) -> bool;

    /// Pushes out frames that `send` held back to share a system call.
    fn flush(&mut self) {}

    /// Flushes, then delivers a bounded amount of what has arrived. Rare events (new links,
    /// hang-ups, quiet links) may be checked only now and then, unless `thorough`. Returns whether
    /// anything happened.
    fn poll(&mut self, sink: &mut impl Sink, thorough: bool) -> bool;

    /// Whether work is left that needs further polls: held-back frames or a handshake. Called after
    /// every send, so it must be a field read.
    fn unfinished(&self) -> bool;

    /// Something waits for the peer of a link that is up. A provider that is not told of a peer's
    /// death should check on it.
    fn expect(&mut self, _link: LinkIndex) {}

    /// Whether every frame taken lies where the peer's next polls find it, even if this process
    /// exits now. Links that are down count as drained.
    fn drained(&mut self) -> bool {
        true
    }

    /// Prepares to sleep on [`Self::descriptors`], after a thorough poll in which nothing happened.
    /// Returns the longest safe sleep: zero if something came up, `None` for no limit. From then
    /// on, any arrival, hang-up or room on a link that refused a frame ends the sleep.
    fn doze(&mut self) -> Option<Duration>;

    /// The same for the provider's whole life. `None` if it has nothing to sleep on.
    fn descriptors(&self) -> Option<Descriptors<'_>> {
        None
    }

    /// Whether the link can move bytes between registered memory on its two sides.
    fn has_rdma(&mut self, _link: LinkIndex) -> bool {
        false
    }

    /// Registers memory for a transfer on `link`, if it can.
    ///
    /// # Safety
    /// The range stays valid for that transfer until the result is dropped.
    unsafe fn register(
        &mut self,
        _link: LinkIndex,
        _start: *mut u8,
        _len: usize,
        _purpose: Purpose,
    ) -> Option<Registration> {
        None
    }

    /// Starts to read all of `local` from `remote`, or to write it there. False if this link does
    /// not reach `remote`. The transfer needs no help from the peer's process, and goes on until
    /// [`Sink::transferred`] or until the link is closed.
    fn transfer(
        &mut self,
        _link: LinkIndex,
        _direction: Direction,
        _local: &Registration,
        _remote: Remote,
        _token: u32,
    ) -> bool {
        false
    }

    /// Passes a memory file to a peer on this host, ahead of the next frame. False if the link
    /// cannot.
    fn share(&mut self, _link: LinkIndex, _file: BorrowedFd<'_>) -> bool {
        false
    }

    /// The oldest file that the peer shared and that was not yet taken.
    fn take_shared(&mut self, _link: LinkIndex) -> Option<OwnedFd> {
        None
    }
}

/// Descriptors that turn readable, and stay so until a thorough poll.
pub(crate) struct Descriptors<'a> {
    /// When a peer wants a new link. Traffic on existing links leaves it alone.
    pub doorstep: BorrowedFd<'a>,
    /// When anything at all needs a poll, after [`Transport::doze`].
    pub traffic: BorrowedFd<'a>,
}
