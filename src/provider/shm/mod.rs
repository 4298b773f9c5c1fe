//! The `shm` provider: rings in shared memory between endpoints on one host.
//!
//! Segments are anonymous and travel over a Unix socket, whose hang-up is also the only sign of a
//! peer's death. A small frame is one cache line. Longer bodies go through a lane of the sender's
//! pool. A reader watches its busy rings and leaves the rest to a doorbell, so neither memory nor
//! the cost of a poll grows much with the number of peers.

mod arena;
mod copier;
mod courier;
mod doorbell;
mod eviction;
mod forecast;
#[cfg(any(test, feature = "fuzz"))]
pub(super) mod fuzz;
mod layout;
mod link;
mod reading;
mod ring;
mod sender;
pub(super) mod setup;
mod sync;
mod tempo;
mod writing;

use std::{
    hint::cold_path,
    os::fd::{BorrowedFd, OwnedFd},
    time::Duration,
};

use hashbrown::HashMap;

use self::{
    layout::{Home, LANES, Segment},
    link::Link,
    setup::Opening,
    writing::{LONGEST_BODY, Loan},
};
use super::{
    contract::{Body, Costs, Descriptors, LinkIndex, Sink, Slot, Transport},
    sockets::{Event, Switchboard},
};
use crate::{address::Address, buffer::Buffer, frame::Header, memory::MemoryFile};

/// Reading a body takes several times as long as writing it, so pieces gain little by overlapping
/// the two, and each slows the reader. A frame is as long as the lane allows.
const COSTS: Costs = Costs { frame: LONGEST_BODY, eager: LONGEST_BODY };

pub(crate) struct Shm {
    /// By index; `None` unless the link is up.
    links: Vec<Option<Box<Link>>>,
    /// The links that every poll reads.
    watched: Vec<LinkIndex>,
    /// Polls left until the next that sees to sockets and to `unread`.
    countdown: u32,
    home: Segment<Home>,
    /// Doorbell bits that were answered, and whose rings may hold more.
    unread: u64,
    /// Counts looks at the sockets.
    rounds: u32,
    dozing: bool,
    loans: [Loan; LANES],
    /// The lane to try first when all are lent.
    next_recall: usize,
    /// Links that have refused a frame.
    refused: Vec<LinkIndex>,
    /// Where a body that is not contiguous is packed.
    packed: Vec<u8>,
    home_file: MemoryFile,
    host: u64,
    board: Switchboard,
    events: Vec<Event>,
    opening: HashMap<LinkIndex, Opening>,
}

impl Shm {
    #[inline(always)]
    fn link(&mut self, index: LinkIndex) -> Option<&mut Link> {
        self.links.get_mut(index as usize)?.as_deref_mut()
    }

    #[inline(always)]
    pub fn send_bytes(&mut self, index: LinkIndex, header: Header, bytes: &[u8]) -> bool {
        let Some(link) = self.link(index) else { return false };
        let Some(asleep) = link.sender().publish_short(header, bytes) else {
            cold_path();
            return self.send_body(index, &{ header }, &Body::of(bytes));
        };
        link.note_speech();
        if asleep {
            self.wake(index);
        }
        true
    }

    #[cold]
    fn wake(&self, index: LinkIndex) {
        courier::wake(self.board.socket(index));
    }
}

impl Transport for Shm {
    fn routes(&self, to: &Address) -> usize {
        usize::from(to.host() == Some(self.host))
    }

    fn dial(&mut self, to: &Address, _route: usize, slot: Slot) -> LinkIndex {
        self.countdown = 0;
        self.board.dial(vec![setup::socket_name(to)], to, slot)
    }

    fn close(&mut self, index: LinkIndex) {
        self.take_down(index);
        self.opening.remove(&index);
        self.board.close(index);
    }

    fn costs(&self, _link: LinkIndex) -> Costs {
        COSTS
    }

    #[inline]
    fn piece(&mut self, link: LinkIndex, transfer: &Buffer, left: usize) -> usize {
        self.next_piece(link, transfer, left)
    }

    #[inline(always)]
    fn send(&mut self, index: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        match body.as_slice() {
            Some(bytes) => self.send_bytes(index, *header, bytes),
            None => self.send_body(index, header, body),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        let mut happened = self.read_watched(sink, !thorough);
        if self.countdown == 0 || thorough || self.home.doorbell.is_rung() {
            happened |= self.read_the_rest(sink, thorough);
        } else {
            self.countdown -= 1;
        }
        happened
    }

    #[inline]
    fn unfinished(&self) -> bool {
        self.board.unfinished() || !self.opening.is_empty()
    }

    fn doze(&mut self) -> Option<Duration> {
        if !self.stop_reading() {
            return Some(Duration::ZERO);
        }
        self.await_room().into_iter().chain(self.board.doze()).min()
    }

    fn descriptors(&self) -> Option<Descriptors<'_>> {
        Some(self.board.descriptors())
    }

    fn share(&mut self, link: LinkIndex, file: BorrowedFd<'_>) -> bool {
        self.link(link).is_some() && courier::share_region(self.board.socket(link), file)
    }

    fn take_shared(&mut self, index: LinkIndex) -> Option<OwnedFd> {
        let mailbox = &mut self.links.get_mut(index as usize)?.as_mut()?.mailbox;
        mailbox.collect(self.board.socket(index));
        mailbox.regions.pop_front()
    }
}
