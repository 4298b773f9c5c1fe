//! The provider that an endpoint on a simulated host uses. It panics if the engine breaks the
//! provider contract.

use std::time::Duration;

use super::{
    Host,
    wire::{ACCEPTOR, DIALER, Event, weight},
    world::{Life, World},
};
use crate::{
    address::Address,
    buffer::Buffer,
    frame::Header,
    provider::contract::{Body, Costs, LinkIndex, Sink, Slot, Transport},
};

pub(crate) struct Sim {
    host: Host,
    /// A closing endpoint cannot wait for a peer that its own thread polls, so links take all.
    closing: bool,
}

fn link_index(wire: usize, side: usize) -> LinkIndex {
    (wire * 2 + side) as LinkIndex
}

impl Sim {
    pub fn new(host: Host, address: Address, job_key: Option<Vec<u8>>) -> Self {
        let mut world = host.network.0.lock();
        let node = &mut world.nodes[host.node];
        assert!(node.address.is_none(), "a simulated host takes one endpoint");
        (node.address, node.job_key) = (Some(address), job_key);
        drop(world);
        Self { host, closing: false }
    }

    /// The wire and the side of it that `link` names.
    fn locate(&self, world: &World, link: LinkIndex) -> (usize, usize) {
        let (wire, side) = (link as usize / 2, link as usize % 2);
        let end = world.wires.get(wire).map(|wire| &wire.ends[side]);
        let held = end.is_some_and(|end| end.node == self.host.node && !end.closed);
        assert!(held, "link {link} was used after it was closed");
        (wire, side)
    }

    /// The wires and sides that end here.
    fn ends(&self, world: &World) -> Vec<(usize, usize)> {
        let all = world.wires.iter().flat_map(|(wire, _)| [(wire, DIALER), (wire, ACCEPTOR)]);
        all.filter(|&(wire, side)| {
            let end = &world.wires[wire].ends[side];
            end.node == self.host.node && !end.closed
        })
        .collect()
    }
}

impl Transport for Sim {
    fn routes(&self, _to: &Address) -> usize {
        self.host.network.0.lock().routes
    }

    fn rails(&self, _to: &Address) -> u8 {
        let world = self.host.network.0.lock();
        if world.stripes { world.routes as u8 } else { 0 }
    }

    fn rail(&self, link: LinkIndex) -> Option<u8> {
        let world = self.host.network.0.lock();
        world.stripes.then_some(world.wires[self.locate(&world, link).0].route as u8)
    }

    fn longest(&self) -> usize {
        self.host.network.0.lock().frame
    }

    fn dial(&mut self, to: &Address, route: usize, slot: Slot) -> LinkIndex {
        link_index(self.host.network.0.lock().dial(self.host.node, to, route, slot), DIALER)
    }

    fn close(&mut self, link: LinkIndex) {
        let mut world = self.host.network.0.lock();
        let (wire, side) = self.locate(&world, link);
        world.close(wire, side);
    }

    fn costs(&self, link: LinkIndex) -> Costs {
        let world = self.host.network.0.lock();
        world.wires[self.locate(&world, link).0].costs
    }

    fn piece(&mut self, link: LinkIndex, _transfer: &Buffer, _left: usize) -> usize {
        let mut world = self.host.network.0.lock();
        let longest = world.wires[self.locate(&world, link).0].longest_piece;
        let longest = if world.rng.u8(..8) == 0 { 16 } else { longest };
        world.rng.usize(1..=longest)
    }

    fn send(&mut self, link: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        let world = &mut *self.host.network.0.lock();
        let (wire, side) = self.locate(world, link);
        let wire = &mut world.wires[wire];
        assert!(body.len() <= wire.costs.frame * 2, "a body of {} bytes is too long", body.len());
        let running = world.nodes[self.host.node].life == Life::Running;
        if !running || !wire.ends[side].up || !(self.closing || wire.has_room(1 - side, body.len()))
        {
            return false;
        }
        let mut bytes = Vec::new();
        body.append_to(&mut bytes);
        let frame = Event::Frame { header: *header, body: bytes, landed: None };
        wire.post(&mut world.rng, world.now, 1 - side, frame);
        true
    }

    fn poll(&mut self, sink: &mut impl Sink, _thorough: bool) -> bool {
        let world = &mut *self.host.network.0.lock();
        world.now += 1;
        if world.nodes[self.host.node].life != Life::Running {
            return false;
        }
        let mut ends = self.ends(world);
        world.rng.shuffle(&mut ends);
        let mut happened = false;
        for (wire, side) in ends {
            for _ in 0..world.rng.u8(1..=16) {
                let step = deliver(world, wire, side, sink);
                happened |= step != Step::Nothing;
                if step != Step::More {
                    break;
                }
            }
        }
        happened
    }

    fn unfinished(&self) -> bool {
        false
    }

    fn drained(&mut self) -> bool {
        self.closing = true;
        let world = self.host.network.0.lock();
        self.ends(&world).into_iter().all(|(wire, side)| {
            world.wires[wire].ends[1 - side].inbox.iter().all(|(due, _)| *due <= world.now)
        })
    }

    fn doze(&mut self) -> Option<Duration> {
        // Virtual time stands still during a sleep, and there is no descriptor to end one.
        Some(Duration::ZERO)
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        let mut world = self.host.network.0.lock();
        world.nodes[self.host.node].life = Life::Dead;
        for (wire, side) in self.ends(&world) {
            world.close(wire, side);
        }
    }
}

#[derive(PartialEq, Eq)]
enum Step {
    Nothing,
    /// Something was delivered, and the link has had its turn.
    Enough,
    More,
}

/// Hands `sink` the next event at one end of a wire, if it is due.
fn deliver(world: &mut World, index: usize, side: usize, sink: &mut impl Sink) -> Step {
    let link = link_index(index, side);
    let wire = &mut world.wires[index];
    let remote = world.nodes[wire.ends[1 - side].node].address.as_ref();
    let end = &mut wire.ends[side];
    if end.inbox.front().is_none_or(|(due, _)| *due > world.now) {
        return Step::Nothing;
    }
    let Some((due, event)) = end.inbox.pop_front() else { return Step::Nothing };
    match (event, end.slot) {
        (Event::Knock | Event::Welcome, dialed) => {
            end.slot = Some(sink.up(link, dialed, remote.expect("a link joins two endpoints")));
            end.up = true;
            if side == ACCEPTOR {
                wire.post(&mut world.rng, world.now, DIALER, Event::Welcome);
            }
        }
        (Event::Down(why), Some(slot)) => {
            end.up = false;
            sink.down(link, slot, why);
        }
        // The dial was lost on its way, so the engine never heard of this link.
        (Event::Down(_), None) => {
            world.close(index, side);
            return Step::Enough;
        }
        (Event::Frame { header, body, landed }, slot) => {
            let slot = slot.expect("a link is up before its first frame");
            let in_place = landed.is_some() || !body.is_empty() && world.rng.bool();
            let place = in_place.then(|| sink.landing(link, slot, &header, body.len())).flatten();
            match (place, landed) {
                (None, None) => sink.frame(link, slot, &header, &body),
                (None, Some(_)) => sink.landed(link, slot, &header, body.len()),
                (Some(place), done) => {
                    let done = done.unwrap_or(0);
                    let stop = world.rng.usize(done..=body.len() * 2).min(body.len());
                    // SAFETY: the sink has just named a place for the whole body.
                    unsafe { place.add(done).copy_from(body[done..].as_ptr(), stop - done) };
                    if stop < body.len() {
                        let landed = Some(stop);
                        end.inbox.push_front((due, Event::Frame { header, body, landed }));
                        return Step::Enough;
                    }
                    sink.landed(link, slot, &header, body.len());
                }
            }
            end.queued -= weight(body.len());
            world.record(link, body.len());
            if sink.sated() && world.rng.bool() {
                return Step::Enough;
            }
        }
    }
    Step::More
}
