//! Engines on real providers and with no threads, so that a seed decides who runs when.

use std::{
    mem::MaybeUninit,
    time::{Duration, Instant},
};

use super::{Budget, Engine};
use crate::{
    Address, Filter, Options, Settings, Tag,
    provider::{Opened, Request},
};

const TAG: Tag = Tag::bits(1);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Receiving,
    Forwarding,
    Closing,
    Gone,
}

/// Receives a byte from its parent, injects it to its children and closes, as in a short scatter.
struct Rank {
    engine: Engine,
    parent: Option<Address>,
    children: Vec<Address>,
    byte: Box<[u8; 1]>,
    stage: Stage,
}

impl Rank {
    fn open(providers: &str) -> (Self, Address) {
        let mut settings = Settings::default();
        settings.set("TAGWIRE_PROVIDERS", providers).unwrap();
        settings.set("TAGWIRE_IFACE", "127.0.0.1").unwrap();
        let Opened { address, providers, .. } =
            Request { settings, ..Request::default() }.open().unwrap();
        let budget = Budget { connections: 16, descriptors: 16 };
        let engine = Engine::new(address.id(), providers, 1 << 20, budget, 1);
        let (parent, children, byte) = Default::default();
        (Self { engine, parent, children, byte, stage: Stage::Starting }, address)
    }

    fn step(&mut self, thorough: bool) {
        let (engine, how) = (&mut self.engine, Options::default());
        match (self.stage, &self.parent) {
            (Stage::Starting, None) => (*self.byte, self.stage) = ([7], Stage::Forwarding),
            (Stage::Starting, Some(parent)) => {
                let filter = Filter::new(TAG).from(engine.insert(parent).unwrap());
                // SAFETY: the byte is boxed, and outlives the engine.
                unsafe { engine.recv(filter, (&mut self.byte[..]).into(), how) }.unwrap();
                self.stage = Stage::Receiving;
            }
            (Stage::Receiving, _) => {
                _ = if thorough { engine.progress_thoroughly(true) } else { engine.progress() };
                let mut entry = MaybeUninit::uninit();
                if engine.reports().queue.pop(&mut entry) {
                    // SAFETY: `pop` has written it.
                    engine.explain(unsafe { entry.assume_init_ref() }).unwrap();
                    self.stage = Stage::Forwarding;
                }
            }
            (Stage::Forwarding, _) => match self.children.pop() {
                Some(child) => {
                    let child = engine.insert(&child).unwrap();
                    engine.inject(child, 0, TAG, &*self.byte, how).unwrap();
                }
                None if thorough => _ = engine.progress_thoroughly(false),
                None => (_, self.stage) = (engine.begin_closing(), Stage::Closing),
            },
            (Stage::Closing, _) => {
                engine.progress_thoroughly(true);
                if engine.owes_nothing() {
                    engine.end_closing();
                    self.stage = Stage::Gone;
                }
            }
            (Stage::Gone, _) => {}
        }
    }
}

fn scatter(providers: &str, seed: u64) {
    let (mut ranks, addresses): (Vec<_>, Vec<_>) = (0..4).map(|_| Rank::open(providers)).unzip();
    for (parent, child) in [(0, 1), (0, 2), (2, 3)] {
        ranks[child].parent = Some(addresses[parent].clone());
        ranks[parent].children.push(addresses[child].clone());
    }
    let (mut rng, start) = (fastrand::Rng::with_seed(seed), Instant::now());
    let longest_turn = rng.u8(1..6);
    while ranks.iter().any(|rank| rank.stage != Stage::Gone) {
        assert!(start.elapsed() < Duration::from_secs(60), "{providers}, seed {seed}: it hangs");
        let rank = &mut ranks[rng.usize(..4)];
        (0..rng.u8(1..=longest_turn)).for_each(|_| rank.step(rng.bool()));
    }
    assert!(ranks.iter().all(|rank| *rank.byte == [7]), "{providers}, seed {seed}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_last_message_arrives_in_whatever_order_ranks_dial_send_and_close() {
    let seeds = std::env::var("SIM_SEEDS").map_or(40, |count| count.parse().unwrap());
    for providers in ["shm", "tcp", "udp", "shm,tcp,udp"] {
        (0..seeds).for_each(|seed| scatter(providers, seed));
    }
}
