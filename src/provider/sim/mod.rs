//! A simulated network for tests: seeded, in virtual time, and with no thread.
//!
//! Endpoints built on its hosts run the real engine. The seed decides each link's delay, capacity
//! and piece sizes, and time advances by a tick whenever an endpoint makes progress, so the same
//! seed and the same calls give the same run.
//!
//! ```
//! let network = tagwire::sim::Network::new(7);
//! network.set_routes(2);
//! let (a, b) = (network.host(), network.host());
//! // Give `a` and `b` to `Builder::simulated`, start some traffic, and then:
//! network.break_route(&a, &b, 0);
//! assert_eq!(network.links(&a, &b), []);
//! ```

mod crowd;
mod datagrams;
mod transport;
mod wire;
mod world;

use std::sync::Arc;

use parking_lot::Mutex;

pub use crowd::Crowd;
use world::{Life, World};
pub(crate) use {datagrams::SimCarrier, transport::Sim};

use crate::address::Address;

/// A handle to one simulated network.
#[derive(Clone)]
pub struct Network(Arc<Mutex<World>>);

/// A place on a [`Network`] for one endpoint.
#[derive(Clone)]
pub struct Host {
    network: Network,
    node: usize,
}

impl Network {
    /// A network with no hosts, and one route between any two that are added.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(World::new(seed))))
    }

    /// Adds a host.
    pub fn host(&self) -> Host {
        Host { network: self.clone(), node: self.0.lock().add_node() }
    }

    /// Sets how many independent routes join each pair of hosts. Call it before any traffic.
    pub fn set_routes(&self, routes: usize) {
        self.0.lock().routes = routes;
    }

    /// Makes the routes rails, which bulk data is striped over.
    pub fn stripe(&self) {
        self.0.lock().stripes = true;
    }

    /// Gives endpoints that are built later one more route, the last: the reliability layer, over
    /// datagrams of which `percent` are lost, as many repeated, and as many overtaken.
    pub fn add_datagrams(&self, percent: u8) {
        self.0.lock().fault_rate = Some(percent);
    }

    /// Skips ahead in virtual time.
    pub fn pass_time(&self, ticks: u64) {
        self.0.lock().now += ticks;
    }

    /// How many datagrams have been sent.
    pub fn datagrams_sent(&self) -> u64 {
        self.0.lock().datagrams_sent
    }

    /// The route of each link between `a` and `b` that is working or being dialed.
    pub fn links(&self, a: &Host, b: &Host) -> Vec<usize> {
        let world = self.0.lock();
        let working = world.wires.iter().filter(|(_, w)| w.joins(a.node, b.node) && !w.ended);
        working.map(|(_, wire)| wire.route).collect()
    }

    /// Breaks the links between `a` and `b`, but lets new ones be dialed. In each direction some
    /// of the newest frames are lost, and each side learns of the break in its own time. Returns
    /// how many frames were lost.
    pub fn break_links(&self, a: &Host, b: &Host) -> usize {
        self.0.lock().cut("the link broke", |wire| wire.joins(a.node, b.node))
    }

    /// Like [`Self::break_links`] for one route, on which dials then fail until it is restored.
    pub fn break_route(&self, a: &Host, b: &Host, route: usize) -> usize {
        let mut world = self.0.lock();
        world.broken.insert(world::path(a.node, b.node, route));
        world.cut("the route broke", |wire| wire.joins(a.node, b.node) && wire.route == route)
    }

    /// Lets dials succeed again on a broken route.
    pub fn restore_route(&self, a: &Host, b: &Host, route: usize) {
        self.0.lock().broken.remove(&world::path(a.node, b.node, route));
    }

    /// Virtual time, in ticks.
    pub fn now(&self) -> u64 {
        self.0.lock().now
    }

    /// A hash of the time, place and size of every delivery so far, to compare runs.
    pub fn fingerprint(&self) -> u64 {
        self.0.lock().fingerprint
    }
}

impl Host {
    pub(crate) fn has_datagrams(&self) -> bool {
        self.network.0.lock().fault_rate.is_some()
    }

    /// An address drawn from the seed, since the order of ids decides between crossing dials.
    pub(crate) fn new_address(&self) -> Address {
        let rng = &mut self.network.0.lock().rng;
        Address::new(rng.u64(..), rng.u128(..).to_le_bytes())
    }

    /// Ends the host as a crash would: its links break and dials to it are refused.
    pub fn kill(&self) {
        let mut world = self.network.0.lock();
        world.nodes[self.node].life = Life::Dead;
        world.cut("its process died", |wire| wire.touches(self.node));
    }

    /// Stops the host as a debugger would: it sends and receives nothing, but its links stay up.
    pub fn freeze(&self) {
        self.change(Life::Running, Life::Frozen);
    }

    /// Lets a frozen host continue.
    pub fn thaw(&self) {
        self.change(Life::Frozen, Life::Running);
    }

    fn change(&self, from: Life, to: Life) {
        let life = &mut self.network.0.lock().nodes[self.node].life;
        if *life == from {
            *life = to;
        }
    }
}
