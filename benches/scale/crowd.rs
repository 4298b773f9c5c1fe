//! One real endpoint and 32,768 simulated peers: memory for each, and the cost of a message.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::atomic::{AtomicIsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use tagwire::{Address, Buffer, Endpoint, Filter, Options, Peer, sim::Crowd};

use crate::{TAG, endpoint};

const PEERS: usize = 32_768;
const BUDGET: usize = 16;
/// Messages on their way at once.
const BURST: usize = 16;

/// Counts the bytes in use, apart from the crowd's.
struct Counting;

static IN_USE: AtomicIsize = AtomicIsize::new(0);
thread_local!(static UNCOUNTED: Cell<bool> = const { Cell::new(false) });

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        IN_USE.fetch_add(if UNCOUNTED.get() { 0 } else { layout.size() as isize }, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        IN_USE.fetch_sub(if UNCOUNTED.get() { 0 } else { layout.size() as isize }, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    UNCOUNTED.set(true);
    let result = work();
    UNCOUNTED.set(false);
    result
}

struct Bench {
    endpoint: Endpoint,
    crowd: Crowd,
    most_connections: usize,
}

impl Bench {
    fn new() -> Self {
        let budget = BUDGET.to_string();
        let settings = [("TAGWIRE_IFACE", "127.0.0.1"), ("TAGWIRE_CONNECTIONS", &budget)];
        let crowd = uncounted(Crowd::new).unwrap();
        Self { endpoint: endpoint(&settings), crowd, most_connections: 0 }
    }

    /// Sends to each peer and gets its echo. Returns the time spent in the endpoint's calls.
    fn exchange(&mut self, peers: &[Peer]) -> Duration {
        let mut start = Instant::now();
        for &peer in peers {
            // SAFETY: an empty buffer is always valid.
            unsafe {
                self.endpoint.recv(Filter::new(TAG).from(peer), Buffer::EMPTY, Options::default())
            }
            .unwrap();
            self.endpoint.inject(peer, 0, TAG, &[], Options::default()).unwrap();
        }
        let (mut spent, mut left) = (start.elapsed(), peers.len());
        while left > 0 {
            uncounted(|| self.crowd.poll());
            start = Instant::now();
            left -= self.endpoint.poll(|entry| assert_eq!(entry.error, None));
            spent += start.elapsed();
        }
        self.most_connections = self.most_connections.max(self.endpoint.connections());
        spent
    }

    fn contact(&mut self, member: &Address) -> Peer {
        uncounted(|| self.crowd.introduce(member));
        let peer = self.endpoint.insert(member).unwrap();
        self.exchange(&[peer]);
        peer
    }

    /// The bytes in use once traffic has died down.
    fn bytes_at_rest(&mut self) -> isize {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(1200) {
            uncounted(|| self.crowd.poll());
            self.endpoint.progress();
        }
        IN_USE.load(Relaxed)
    }

    /// Nanoseconds for a message out and one in, going round the peers in random order.
    fn cost(&mut self, peers: &[Peer]) -> f64 {
        let mut order: Vec<_> = peers.iter().copied().cycle().take(PEERS).collect();
        order.chunks_mut(peers.len()).for_each(fastrand::shuffle);
        let spent: Duration = order.chunks(BURST).map(|burst| self.exchange(burst)).sum();
        spent.as_nanos() as f64 / PEERS as f64
    }
}

pub fn run() {
    let (mut few, mut many) = (Bench::new(), Bench::new());
    let members: Vec<_> = (0..32).map(|_| few.crowd.new_member().unwrap()).collect();
    let handful: Vec<_> = members.iter().map(|member| few.contact(member)).collect();

    let members: Vec<_> = (0..PEERS).map(|_| many.crowd.new_member().unwrap()).collect();
    let mut peers = Vec::with_capacity(PEERS);
    let empty = few.bytes_at_rest();
    members.iter().for_each(|member| _ = many.endpoint.insert(member).unwrap());
    let known = IN_USE.load(Relaxed);
    // The first contact brings buffers that all peers share.
    peers.push(many.contact(&members[0]));
    let first = many.bytes_at_rest();
    peers.extend(members[1..].iter().map(|member| many.contact(member)));
    let contacted = many.bytes_at_rest();
    println!("bytes for each known peer:         {:.1}", (known - empty) as f64 / PEERS as f64);
    println!("more for each one contacted:       {:.1}", (contacted - first) as f64 / PEERS as f64);
    println!("shared by them, in KiB:            {}", (first - known) >> 10);

    let mut costs: Vec<_> = (0..7).map(|_| (few.cost(&handful), many.cost(&peers))).collect();
    costs.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    let (with_few, with_many) = costs[costs.len() / 2];
    println!("ns for an echo, with 32 peers:     {with_few:.0}");
    println!("with {PEERS}:                        {with_many:.0} ({:.2}x)", with_many / with_few);

    // The crowd takes no connections, so real endpoints compete for those.
    let eager = [("TAGWIRE_IFACE", "127.0.0.1"), ("TAGWIRE_PROVIDERS", "tcp,udp")];
    let others: Vec<_> = (0..3 * BUDGET).map(|_| endpoint(&eager)).collect();
    for (n, other) in others.iter().enumerate() {
        let (from, to) = if n % 2 == 0 { (other, &many.endpoint) } else { (&many.endpoint, other) };
        from.inject(from.insert(to.address()).unwrap(), 1, TAG, &[], Options::default()).unwrap();
        while to
            .peek(Filter::new(TAG).group(1).from(to.insert(from.address()).unwrap()))
            .unwrap()
            .is_none()
        {
            _ = (from.progress(), to.progress());
            many.most_connections = many.most_connections.max(many.endpoint.connections());
        }
    }
    println!("most connections, of a budget of {BUDGET}: {}", many.most_connections);
    // Its departure spares the endpoints from waiting for it.
    drop((few.crowd, many.crowd));
}
