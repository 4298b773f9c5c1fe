//! The `self` provider: an endpoint's link to itself.

use std::time::Duration;

use super::contract::{Body, Costs, LinkIndex, Sink, Slot, Transport};
use crate::{
    address::Address,
    buffer::Buffer,
    frame::{FrameQueue, Header},
};

/// Small enough that a piece is still in the cache when it is copied out again.
const PIECE: usize = 16 << 10;
const CAPACITY: usize = 256 << 10;

pub(crate) struct Loopback {
    address: Address,
    slot: Slot,
    /// Counts closes, so that a new link is never mistaken for the last.
    link: LinkIndex,
    dialing: bool,
    frames: FrameQueue,
}

impl Loopback {
    pub fn new(address: Address) -> Self {
        Self { address, slot: 0, link: 0, dialing: false, frames: FrameQueue::default() }
    }

    #[inline(never)]
    fn deliver(&mut self, sink: &mut impl Sink) {
        if std::mem::take(&mut self.dialing) {
            self.slot = sink.up(self.link, Some(self.slot), &self.address);
        }
        let mut position = 0;
        while let Some((header, body, next)) = self.frames.get(position) {
            sink.frame(self.link, self.slot, &header, body);
            position = next;
        }
        self.frames.advance(position);
    }
}

impl Transport for Loopback {
    fn routes(&self, to: &Address) -> usize {
        usize::from(to.id() == self.address.id())
    }

    fn dial(&mut self, _to: &Address, _route: usize, slot: Slot) -> LinkIndex {
        (self.slot, self.dialing) = (slot, true);
        self.link
    }

    fn close(&mut self, _link: LinkIndex) {
        self.link = (self.link + 1) % 2;
        self.dialing = false;
        self.frames.advance(self.frames.len());
    }

    fn costs(&self, _link: LinkIndex) -> Costs {
        Costs { frame: PIECE, eager: 4 * PIECE }
    }

    fn piece(&mut self, _link: LinkIndex, _transfer: &Buffer, _left: usize) -> usize {
        PIECE
    }

    fn send(&mut self, _link: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        let room = self.frames.len() < CAPACITY;
        if room {
            self.frames.push(header, body);
        }
        room
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink, _thorough: bool) -> bool {
        let waiting = self.dialing || !self.frames.is_empty();
        if waiting {
            self.deliver(sink);
        }
        waiting
    }

    #[inline]
    fn unfinished(&self) -> bool {
        self.dialing
    }

    fn doze(&mut self) -> Option<Duration> {
        (self.dialing || !self.frames.is_empty()).then_some(Duration::ZERO)
    }
}
