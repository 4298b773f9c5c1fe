//! The endpoint's application, which checks its memory and that each operation ends once.

use arbitrary::Arbitrary;

use super::frames::{Len, TAGS};
use crate::{
    Access, Address, Buffer, Claim, Completion, Endpoint, Filter, Flags, Key, Kind, Level, Options,
    Peer, Received, RecvId, Region, Result, Settings, Tag, Target,
    atomic::{Op, Type},
    fuzz::{Guarded, SECRET, pick, pluck},
    sim::Host,
};

pub const REGION: usize = 12_000;
const MOST_OPERATIONS: usize = 48;
const PUBLIC: u8 = 0x11;
/// The context of the operations with the bystander, which never answers.
const BYSTANDER: u64 = u64::MAX;

#[derive(Arbitrary)]
pub enum Call {
    Recv { filter: u8, len: Len },
    RecvMany { len: Len, min_free: u8 },
    Claim { filter: u8 },
    RecvClaimed { claim: u8, len: Len },
    Discard { claim: u8 },
    Cancel { recv: u8 },
    Send { level: u8, fence: bool, len: Len },
    Put { fence: bool, len: Len },
    Get { fence: bool, len: Len },
    FetchAdd,
    Flush,
    CloseRegion { region: u8 },
    Reroute { route: bool },
    Tick,
    Abort,
    Remove,
    Insert,
    Close { seldom: u8 },
}

struct Operation {
    memory: Guarded,
    /// The kind of entry that ends it, while it is pending.
    end: Option<Kind>,
}

pub struct Owner {
    endpoint: Endpoint,
    peer: Peer,
    peer_address: Address,
    closed: bool,
    receives: Vec<RecvId>,
    claims: Vec<Claim>,
    /// The peer is not given the last one's key.
    regions: Vec<(Option<Region>, Guarded)>,
    /// By context.
    operations: Vec<Operation>,
    _bystanders: Guarded,
}

impl Owner {
    pub fn new(host: Host, peer: &Address, bystander: &Address) -> Self {
        let mut settings = Settings::default();
        settings.set("TAGWIRE_UNEXPECTED", "4M").unwrap();
        let endpoint = Endpoint::builder().settings(settings).simulated(host).build().unwrap();
        let both = Access::READ | Access::WRITE;
        let regions = [
            (both, Guarded::writable(REGION, PUBLIC)),
            (Access::READ, Guarded::fixed(REGION, PUBLIC)),
            (Access::WRITE | Access::CPU_ATOMICS, Guarded::writable(REGION, SECRET)),
            (both, Guarded::fixed(REGION, SECRET)),
        ];
        let regions = regions.map(|(access, memory)| {
            // SAFETY: the memory outlasts the region.
            (
                Some(unsafe { endpoint.register(memory.start(), REGION, access, None) }.unwrap()),
                memory,
            )
        });

        // The peer may name these operations, but must not reach them.
        let (other, memory) = (endpoint.insert(bystander).unwrap(), Guarded::fixed(9000, SECRET));
        let (buffer, options) = (memory.buffer(), Options::new(BYSTANDER));
        // SAFETY: the memory outlasts the endpoint, and none of them ever touches it.
        unsafe {
            endpoint.get(Target { peer: other, key: Key(1), offset: 0 }, buffer, options).unwrap();
            endpoint.send(other, 0, Tag::bits(0), buffer, options.level(Level::Match)).unwrap();
            endpoint.recv(Filter::new(Tag::bits(0)).from(other), buffer, options).unwrap();
        }
        Self {
            peer: endpoint.insert(peer).unwrap(),
            peer_address: peer.clone(),
            endpoint,
            closed: false,
            receives: Vec::new(),
            claims: Vec::new(),
            regions: regions.into(),
            operations: Vec::new(),
            _bystanders: memory,
        }
    }

    pub fn address(&self) -> &Address {
        self.endpoint.address()
    }

    pub fn given_keys(&self) -> Vec<u64> {
        self.regions[..3].iter().flat_map(|(region, _)| region).map(|it| it.key().0).collect()
    }

    pub fn poll(&mut self) {
        let operations = &mut self.operations;
        self.endpoint.poll(|entry: Completion| {
            if entry.kind == Kind::RemoteWrite {
                return assert!(entry.offset + entry.len <= REGION);
            }
            assert_ne!(entry.context, BYSTANDER, "another peer's operation was ended");
            let operation = &mut operations[entry.context as usize];
            let end = operation.end.expect("an operation ended twice");
            assert!(entry.offset + entry.len <= operation.memory.buffer().len(), "{entry:?}");
            if (end, entry.kind) != (Kind::Release, Kind::Recv) {
                assert_eq!(entry.kind, end);
                operation.end = None;
                operation.memory.withdraw();
            }
        });
    }

    fn filter(&self, choice: u8) -> Filter {
        let tag = TAGS[usize::from(choice % 4)];
        Filter { source: (choice & 4 != 0).then_some(self.peer), ..Filter::new(tag) }
    }

    /// `start` is given memory that stays valid until the endpoint has closed.
    fn post<R>(
        &mut self,
        end: Kind,
        len: u64,
        start: impl FnOnce(&Endpoint, Buffer, Options) -> Result<R>,
    ) -> Option<R> {
        (self.operations.len() < MOST_OPERATIONS).then_some(())?;
        let memory = match end {
            Kind::Send | Kind::Write => Guarded::fixed(len as usize, PUBLIC),
            _ => Guarded::writable(len as usize, SECRET),
        };
        let options = Options::new(self.operations.len() as u64);
        let posted = start(&self.endpoint, memory.buffer(), options).ok()?;
        self.operations.push(Operation { memory, end: Some(end) });
        Some(posted)
    }

    pub fn call(&mut self, call: Call) {
        let (peer, target) = (self.peer, Target { peer: self.peer, key: Key(1), offset: 0 });
        let fenced = |fence| if fence { Flags::FENCE } else { Flags::empty() };
        // SAFETY: see `post`.
        unsafe {
            match call {
                Call::Recv { filter, len } => {
                    let filter = self.filter(filter);
                    let posted = self.post(Kind::Recv, len.bytes(), |e, b, o| e.recv(filter, b, o));
                    if let Some(Received::Pending(id)) = posted {
                        self.receives.push(id);
                    }
                }
                Call::RecvMany { len, min_free } => {
                    let id = self.post(Kind::Release, len.bytes(), |e, b, o| {
                        e.recv_many(None, 0, b, min_free.into(), o)
                    });
                    self.receives.extend(id);
                }
                Call::Claim { filter } => {
                    self.claims.extend(self.endpoint.claim(self.filter(filter)).ok().flatten());
                }
                Call::RecvClaimed { claim, len } => {
                    if let Some(claim) = pluck(&mut self.claims, claim) {
                        self.post(Kind::Recv, len.bytes(), |e, b, o| e.recv_claimed(claim, b, o));
                    }
                }
                Call::Discard { claim } => {
                    pluck(&mut self.claims, claim).map(|claim| self.endpoint.discard(claim));
                }
                Call::Cancel { recv } => {
                    pick(&self.receives, recv).inspect(|&&id| self.endpoint.cancel(id));
                }
                Call::Send { level, fence, len } => {
                    let levels = [Level::Inject, Level::Transmit, Level::Delivery, Level::Match];
                    let level = levels[usize::from(level % 4)];
                    self.post(Kind::Send, len.bytes(), |e, b, o| {
                        e.send(peer, 0, Tag::bits(0), b, o.level(level).flags(fenced(fence)))
                    });
                }
                Call::Put { fence, len } => {
                    self.post(Kind::Write, len.bytes(), |e, b, o| {
                        e.put(target, b, o.flags(fenced(fence)))
                    });
                }
                Call::Get { fence, len } => {
                    self.post(Kind::Read, len.bytes(), |e, b, o| {
                        e.get(target, b, o.flags(fenced(fence)))
                    });
                }
                Call::FetchAdd => {
                    self.post(Kind::Read, 8, |e, b, o| {
                        e.atomic(target, Op::Sum, Type::U64, &[1; 8], &[], b, o)
                    });
                }
                Call::Flush => _ = self.post(Kind::Flush, 0, |e, _, o| e.flush(Some(peer), o)),
                Call::CloseRegion { region } => {
                    let (region, memory) = &mut self.regions[usize::from(region % 3)];
                    *region = None;
                    memory.withdraw();
                }
                Call::Reroute { route } => _ = self.endpoint.reroute(peer, route.into()),
                Call::Tick => self.endpoint.tick(),
                Call::Abort => _ = self.endpoint.abort(peer),
                Call::Remove => _ = self.endpoint.remove(peer),
                Call::Insert => _ = self.endpoint.insert(&self.peer_address),
                Call::Close { seldom: 0..8 } => self.close(),
                Call::Close { .. } => {}
            }
        }
    }

    fn close(&mut self) {
        self.endpoint.close();
        self.closed = true;
        self.regions.iter_mut().for_each(|(_, memory)| memory.withdraw());
        self.operations.iter_mut().for_each(|operation| operation.memory.withdraw());
    }

    /// Whatever the peer has said, the application can get its memory back.
    pub fn finish(mut self) {
        if !self.closed {
            self.endpoint.abort(self.endpoint.insert(&self.peer_address).unwrap()).unwrap();
            self.receives.iter().for_each(|&id| self.endpoint.cancel(id));
            self.poll();
            let pending = self.operations.iter().find_map(|operation| operation.end);
            assert_eq!(pending, None, "an operation outlived its peer's abort");
            self.close();
        }
    }
}
