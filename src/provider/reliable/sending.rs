//! The sending half of a link: frames cut into packets, kept until they are acknowledged.

use std::collections::VecDeque;

use super::{
    host::Micros,
    path::Path,
    wire::{self, Head, SPAN, lead},
};
use crate::{
    copy::append,
    frame::{Body, Header},
    provider::{framing, pool::Pool},
};

/// A packet counts as lost once one that was sent this many turns later has arrived.
const REORDERING: i32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unsent,
    Flying,
    Lost,
    Arrived,
}

struct Packet {
    bytes: Vec<u8>,
    turn: u32,
    state: State,
}

impl Packet {
    fn weight(&self) -> usize {
        wire::weight(self.bytes.len())
    }
}

/// What outlasts the traffic.
#[derive(Default)]
pub struct Counts {
    /// The first packet that is not acknowledged.
    pub first: u32,
    /// The latest transmission.
    pub turn: u32,
}

#[derive(Default)]
pub struct Outgoing {
    packets: VecDeque<Packet>,
    /// How many of them have been sent.
    sent: usize,
    /// How many of them must arrive before closing.
    owed: usize,
    lost: usize,
    /// No packet before this one is lost.
    first_lost: usize,
    bytes: usize,
    flight: usize,
    /// The turn whose round trip is being measured, and its start.
    timed: Option<(u32, Micros)>,
    /// The oldest unanswered ping. It overtakes nothing, as it follows a pause.
    ping: Option<u32>,
    /// The turn that ends this round trip of losses, and the least window that it leaves.
    recovery: Option<(u32, u32)>,
}

/// What an acknowledgement showed.
#[derive(Default)]
pub struct News {
    pub delivered: bool,
    pub lost: bool,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn owes(&self) -> bool {
        self.owed > 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn unsent_packets(&self) -> usize {
        self.packets.len() - self.sent + self.lost
    }

    pub fn push(&mut self, header: &Header, body: &Body<'_>, packet: usize, pool: &mut Pool) {
        self.append(&framing::encode(header, body.len()), true, packet, pool);
        if let Some(bytes) = body.as_slice() {
            self.append(bytes, false, packet, pool);
        } else {
            let mut packed = pool.take();
            body.append_to(&mut packed);
            self.append(&packed, false, packet, pool);
            pool.give(packed);
        }
        if header.flags & Header::DISPENSABLE == 0 {
            self.owed = self.packets.len();
        }
    }

    /// With `whole`, the bytes stay in one packet.
    fn append(&mut self, mut bytes: &[u8], whole: bool, packet: usize, pool: &mut Pool) {
        self.bytes += bytes.len();
        let least = if whole { bytes.len() } else { 1 };
        while !bytes.is_empty() {
            let open =
                |last: &Packet| last.state == State::Unsent && last.bytes.len() + least <= packet;
            if !self.packets.back().is_some_and(open) {
                self.packets.push_back(Packet {
                    bytes: pool.take(),
                    turn: 0,
                    state: State::Unsent,
                });
            }
            let last = &mut self.packets.back_mut().expect("one is open").bytes;
            let (now, later) = bytes.split_at(bytes.len().min(packet - last.len()));
            append(now, last);
            bytes = later;
        }
    }

    /// Offers `send` the lost packets and then the new ones, as far as the window goes: each with
    /// its sequence number, turn and flags. Returns false if it refused one.
    pub fn transmit(
        &mut self,
        counts: &mut Counts,
        window: usize,
        now: Micros,
        mut send: impl FnMut(u32, u32, u8, &[u8]) -> bool,
    ) -> bool {
        while self.flight < window.max(1) {
            let repeat = self.lost > 0;
            while repeat && self.packets[self.first_lost].state != State::Lost {
                self.first_lost += 1;
            }
            let at = if repeat { self.first_lost } else { self.sent };
            let Some(packet) = self.packets.get_mut(at).filter(|_| at < SPAN) else { break };
            let urgent = repeat || self.flight + packet.weight() >= window;
            let (sequence, turn) =
                (counts.first.wrapping_add(at as u32), counts.turn.wrapping_add(1));
            if !send(sequence, turn, if urgent { wire::URGENT } else { 0 }, &packet.bytes) {
                return false;
            }
            (counts.turn, packet.turn, packet.state) = (turn, turn, State::Flying);
            self.flight += packet.weight();
            self.timed.get_or_insert((turn, now));
            if repeat { self.lost -= 1 } else { self.sent += 1 }
        }
        true
    }

    pub fn on_ping(&mut self, turn: u32, now: Micros) {
        self.ping.get_or_insert(turn);
        self.timed = Some((turn, now));
    }

    /// Takes the peer's account: `head`, and the bits for later packets if those are known.
    pub fn on_ack(
        &mut self,
        head: &Head,
        later: Option<&[u8]>,
        (counts, path): (&mut Counts, &mut Path),
        now: Micros,
        pool: &mut Pool,
    ) -> News {
        let whole = head.ack.wrapping_sub(counts.first) as usize;
        // Either it was overtaken, or it is nonsense.
        if whole > self.sent || lead(head.echo, counts.turn) > 0 {
            return News::default();
        }
        if let Some((_, start)) = self.timed.take_if(|(turn, _)| lead(head.echo, *turn) >= 0) {
            path.on_sample(now - start);
        }
        let flight = self.flight;
        let mut delivered = (0..whole).map(|at| self.settle(at)).sum::<usize>();
        for packet in self.packets.drain(..whole) {
            self.bytes -= packet.bytes.len();
            pool.give(packet.bytes);
        }
        counts.first = head.ack;
        self.sent -= whole;
        self.owed = self.owed.saturating_sub(whole);
        self.first_lost = self.first_lost.saturating_sub(whole);

        let mut lost = 0;
        if let Some(later) = later {
            let answered = self.ping.take_if(|ping| lead(head.echo, *ping) >= 0);
            for at in 0..self.sent {
                let packet = &mut self.packets[at];
                let overtaken = lead(head.echo, packet.turn) >= REORDERING
                    || answered.is_some_and(|ping| lead(ping, packet.turn) > 0);
                if later.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 != 0) {
                    delivered += self.settle(at);
                } else if packet.state == State::Flying && overtaken {
                    packet.state = State::Lost;
                    lost += packet.weight();
                    self.lost += 1;
                    self.first_lost = self.first_lost.min(at);
                } else if !overtaken && answered.is_none() && at >= 8 * later.len() {
                    break;
                }
            }
        }
        path.on_delivery(delivered, flight);
        self.recovery.take_if(|(end, _)| lead(head.echo, *end) > 0);
        if lost > 0 {
            self.flight -= lost;
            path.on_loss(lost, self.recovery.get_or_insert((counts.turn, path.floor())).1);
        }
        News { delivered: delivered > 0, lost: lost > 0 }
    }

    /// Notes that a packet has arrived. Returns its weight, if that is news.
    fn settle(&mut self, at: usize) -> usize {
        let packet = &mut self.packets[at];
        match std::mem::replace(&mut packet.state, State::Arrived) {
            State::Flying => self.flight -= packet.weight(),
            State::Lost => self.lost -= 1,
            _ => return 0,
        }
        packet.weight()
    }
}
