//! The state of a simulated network, and how its links begin and end.

use std::collections::BTreeSet;

use fastrand::Rng;
use slab::Slab;

use super::wire::{ACCEPTOR, DIALER, Event, Wire};
use crate::{
    address::Address,
    error::{Error, ErrorKind},
    frame::MIN_BODY,
    provider::contract::Slot,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    Frozen,
    Dead,
}

pub(super) struct Datagram {
    pub due: u64,
    pub from: usize,
    pub bytes: Vec<u8>,
}

pub(super) struct Node {
    pub life: Life,
    /// `None` until an endpoint is built on the host.
    pub address: Option<Address>,
    pub job_key: Option<Vec<u8>>,
    pub mail: Vec<Datagram>,
}

pub(super) struct World {
    pub rng: Rng,
    pub now: u64,
    pub routes: usize,
    pub nodes: Vec<Node>,
    pub wires: Slab<Wire>,
    pub broken: BTreeSet<[usize; 3]>,
    pub fingerprint: u64,
    /// The same on all links, as a frame kept for one route may be resent on another.
    pub frame: usize,
    pub stripes: bool,
    /// `None` if there are no datagrams.
    pub fault_rate: Option<u8>,
    pub datagrams_sent: u64,
}

/// Names a route between two nodes, whichever of them asks.
pub(super) fn path(a: usize, b: usize, route: usize) -> [usize; 3] {
    [a.min(b), a.max(b), route]
}

fn lost(why: &'static str) -> Error {
    Error::new(ErrorKind::PeerLost, why)
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let frame = MIN_BODY + rng.usize(..=2) * rng.usize(..MIN_BODY);
        let (nodes, wires, broken) = Default::default();
        Self {
            rng,
            now: 0,
            routes: 1,
            nodes,
            wires,
            broken,
            fingerprint: 0,
            frame,
            stripes: false,
            fault_rate: None,
            datagrams_sent: 0,
        }
    }

    pub fn add_node(&mut self) -> usize {
        self.nodes.push(Node {
            life: Life::Running,
            address: None,
            job_key: None,
            mail: Vec::new(),
        });
        self.nodes.len() - 1
    }

    /// Starts a wire and returns its index.
    pub fn dial(&mut self, from: usize, to: &Address, route: usize, slot: Slot) -> usize {
        assert!(route < self.routes, "route {route} of {} was dialed", self.routes);
        let listening = |node: &Node| node.life != Life::Dead && node.address.as_ref() == Some(to);
        let target = self.nodes.iter().position(listening);
        let refusal = match target {
            None => Some(lost("no endpoint listens at its address")),
            Some(_) if self.nodes[from].life == Life::Dead => Some(lost("this host is dead")),
            Some(to) if self.broken.contains(&path(from, to, route)) => {
                Some(lost("the route is broken"))
            }
            Some(to) if self.nodes[to].job_key != self.nodes[from].job_key => {
                Some(Error::new(ErrorKind::Access, "it has a different job key"))
            }
            Some(_) => None,
        };
        let mut wire = Wire::new(&mut self.rng, [from, target.unwrap_or(from)], route, self.frame);
        wire.ends[DIALER].slot = Some(slot);
        wire.ends[ACCEPTOR].closed = refusal.is_some();
        match refusal {
            Some(why) => wire.end(&mut self.rng, self.now, &why),
            None => wire.post(&mut self.rng, self.now, ACCEPTOR, Event::Knock),
        }
        self.wires.insert(wire)
    }

    /// Lets go of one end of a wire. The other end still gets what was sent to it.
    pub fn close(&mut self, index: usize, side: usize) {
        let wire = &mut self.wires[index];
        let end = &mut wire.ends[side];
        (end.closed, end.up) = (true, false);
        end.inbox.clear();
        wire.end(&mut self.rng, self.now, &lost("it closed the link"));
        if wire.ends.iter().all(|end| end.closed) {
            self.wires.remove(index);
        }
    }

    /// Breaks the chosen wires, and returns how many frames were lost.
    pub fn cut(&mut self, why: &'static str, chosen: impl Fn(&Wire) -> bool) -> usize {
        let mut frames = 0;
        for (_, wire) in self.wires.iter_mut().filter(|(_, wire)| !wire.ended && chosen(wire)) {
            frames += wire.lose_suffixes(&mut self.rng);
            wire.end(&mut self.rng, self.now, &lost(why));
        }
        frames
    }

    pub fn record(&mut self, link: u32, len: usize) {
        for word in [self.now, link.into(), len as u64] {
            self.fingerprint = Rng::with_seed(self.fingerprint ^ word).u64(..);
        }
    }
}
