//! Simulated datagrams, for the real reliability layer to run on.

use std::os::fd::BorrowedFd;

use super::{
    Host,
    world::{Datagram, Life},
};
use crate::{
    address::Address,
    provider::{
        contract::LinkIndex,
        reliable::{self, Carrier, Micros, Testimony},
    },
};

const TICK: Micros = 20;
const DELAY: u64 = 10;

/// A host's side of the network: both the carrier, and all else that the layer needs.
pub(crate) struct SimCarrier(pub Host);

impl Carrier for SimCarrier {
    type Place = usize;
    const NAME: &'static str = "sim";

    fn reaches(&self, _to: &Address) -> bool {
        true
    }

    fn places(&mut self, to: &Address) -> Vec<usize> {
        let world = self.0.network.0.lock();
        world.nodes.iter().rposition(|node| node.address.as_ref() == Some(to)).into_iter().collect()
    }

    fn longest(&mut self, _place: usize) -> usize {
        self.0.network.0.lock().rng.usize(1000..9000)
    }

    fn capacity(&self) -> usize {
        256 << 10
    }

    fn send(&mut self, to: usize, head: &[u8], rest: &[u8]) -> bool {
        let world = &mut *self.0.network.0.lock();
        if world.rng.u8(..50) == 0 {
            return false;
        }
        let rate = world.fault_rate.expect("there are datagrams");
        let [lost, repeated] = [(); 2].map(|()| world.rng.u8(..100) < rate);
        let running = world.nodes[self.0.node].life == Life::Running;
        world.datagrams_sent += 1;
        for _ in 0..u8::from(running && !lost) + u8::from(running && repeated) {
            let late = if world.rng.u8(..100) < rate { world.rng.u64(..20 * DELAY) } else { 0 };
            let (due, bytes) = (world.now + DELAY + late, [head, rest].concat());
            world.nodes[to].mail.push(Datagram { due, from: self.0.node, bytes });
        }
        true
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn receive(&mut self, _thorough: bool, mut each: impl FnMut(usize, &[u8])) -> bool {
        let world = &mut *self.0.network.0.lock();
        let (now, node) = (world.now, &mut world.nodes[self.0.node]);
        let running = node.life == Life::Running;
        let due = node.mail.extract_if(.., |datagram| running && datagram.due <= now);
        due.map(|datagram| each(datagram.from, &datagram.bytes)).count() > 0
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }
}

impl reliable::Host for SimCarrier {
    fn now(&self) -> Micros {
        self.0.network.now() * TICK
    }

    fn inquire(&mut self, _link: LinkIndex, peer: &Address) -> Testimony {
        let world = self.0.network.0.lock();
        let lives =
            world.nodes.iter().any(|it| it.life != Life::Dead && it.address.as_ref() == Some(peer));
        if lives { Testimony::Patience } else { Testimony::Gone("its process died".into()) }
    }

    fn dismiss(&mut self, _link: LinkIndex) {}

    fn watch(&mut self, _carrier: &impl Carrier, _watched: bool) {}

    fn is_stirred(&mut self) -> bool {
        !self.0.network.0.lock().nodes[self.0.node].mail.is_empty()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
