//! The peer: a bare transport with no engine, which checks that it is told no secret.

use super::{
    super::wire,
    frames::{Frame, Knowledge},
};
use crate::{
    address::Address,
    frame::Body,
    fuzz::{SECRET, Witness, pick},
    provider::contract::Transport,
    sim::{Host, Sim},
};

pub struct Rogue {
    pub address: Address,
    /// Its first key is of a region that it may both write and read.
    pub knows: Knowledge,
    transport: Sim,
    witness: Witness,
    /// It may have written a secret's likeness where it can read it back.
    wrote: bool,
}

impl Rogue {
    pub fn new(host: Host) -> Self {
        let address = host.new_address();
        let transport = Sim::new(host, address.clone(), None);
        let (knows, witness) = Default::default();
        Self { address, knows, transport, witness, wrote: false }
    }

    pub fn dial(&mut self, to: &Address, route: usize) {
        if self.witness.links.len() < 4 {
            self.transport.dial(to, route, 0);
        }
    }

    pub fn is_linked(&self) -> bool {
        !self.witness.links.is_empty()
    }

    /// Opens a new session as an engine would.
    pub fn greet(&mut self) {
        if let Some(&link) = self.witness.links.first() {
            self.transport.send(link, &self.knows.restart(), &Body::of(&[]));
        }
    }

    pub fn hang_up(&mut self, link: u8) {
        if let Some(&link) = pick(&self.witness.links, link) {
            self.witness.forget(link);
            self.transport.close(link);
        }
    }

    pub fn poll(&mut self) {
        self.transport.poll(&mut self.witness, true);
        self.witness.down.drain(..).for_each(|link| self.transport.close(link));
        for (_, header, body) in self.witness.frames.drain(..) {
            let payload = header.kind == wire::DATA || (header.kind == wire::REPLY && !self.wrote);
            assert!(!payload || !body.contains(&SECRET), "forbidden memory was read");
            self.knows.hear(&header, &body);
        }
    }

    pub fn send(&mut self, frame: &Frame) {
        let Some(&link) = pick(&self.witness.links, frame.link) else { return };
        let (header, body) = self.knows.write(frame);
        // An atomic can compute any byte.
        let may_forge = header.kind == wire::ATOMIC || body.contains(&SECRET);
        self.wrote |=
            may_forge && (header.first == self.knows.keys[0] || header.kind == wire::DATA);
        self.transport.send(link, &header, &Body::of(&body));
    }
}
