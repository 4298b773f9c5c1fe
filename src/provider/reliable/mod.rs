//! Reliable, ordered links over any [`Carrier`] of datagrams, with no I/O and no clock of its own.
//!
//! A link is a stream of frames, cut into numbered packets. Every packet acknowledges those that
//! have come the other way. One is sent again when three later ones have arrived, or a ping has.
//!
//! No kernel acknowledges for a process that is computing, so the progress thread has to. While
//! traffic lasts, the provider is *awake*: every poll reads the carrier, and `unfinished` has the
//! thread look in. Asleep, a poll costs next to nothing, and any datagram rings the doorstep.

mod admission;
mod carrier;
#[cfg(any(test, feature = "fuzz"))]
pub(super) mod fuzz;
mod host;
mod link;
mod links;
mod liveness;
mod path;
mod receiving;
mod sending;
mod system;
pub(super) mod wire;
mod witness;

use std::{mem, sync::Arc, time::Duration};

#[cfg(feature = "sim")]
pub(crate) use host::Testimony;
pub(crate) use {
    carrier::{Carrier, MIN_DATAGRAM},
    host::{Host, Micros},
    system::System,
    wire::lead,
};

use self::{admission::Challenges, link::Link, links::Links};
use super::{
    contract::{Body, Costs, Descriptors, LinkIndex, Sink, Slot, Transport},
    sockets::{Identity, Nonces},
};
use crate::{
    address::Address,
    buffer::Buffer,
    error::Result,
    frame::{Header, MAX_BODY},
};

const COSTS: Costs = Costs { frame: 16 << 10, eager: 128 << 10 };
const PIECE: usize = 120 << 10;
/// A link takes frames while it keeps less than its window and this much.
const BACKLOG: usize = 128 << 10;
/// Beyond this over all links, one takes a frame only when it is empty.
const KEPT_BYTES: usize = 64 << 20;
/// A burst is sent whenever this many packets wait.
const BATCH: usize = 32;
/// The most further reads of the carrier before alarms are acted on.
const CATCH_UP: u32 = 1024;
/// How long it stays awake after the last datagram.
const AFTERGLOW: Micros = 5_000;
/// The retry when the carrier has no room.
const FULL_NAP: Micros = 100;
/// Polls that find datagrams before it pays to stop watching the carrier.
const UNWATCH_AFTER: u32 = 8;
/// Polls between two looks while it is asleep, without links and with.
const IDLE_POLLS: [u32; 2] = [4096, 64];

pub(crate) struct Reliable<C: Carrier, H: Host = System> {
    /// Polls left until the next that does any work.
    idle_polls: u32,
    unfinished: bool,
    /// When the last datagram came or went; `None` while asleep.
    awake: Option<Micros>,
    /// Polls that found datagrams since it was last asleep.
    hits: u32,
    round: u64,
    /// The carrier holds datagrams that it had no room to send.
    clogged: bool,
    links: Links<C::Place>,
    /// Datagrams that need the carrier for an answer, and so wait until it has received.
    strays: Vec<(C::Place, Vec<u8>)>,
    challenges: Challenges,
    nonces: Nonces,
    me: Arc<Identity>,
    timeout: Duration,
    carrier: C,
    host: H,
}

impl<C: Carrier, H: Host> Reliable<C, H> {
    /// `timeout` is how long datagrams to a running peer may go unanswered.
    pub fn new(carrier: C, host: H, me: Arc<Identity>, timeout: Duration) -> Result<Self> {
        let mut this = Self {
            idle_polls: 0,
            unfinished: false,
            awake: Some(0),
            hits: 0,
            round: 1,
            clogged: false,
            links: Links::new(),
            strays: Vec::new(),
            challenges: Challenges::default(),
            nonces: Nonces::new()?,
            me,
            timeout,
            carrier,
            host,
        };
        this.fall_asleep();
        this.take_stock();
        Ok(this)
    }

    /// Answers first contacts as `me` from now on.
    #[cfg(feature = "sim")]
    pub fn assume(&mut self, me: Arc<Identity>) {
        self.me = me;
    }

    /// A sender's share of the carrier's buffer, in KiB.
    fn window(&self) -> u16 {
        ((self.carrier.capacity() / self.links.busy.max(1)) >> 10).min(u16::MAX.into()) as u16
    }

    fn wake(&mut self) {
        self.links.now = self.host.now();
        (self.awake, self.idle_polls, self.unfinished) = (Some(self.links.now), 0, true);
    }

    fn fall_asleep(&mut self) {
        self.host.watch(&self.carrier, true);
        self.hits = 0;
        if self.awake.is_some() && self.carrier.arm() {
            self.awake = None;
        }
    }

    fn take_stock(&mut self) {
        let pressing = self.awake.is_some() || self.clogged || !self.links.listed.is_empty();
        self.unfinished = pressing || self.links.next_alarm().is_some();
        self.idle_polls =
            if pressing { 0 } else { IDLE_POLLS[usize::from(!self.links.is_empty())] };
    }

    fn transmit_listed(&mut self) {
        let window = self.window();
        let mut done = 0;
        while let Some(&index) = self.links.listed.get(done) {
            let now = self.links.now;
            if !self.links[index].transmit(window, now, &mut self.carrier) {
                break;
            }
            self.links.busy(index).listed = false;
            self.links.settle(index);
            done += 1;
        }
        self.links.listed.drain(..done);
        self.clogged = !self.carrier.flush();
    }

    /// Returns whether any datagram came.
    fn receive(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        let (links, strays) = (&mut self.links, &mut self.strays);
        let mut faulty = Vec::new();
        let found = self.carrier.receive(thorough, |from, datagram| {
            let Some((head, rest)) = wire::split(datagram) else { return };
            match links.find(head.key).filter(|_| (wire::DATA..=wire::PING).contains(&head.kind)) {
                Some(index) if faulty.contains(&index) => {}
                Some(index) => {
                    faulty.extend(links.on_packet(index, &head, rest, sink).err().map(|_| index))
                }
                None => strays.push((from, datagram[..datagram.len().min(MIN_DATAGRAM)].to_vec())),
            }
        });
        for index in faulty {
            self.bury(index, "it sent a malformed frame", sink);
        }
        for (from, datagram) in mem::take(&mut self.strays) {
            self.on_stray(from, &datagram, sink);
        }
        while let Some(index) = self.links.vindicated.pop() {
            self.host.dismiss(index);
        }
        found
    }

    #[inline(never)]
    fn work(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        self.round += 1;
        let stirred = (self.awake.is_none() || thorough) && self.host.is_stirred();
        if stirred {
            self.wake();
        } else if self.unfinished {
            self.links.now = self.host.now();
        } else {
            self.take_stock();
            return false;
        }
        if !self.links.listed.is_empty() {
            self.transmit_listed();
        }
        let found = self.awake.is_some() && self.receive(sink, thorough || stirred);
        let mut happened = found;
        if found {
            (self.awake, self.hits) = (Some(self.links.now), self.hits.saturating_add(1));
            if self.hits == UNWATCH_AFTER {
                self.host.watch(&self.carrier, false);
            }
        }
        if found && self.links.next_alarm().is_some_and(|at| at <= self.links.now) {
            // The answers may lie unread. Asking many peers again at each poll, while reading only a
            // few, would bury them for good.
            (0..CATCH_UP).all(|_| self.receive(sink, true));
        }
        while let Some(index) = self.links.next_due() {
            happened |= self.on_alarm(index, sink);
        }
        self.transmit_listed();
        if self.awake.is_some_and(|last| self.links.now > last + AFTERGLOW) {
            self.fall_asleep();
            self.links.shrink();
            self.challenges.shrink(self.links.now);
        }
        self.take_stock();
        happened
    }
}

impl<C: Carrier, H: Host> Transport for Reliable<C, H> {
    fn routes(&self, to: &Address) -> usize {
        usize::from(self.carrier.reaches(to))
    }

    fn dial(&mut self, to: &Address, _route: usize, slot: Slot) -> LinkIndex {
        self.wake();
        let index = self.links.add(Link::new(wire::Key::default(), None, MIN_DATAGRAM, slot));
        self.greet(index, to);
        self.links.await_answer(index, self.links[index].patience());
        self.repeat_dial(index);
        self.clogged = !self.carrier.flush();
        index
    }

    fn close(&mut self, link: LinkIndex) {
        self.hang_up(link);
        self.links.remove(link);
        self.clogged = !self.carrier.flush();
    }

    fn costs(&self, _link: LinkIndex) -> Costs {
        COSTS
    }

    fn longest(&self) -> usize {
        MAX_BODY
    }

    fn piece(&mut self, _link: LinkIndex, _transfer: &Buffer, _left: usize) -> usize {
        PIECE
    }

    fn send(&mut self, index: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        let link = &self.links[index];
        let kept = link.busy.as_ref().map_or(0, |busy| busy.outgoing.bytes());
        let full =
            kept >= link.path.window() + BACKLOG || (kept > 0 && self.links.kept >= KEPT_BYTES);
        if full || !link.is_up() {
            return false;
        }
        let round = self.round;
        let first = self.links.busy(index).round != round;
        if first || self.awake.is_none() {
            self.wake();
        }
        let waiting = self.links.push(index, header, body);
        let alone = first && !body.is_followed();
        if alone {
            self.links.busy(index).round = round;
        }
        if alone || (waiting >= BATCH && body.len() > 0) {
            self.transmit_listed();
        }
        true
    }

    fn flush(&mut self) {
        self.round += 1;
        if !self.links.listed.is_empty() {
            self.transmit_listed();
        }
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        if self.idle_polls > 0 && !thorough {
            self.idle_polls -= 1;
            return false;
        }
        self.work(sink, thorough)
    }

    #[inline]
    fn unfinished(&self) -> bool {
        self.unfinished
    }

    fn expect(&mut self, link: LinkIndex) {
        if self.links[link].is_up() {
            self.wake();
            self.links.await_answer(link, 0);
        }
    }

    fn drained(&mut self) -> bool {
        self.flush();
        self.links.kept == 0
            || !self
                .links
                .iter()
                .filter_map(|link| link.busy.as_ref())
                .any(|busy| busy.outgoing.owes())
    }

    fn doze(&mut self) -> Option<Duration> {
        if !self.unfinished {
            return None;
        }
        self.links.now = self.host.now();
        self.transmit_listed();
        self.fall_asleep();
        self.take_stock();
        let naps = [
            self.awake.map(|_| 0),
            (self.clogged || !self.links.listed.is_empty()).then_some(FULL_NAP),
            self.links.next_alarm().map(|at| at.saturating_sub(self.links.now)),
        ];
        naps.into_iter().flatten().min().map(Duration::from_micros)
    }

    fn descriptors(&self) -> Option<Descriptors<'_>> {
        self.host.descriptor().map(|both| Descriptors { doorstep: both, traffic: both })
    }
}

impl<C: Carrier, H: Host> Drop for Reliable<C, H> {
    fn drop(&mut self) {
        for link in self.links.iter() {
            if let Some(place) = link.place {
                self.carrier.send(place, bytemuck::bytes_of(&link.head(wire::CLOSE, 0)), &[]);
            }
        }
        self.carrier.flush();
    }
}
