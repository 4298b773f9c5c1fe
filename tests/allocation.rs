//! In steady state, no message, one-sided operation or collective call allocates.
//!
//! The allocator counts for the whole process, progress threads included, so this binary has one
//! test and nothing runs beside it.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::{
        Barrier, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use tagwire::{
    Access, Buffer, Endpoint, Filter, Level, Options, Peer, Reduction, Settings, Tag, Target,
    atomic::{Op, Type},
};

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes to the system's allocator. The default `realloc` calls `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const LONGEST: usize = 2 << 20;
/// Operations in flight at once, which takes matching past its shortcuts for short queues.
const DEPTH: u64 = 8;

struct Pair {
    a: Endpoint,
    b: Endpoint,
    a_to_b: Peer,
    b_to_a: Peer,
    /// Leaked, so that they outlive any operation. Their bytes are never looked at.
    from: *mut u8,
    to: *mut u8,
}

fn settings(provider: &str) -> Settings {
    let mut settings = Settings::default();
    settings.set("TAGWIRE_PROVIDERS", provider).unwrap();
    settings.set("TAGWIRE_IFACE", "lo").unwrap();
    settings
}

impl Pair {
    fn new(provider: &str) -> Self {
        let open = || Endpoint::builder().settings(settings(provider)).build().unwrap();
        let a = open();
        let b = if provider == "self" { a.clone() } else { open() };
        let (a_to_b, b_to_a) = (a.insert(b.address()).unwrap(), b.insert(a.address()).unwrap());
        let [from, to] = [0; 2].map(|_| vec![0u64; LONGEST / 8].leak().as_mut_ptr().cast());
        Self { a, b, a_to_b, b_to_a, from, to }
    }

    /// Drives both endpoints until they have given `entries` entries.
    fn finish(&self, mut entries: u64) {
        until(|| {
            for endpoint in [&self.a, &self.b] {
                entries -= endpoint.poll(|entry| assert_eq!(entry.error, None)) as u64;
            }
            entries == 0
        });
    }

    /// Tags differ from round to round, so that tables keyed by them have to reuse their room.
    fn messages(&self, round: u64, len: usize, level: Level, unexpected: bool, wildcard: bool) {
        let depth = if len == LONGEST { 1 } else { DEPTH };
        let tags = (0..depth).map(|n| Tag::bits(round * DEPTH + n));
        let receive = |tag| {
            let exact = Filter::new(tag).from(self.b_to_a);
            let filter = if wildcard { Filter::new(tag).ignore(u64::MAX) } else { exact };
            // SAFETY: the buffer is leaked.
            unsafe { self.b.recv(filter, Buffer::new(self.to, len), Options::default()) }.unwrap();
        };
        if !unexpected {
            tags.clone().rev().for_each(receive);
        }
        for tag in tags.clone() {
            let (from, options) = (Buffer::new(self.from, len), Options::default().level(level));
            // SAFETY: the buffer is leaked.
            unsafe { self.a.send(self.a_to_b, 0, tag, from, options) }.unwrap();
        }
        if unexpected {
            let last = Filter::new(tags.clone().next_back().unwrap());
            until(|| {
                self.a.progress();
                self.b.progress();
                self.b.peek(last).unwrap().is_some()
            });
            tags.rev().for_each(receive);
        }
        self.finish(2 * depth);
    }

    fn injects(&self) {
        for _ in 0..DEPTH {
            self.a.inject(self.a_to_b, 0, Tag::mpi(1), &[0; 64], Options::default()).unwrap();
            let (filter, to) = (Filter::new(Tag::mpi(1)), Buffer::new(self.to, 64));
            // SAFETY: the buffer is leaked.
            unsafe { self.b.recv(filter, to, Options::default()) }.unwrap();
        }
        self.finish(DEPTH);
    }

    fn one_sided(&self, target: Target, len: usize) {
        let (options, operands) = (Options::default(), &[1; 1024][..len.min(1024)]);
        let fetched = Buffer::new(self.to, operands.len());
        // SAFETY: the buffers are leaked.
        unsafe {
            self.a.put(target, Buffer::new(self.from, len), options).unwrap();
            self.a.get(target, Buffer::new(self.to, len), options).unwrap();
            self.a.atomic(target, Op::Sum, Type::U64, operands, &[], fetched, options).unwrap();
            self.a
                .atomic(target, Op::Sum, Type::U8, operands, &[], Buffer::EMPTY, options)
                .unwrap();
        }
        self.a.flush(Some(target.peer), options).unwrap();
        self.finish(5);
    }
}

fn until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(20), "timed out");
    }
}

/// Whether a run of rounds comes that allocates nothing. Queues grow to their high-water marks at
/// moments that depend on timing, but an allocation per message, or per many, shows in every run.
fn settles(len: usize, mut round: impl FnMut(u64)) -> bool {
    let rounds = if len == LONGEST { 10 } else { 200 };
    (0..8).any(|run| {
        let before = ALLOCATIONS.load(Relaxed);
        (run * rounds..(run + 1) * rounds).for_each(&mut round);
        ALLOCATIONS.load(Relaxed) == before
    })
}

/// Rank 0 counts, and tells rank 1 whether to go on.
fn collectives_settle(provider: &str) -> bool {
    let (cards, all_in) = (Mutex::new(vec![Vec::new(); 2]), Barrier::new(2));
    let join = |rank: usize| {
        let exchange = |card: &[u8]| {
            cards.lock().unwrap()[rank] = card.to_vec();
            all_in.wait();
            Ok(cards.lock().unwrap().clone())
        };
        tagwire::join_by(settings(provider), rank, exchange).unwrap()
    };
    let round = |world: &tagwire::Group, mut more: [u8; 1]| {
        world.all_reduce(&mut [1.0f32; 100], Reduction::Sum).unwrap();
        world.all_to_all(&[1u8; 2], &mut [0; 2]).unwrap();
        world.all_gather(&[1u8], &mut [0; 2]).unwrap();
        world.broadcast(0, &mut more).unwrap();
        more == [1]
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let world = join(1);
            while round(&world, [0]) {}
        });
        let world = join(0);
        let settled = settles(LONGEST, |_| (0..5).for_each(|_| _ = round(&world, [1])));
        round(&world, [0]);
        settled
    })
}

#[test]
fn steady_traffic_allocates_nothing() {
    assert!(!settles(8, |_| drop(std::hint::black_box(Box::new(0)))), "the count does not work");
    let mut allocating = Vec::new();
    for provider in ["self", "shm", "tcp"] {
        let pair = Pair::new(provider);
        for len in [8, 1000, 20_000, LONGEST] {
            for (level, unexpected, wildcard) in [
                (Level::Inject, false, false),
                (Level::Inject, false, true),
                (Level::Inject, true, false),
                (Level::Inject, true, true),
                (Level::Match, true, false),
            ] {
                if !settles(len, |round| pair.messages(round, len, level, unexpected, wildcard)) {
                    allocating.push(format!("{provider}: {len} bytes, {level:?}, unexpected {unexpected}, wildcard {wildcard}"));
                }
            }
        }
        if !settles(64, |_| pair.injects()) {
            allocating.push(format!("{provider}: injects"));
        }
        let (access, memory) = (Access::READ | Access::WRITE, vec![0u64; LONGEST / 8].leak());
        // SAFETY: the memory is leaked.
        let registered =
            unsafe { pair.b.register(memory.as_mut_ptr().cast(), LONGEST, access, None) };
        for (name, region) in
            [("registered", registered), ("allocated", pair.b.allocate(LONGEST, access))]
        {
            let region = region.unwrap();
            let target = Target { peer: pair.a_to_b, key: region.key(), offset: 0 };
            for len in [8, 20_000, LONGEST] {
                if !settles(len, |_| pair.one_sided(target, len)) {
                    allocating.push(format!("{provider}: one-sided, {len} bytes, {name}"));
                }
            }
        }
        if provider != "self" && !collectives_settle(provider) {
            allocating.push(format!("{provider}: collectives"));
        }
        let used = pair.a.stats().into_iter().filter(|traffic| traffic.messages > 0);
        assert_eq!(used.map(|traffic| traffic.provider).collect::<Vec<_>>(), [provider]);
    }
    assert!(allocating.is_empty(), "these allocate: {allocating:#?}");
}
