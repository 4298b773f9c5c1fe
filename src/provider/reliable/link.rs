//! One link: a few counters while it is idle, and more while it has something to do.

use bytemuck::bytes_of;

use super::{
    Carrier,
    host::Micros,
    path::Path,
    receiving::Incoming,
    sending::{Counts, Outgoing},
    wire::{self, Head, Key, SPAN},
};
use crate::{
    address::Address,
    provider::{
        contract::Slot,
        sockets::{Handshake, Hello, Proof, Refusal},
    },
};

pub const NEVER: Micros = Micros::MAX;
const DIAL_PATIENCE: Micros = 10_000;

pub struct Link<P> {
    /// What arriving datagrams carry.
    pub key: Key,
    /// `None` while a dial has had no answer, and once the link is down.
    pub place: Option<P>,
    pub slot: Slot,
    pub path: Path,
    pub counts: Counts,
    /// The first packet that has not arrived.
    pub next: u32,
    /// The peer's latest turn.
    pub echo: u32,
    pub busy: Option<Box<Busy>>,
}

#[derive(Default)]
pub struct Busy {
    pub outgoing: Outgoing,
    pub incoming: Incoming,
    pub dial: Option<Box<Dial>>,
    pub vigil: Option<Vigil>,
    /// When an acknowledgement has to leave.
    pub ack_at: Option<Micros>,
    /// The bytes that it will cover.
    pub unacknowledged: usize,
    /// The time of its entry among the alarms, if it has one.
    pub alarm: Option<Micros>,
    /// The last round in which it sent a frame.
    pub round: u64,
    /// Whether it is among the links with something to transmit.
    pub listed: bool,
}

pub struct Dial {
    pub to: Address,
    pub handshake: Handshake,
    pub step: Step,
    /// Why some endpoint turned it away.
    pub refusal: Option<Refusal>,
}

pub enum Step {
    Greeting(Hello),
    Proving(Box<Proof>),
}

/// A wait for an answer.
#[derive(Default)]
pub struct Vigil {
    /// When to ask for it.
    pub due: Micros,
    /// How often that was done since a packet got through.
    pub asked: u8,
    /// How long the peer has been silent, and for how much of that it was seen to run.
    pub silence: Micros,
    pub ran: Micros,
    /// Whether the host has been asked about it.
    pub inquired: bool,
    /// How long it has answered, though all packets were lost.
    pub fruitless: Micros,
    /// The length of this wait.
    pub pause: Micros,
}

impl Busy {
    pub fn deadline(&self) -> Micros {
        self.ack_at.unwrap_or(NEVER).min(self.vigil.as_ref().map_or(NEVER, |vigil| vigil.due))
    }

    pub fn is_idle(&self) -> bool {
        self.deadline() == NEVER && self.incoming.is_empty() && !self.listed
    }
}

impl<P: Copy> Link<P> {
    pub fn new(key: Key, place: Option<P>, longest: usize, slot: Slot) -> Self {
        let path = Path::new(longest - wire::HEAD);
        Self { key, place, slot, path, counts: Counts::default(), next: 0, echo: 0, busy: None }
    }

    pub fn is_up(&self) -> bool {
        self.place.is_some() && self.busy.as_ref().is_none_or(|busy| busy.dial.is_none())
    }

    /// How long to wait for an answer before asking again.
    pub fn patience(&self) -> Micros {
        if self.is_up() { self.path.patience() } else { DIAL_PATIENCE }
    }

    pub fn head(&self, kind: u8, window: u16) -> Head {
        let (key, turn) = (wire::reversed(self.key), self.counts.turn);
        Head { key, kind, window, ack: self.next, turn, echo: self.echo, ..Head::default() }
    }

    /// Sends an `ACK` or a `PING`, if the carrier has room.
    pub fn acknowledge(
        &mut self,
        kind: u8,
        window: u16,
        carrier: &mut impl Carrier<Place = P>,
    ) -> bool {
        let head = self.head(kind, window);
        let (Some(place), Some(busy)) = (self.place, &mut self.busy) else { return true };
        let sent = carrier.send(place, bytes_of(&head), busy.incoming.describe(&mut [0; SPAN / 8]));
        if sent {
            (busy.ack_at, busy.unacknowledged) = (None, 0);
        }
        sent
    }

    /// Sends all that is due. Returns false if the carrier had no room for some of it.
    pub fn transmit(
        &mut self,
        window: u16,
        now: Micros,
        carrier: &mut impl Carrier<Place = P>,
    ) -> bool {
        let head = self.head(wire::DATA, window);
        let (Some(place), Some(busy)) = (self.place, &mut self.busy) else { return true };
        let gaps = if busy.incoming.has_gaps() { wire::GAPS } else { 0 };
        let send = |sequence, turn, flags, bytes: &[u8]| {
            carrier.send(
                place,
                bytes_of(&Head { sequence, turn, flags: flags | gaps, ..head }),
                bytes,
            )
        };
        let all = busy.outgoing.transmit(&mut self.counts, self.path.window(), now, send);
        if self.counts.turn != head.turn && gaps == 0 {
            (busy.ack_at, busy.unacknowledged) = (None, 0);
        }
        let due = busy.ack_at.is_some_and(|at| at <= now);
        all && (!due || self.acknowledge(wire::ACK, window, carrier))
    }
}
