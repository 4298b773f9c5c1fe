//! One simulated link: a queue of timed events towards each of its two ends.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::{
    error::Error,
    frame::Header,
    provider::contract::{Costs, Slot},
};

pub(super) const DIALER: usize = 0;
pub(super) const ACCEPTOR: usize = 1;

pub(super) enum Event {
    /// A dial reaches the acceptor.
    Knock,
    /// The acceptor's answer reaches the dialer.
    Welcome,
    /// `landed` is how much of the body has been written in place, once that has begun.
    Frame {
        header: Header,
        body: Vec<u8>,
        landed: Option<usize>,
    },
    Down(Error),
}

pub(super) struct End {
    pub node: usize,
    /// Known from the dial, or from accepting.
    pub slot: Option<Slot>,
    /// Whether frames may be sent: the link was reported up, and not yet down.
    pub up: bool,
    /// Nobody is left to read `inbox`.
    pub closed: bool,
    /// Events and the tick at which each is due, unless it waits for the one before it.
    pub inbox: VecDeque<(u64, Event)>,
    /// The size of the frames in `inbox`.
    pub queued: usize,
}

pub(super) struct Wire {
    pub ends: [End; 2],
    pub route: usize,
    /// Nothing more enters either inbox.
    pub ended: bool,
    pub costs: Costs,
    pub longest_piece: usize,
    capacity: usize,
    delay: u64,
}

impl Wire {
    pub fn new(rng: &mut Rng, nodes: [usize; 2], route: usize, frame: usize) -> Self {
        let end = |node| End {
            node,
            slot: None,
            up: false,
            closed: false,
            inbox: VecDeque::new(),
            queued: 0,
        };
        Self {
            ends: nodes.map(end),
            route,
            ended: false,
            costs: Costs { frame, eager: frame * rng.usize(1..=4) + rng.usize(..100) },
            longest_piece: rng.usize(frame / 4..=frame * 2),
            capacity: 1 << rng.u32(7..=17),
            delay: 1 << rng.u32(..=5),
        }
    }

    pub fn touches(&self, node: usize) -> bool {
        self.ends.iter().any(|end| end.node == node)
    }

    pub fn joins(&self, a: usize, b: usize) -> bool {
        let nodes = [self.ends[DIALER].node, self.ends[ACCEPTOR].node];
        nodes == [a, b] || nodes == [b, a]
    }

    /// Whether a frame with a body of `len` bytes fits on its way to end `to`.
    pub fn has_room(&self, to: usize, len: usize) -> bool {
        let queued = self.ends[to].queued;
        queued == 0 || queued + weight(len) <= self.capacity
    }

    /// Sends `event` towards end `to`, or into the void if the link has ended.
    pub fn post(&mut self, rng: &mut Rng, now: u64, to: usize, event: Event) {
        let end = &mut self.ends[to];
        if self.ended || end.closed {
            return;
        }
        let delay = match &event {
            Event::Frame { body, .. } => {
                end.queued += weight(body.len());
                self.delay + rng.u64(..=self.delay / 2)
            }
            // Widely spread, so that a link's start and end race with traffic on other links.
            _ => {
                let spread = 1 << rng.u32(..=7);
                rng.u64(1..=spread)
            }
        };
        end.inbox.push_back((now + delay, event));
    }

    /// Ends the link after what is on its way.
    pub fn end(&mut self, rng: &mut Rng, now: u64, why: &Error) {
        for to in [DIALER, ACCEPTOR] {
            self.post(rng, now, to, Event::Down(why.clone()));
        }
        self.ended = true;
    }

    /// Loses the newest events in each direction, even a frame that has begun to land. Returns
    /// how many frames that was.
    pub fn lose_suffixes(&mut self, rng: &mut Rng) -> usize {
        let mut lost = 0;
        for end in &mut self.ends {
            for (_, event) in end.inbox.drain(rng.usize(..=end.inbox.len())..) {
                if let Event::Frame { body, .. } = event {
                    end.queued -= weight(body.len());
                    lost += 1;
                }
            }
        }
        lost
    }
}

/// How much of a link's capacity a frame takes.
pub(super) fn weight(body: usize) -> usize {
    size_of::<Header>() + body
}
