//! The ways to join endpoints, and the set of endpoints that one test drives.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    env,
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
    sync::LazyLock,
    thread,
};

use tagwire::{Builder, Settings, sim::Network};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    /// Every node is the same endpoint.
    Own,
    Shm,
    Tcp,
    Udp,
    /// Both tcp and udp.
    Switched,
    /// The first node has only tcp, and the others have shm too.
    Mixed,
    Sim,
    /// `ofi`, over three of libfabric's providers.
    OfiTcp,
    OfiSockets,
    OfiShm,
    /// These need the devices of tests/rdma/vm.
    Verbs,
    Rdmacm,
    VerbsRails,
    VerbsUd,
    /// `ofi`, over whatever `TAGWIRE_OFI` and `TAGWIRE_IFACE` name.
    OfiNamed,
}

impl Fabric {
    pub fn nodes<const N: usize>(self) -> [Node; N] {
        self.nodes_with(|builder| builder)
    }

    pub fn nodes_with<const N: usize>(self, configure: impl Fn(Builder) -> Builder) -> [Node; N] {
        let world = self.world();
        std::array::from_fn(|_| world.node_with(&[], &configure))
    }

    /// A world with no nodes yet. Its seed follows from the test's name.
    pub fn world(self) -> Rc<World> {
        let mut hasher = DefaultHasher::new();
        (thread::current().name(), seeds()).hash(&mut hasher);
        self.seeded(hasher.finish())
    }

    pub fn seeded(self, seed: u64) -> Rc<World> {
        Rc::new(World {
            fabric: self,
            network: Network::new(seed),
            members: RefCell::default(),
            kept: RefCell::default(),
            // Clear of region keys, which remote writes report as their context.
            contexts: Cell::new(0xC0DE << 48),
            traffic_expected: Cell::new(true),
        })
    }

    /// The providers that may carry the traffic of the node with this index.
    pub fn providers(self, index: usize) -> &'static str {
        match (self, index) {
            (Self::Own, _) => "self",
            (Self::Shm, _) => "shm",
            (Self::Tcp, _) | (Self::Mixed, 0) => "tcp",
            (Self::Udp, _) => "udp",
            (Self::Switched, _) => "tcp,udp",
            (Self::Mixed, _) => "shm,tcp",
            (Self::Sim, _) => "sim",
            (Self::Verbs | Self::Rdmacm | Self::VerbsRails, _) => "verbs",
            (Self::VerbsUd, _) => "verbs-ud",
            (Self::OfiTcp | Self::OfiSockets | Self::OfiShm | Self::OfiNamed, _) => "ofi",
        }
    }

    /// What its endpoints need beyond their providers.
    fn settings(self) -> &'static [(&'static str, &'static str)] {
        static NAMED: LazyLock<[(&str, &str); 2]> = LazyLock::new(|| {
            ["TAGWIRE_OFI", "TAGWIRE_IFACE"]
                .map(|name| (name, &*env::var(name).expect(name).leak()))
        });
        match self {
            Self::OfiTcp => &[("TAGWIRE_OFI", "tcp")],
            Self::OfiSockets => &[("TAGWIRE_OFI", "sockets")],
            Self::OfiShm => &[("TAGWIRE_OFI", "shm")],
            Self::OfiNamed => &*NAMED,
            Self::Verbs | Self::VerbsUd => &[("TAGWIRE_IFACE", "rail0")],
            Self::Rdmacm => &[("TAGWIRE_IFACE", "rail1"), ("TAGWIRE_VERBS_CONNECT", "rdmacm")],
            Self::VerbsRails => &[("TAGWIRE_IFACE", "rail*")],
            _ => &[],
        }
    }

    pub fn is_ofi(self) -> bool {
        self.providers(0) == "ofi"
    }

    /// Whether long transfers move by RDMA reads and writes.
    pub fn has_rdma(self) -> bool {
        self.providers(0) == "verbs"
    }
}

/// An endpoint and the entries that were read from it.
pub struct Member {
    pub endpoint: Endpoint,
    pub host: tagwire::sim::Host,
    pub(super) paused: Cell<bool>,
    pub(super) entries: RefCell<BTreeMap<u64, VecDeque<Completion>>>,
    /// Contexts whose operation has ended.
    pub(super) ended: RefCell<BTreeSet<u64>>,
}

impl Member {
    /// Drives this endpoint once, and keeps its entries.
    pub fn step(&self) {
        self.endpoint.poll(|entry| self.keep_entry(entry));
    }

    pub fn keep_entry(&self, entry: Completion) {
        assert!(!self.ended.borrow().contains(&entry.context), "a second entry: {entry:?}");
        self.entries.borrow_mut().entry(entry.context).or_default().push_back(entry);
    }
}

/// When dropped, checks that the fabric's own providers carried the traffic.
pub struct World {
    pub fabric: Fabric,
    pub network: Network,
    members: RefCell<Vec<Rc<Member>>>,
    kept: RefCell<Vec<Rc<dyn Any>>>,
    contexts: Cell<u64>,
    traffic_expected: Cell<bool>,
}

impl World {
    pub fn node(self: &Rc<Self>) -> Node {
        self.node_with(&[], |builder| builder)
    }

    pub fn node_with(
        self: &Rc<Self>,
        extra: &[(&str, &str)],
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Node {
        let index = self.members.borrow().len();
        if self.fabric == Fabric::Own && index > 0 {
            return Node { world: self.clone(), member: self.members.borrow()[0].clone() };
        }
        let host = self.network.host();
        let builder = match self.fabric {
            Fabric::Sim => builder("self", extra).simulated(host.clone()),
            fabric => builder(fabric.providers(index), &[fabric.settings(), extra].concat()),
        };
        let endpoint = configure(builder).build().unwrap();
        let (paused, entries, ended) = Default::default();
        let member = Rc::new(Member { endpoint, host, paused, entries, ended });
        self.members.borrow_mut().push(member.clone());
        Node { world: self.clone(), member }
    }

    /// Drives every endpoint that is not paused, once.
    pub fn step(&self) {
        self.members.borrow().iter().filter(|member| !member.paused.get()).for_each(|m| m.step());
    }

    /// Drives the endpoints until `attempt` yields.
    #[track_caller]
    pub fn until<T>(&self, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
        eventually(what, || {
            attempt().or_else(|| {
                self.step();
                None
            })
        })
    }

    /// Drives the endpoints for long enough that something which should not happen would have.
    pub fn linger(&self) {
        (0..500).for_each(|_| self.step());
    }

    /// Holds `value` until the endpoints have closed, even if the test fails first.
    pub fn keep<T: 'static>(&self, value: T) -> Rc<T> {
        let value = Rc::new(value);
        self.kept.borrow_mut().push(value.clone());
        value
    }

    pub fn context(&self) -> u64 {
        self.contexts.replace(self.contexts.get() + 1)
    }

    /// For tests in which rightly nothing is sent.
    pub fn expect_no_traffic(&self) {
        self.traffic_expected.set(false);
    }

    fn check_providers(&self) {
        let mut used = false;
        for (index, member) in self.members.borrow().iter().enumerate() {
            for traffic in member.endpoint.stats().iter().filter(|traffic| traffic.messages > 0) {
                let intended = self.fabric.providers(index).contains(traffic.provider);
                assert!(intended || traffic.provider == "self", "{} was used", traffic.provider);
                used |= intended;
            }
        }
        assert!(used || !self.traffic_expected.get(), "{:?} carried nothing", self.fabric);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.check_providers();
        }
        self.members.borrow().iter().for_each(|member| member.endpoint.close());
    }
}

/// A builder that stays on loopback and takes only `TAGWIRE_LOG` from the environment.
pub fn builder(providers: &str, extra: &[(&str, &str)]) -> Builder {
    let mut settings = Settings::default();
    settings.set("TAGWIRE_LOG", &env::var("TAGWIRE_LOG").unwrap_or_default()).unwrap();
    for (name, value) in
        [("TAGWIRE_PROVIDERS", providers), ("TAGWIRE_IFACE", "lo")].iter().chain(extra)
    {
        settings.set(name, value).unwrap();
    }
    Endpoint::builder().settings(settings)
}

impl Fabric {
    /// A builder for an endpoint outside any world.
    pub fn builder(self) -> Builder {
        builder(self.providers(1), self.settings())
    }
}
