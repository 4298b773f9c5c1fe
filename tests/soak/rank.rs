//! One rank of the long job: random operations with every other, each of them checked.
//!
//! Both ends compute a message's length and bytes from its sender, its receiver and its number.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use fastrand::Rng;
use tagwire::{Region, atomic};

use super::{
    churn::SURVIVORS,
    roster::{Card, Clock, DEADLINE, Life, RANKS, Roster},
    vitals::Vitals,
};
use crate::harness::*;

/// Any two of these share a provider.
const PROVIDERS: [&str; 5] = ["shm,tcp,udp", "shm,tcp", "shm,udp", "tcp,udp", "tcp,udp"];
/// The most sends, and the most receives, that are pending with one partner.
const DEPTH: usize = 6;
/// A partner's part of each region: a counter, then room for puts. Its next life gets another.
const PART: usize = 256 << 10;
const PARTS: u64 = 2 * RANKS;
/// Injects, which any-source receives take.
const NOTES: Filter = ANY.group(1);
/// Lower contexts belong to injects, and name their receivers.
const FIRST_CONTEXT: u64 = 1 << 32;

#[derive(Clone, Copy, Debug)]
enum Task {
    Send,
    Recv { number: u64 },
    Note,
    Put { target: Target, seed: usize },
    Get { target: Target, seed: usize },
    Add { region: usize },
}

struct Operation {
    with: Life,
    task: Task,
    bytes: Vec<u8>,
    since: Duration,
}

struct Partner {
    peer: Peer,
    keys: [Key; 2],
    sent: u64,
    posted: u64,
    noted: u64,
    /// What its counters must hold next, once that is known.
    counts: [Option<u64>; 2],
    lost: bool,
}

pub struct Rank {
    // First, so that it closes before any memory is freed.
    endpoint: Endpoint,
    _regions: [Region; 2],
    _registered: Memory,
    me: Life,
    roster: Roster,
    rng: Rng,
    clock: Clock,
    partners: BTreeMap<Life, Partner>,
    operations: HashMap<u64, Operation>,
    next_context: u64,
    /// How many notes have come from each life.
    notes: BTreeMap<Life, u64>,
    /// The operations that succeeded, and their bytes.
    checked: (u64, usize),
}

/// Mostly short, and now and then close to `1 << bits`.
fn random_length(rng: &mut Rng, bits: u32) -> usize {
    let bits = rng.u32(..=bits).min(rng.u32(..=2 * bits));
    rng.usize(..1 << bits)
}

fn message(from: Life, to: Life, number: u64, bits: u32) -> (usize, usize) {
    let mut rng = Rng::with_seed(from << 48 ^ to << 32 ^ number);
    (rng.usize(..), random_length(&mut rng, bits))
}

impl Rank {
    pub fn new(me: Life, roster: Roster) -> Self {
        let mut rng = Rng::new();
        // A survivor's low cap keeps what it may hold anyway from hiding a leak.
        let roomy = me >= SURVIVORS && rng.bool();
        let settings = [
            ("TAGWIRE_UNEXPECTED", if roomy { "" } else { "2M" }),
            ("TAGWIRE_CONNECTIONS", if me == 0 || rng.bool() { "" } else { "2" }),
        ];
        let providers = if me < SURVIVORS { me as usize } else { rng.usize(..PROVIDERS.len()) };
        let builder = builder(PROVIDERS[providers], &settings).name(format!("life {me}"));
        let endpoint = builder.crowded(true).auto_progress(rng.bool()).build().unwrap();
        let len = PARTS as usize * PART;
        let registered = Memory::new(&vec![0; len]);
        let regions = [
            unsafe { endpoint.register(registered.start(), len, READ_WRITE, None) }.unwrap(),
            endpoint.allocate(len, READ_WRITE).unwrap(),
        ];
        let keys = regions.each_ref().map(Region::key);
        roster.enter(me, &Card { address: endpoint.address().clone(), keys });
        let (partners, operations, notes, checked) = Default::default();
        let (clock, next_context) = (Clock::start(), FIRST_CONTEXT);
        let (_regions, _registered) = (regions, registered);
        Self {
            endpoint,
            _regions,
            _registered,
            me,
            roster,
            rng,
            clock,
            partners,
            operations,
            next_context,
            notes,
            checked,
        }
    }

    pub fn run(mut self) {
        (0..4).for_each(|_| self.post(self.me, Task::Note, blank(limits::MAX_INJECT)));
        let (mut vitals, mut entries) = (Vitals::default(), Vec::new());
        while self.roster.has(self.me) {
            self.review();
            let own = self.operations.values().map(|it| it.bytes.capacity()).sum::<usize>();
            vitals.sample(heap_in_use().saturating_sub(own));
            let end = self.clock.now() + Duration::from_millis(250);
            while self.clock.now() < end {
                (0..self.rng.u8(..30)).for_each(|_| self.act());
                if self.rng.u8(..8) == 0 {
                    // It computes.
                    std::thread::sleep(Duration::from_micros(self.rng.u64(..20_000)));
                }
                self.endpoint.wait(Some(Duration::from_millis(5)), |entry| entries.push(entry));
                entries.drain(..).for_each(|entry| self.on_entry(&entry));
            }
        }
        self.endpoint.close();
        if self.me < SURVIVORS {
            let (me, (count, bytes), flat) = (self.me, self.checked, vitals.assert_flat());
            let sent = self.endpoint.stats().into_iter().map(|it| (it.provider, it.messages));
            let sent: Vec<_> = sent.collect();
            eprintln!("rank {me}: {count} operations, {} MiB, sent {sent:?}; {flat}", bytes >> 20);
            assert!(count > 0);
        }
    }

    /// Meets new partners, forgets lost ones, and looks for hangs.
    fn review(&mut self) {
        for life in self.roster.lives() {
            if let Some(Card { address, keys }) = self.roster.card(life)
                && !self.partners.contains_key(&life)
            {
                let peer = self.endpoint.insert(&address).unwrap();
                self.endpoint.set_label(peer, &format!("life {life}")).unwrap();
                let (sent, posted, noted, counts, lost) = Default::default();
                self.partners
                    .insert(life, Partner { peer, keys, sent, posted, noted, counts, lost });
            }
        }
        self.partners.retain(|&life, partner| {
            if !partner.lost || self.operations.values().any(|it| it.with == life) {
                return true;
            }
            let leftovers = ANY.ignore(u64::MAX).from(partner.peer);
            while let Ok(Some(claim)) = self.endpoint.claim(leftovers) {
                self.endpoint.discard(claim).unwrap();
            }
            self.endpoint.remove(partner.peer).is_err()
        });
        let now = self.clock.now();
        for Operation { with, task, since, .. } in self.operations.values() {
            let hangs = now > *since + DEADLINE && !matches!(task, Task::Note);
            let me = self.me;
            assert!(!hangs, "{task:?} of {me} with {with} hangs: {:#?}", self.endpoint.pending());
        }
    }

    fn act(&mut self) {
        let living = self.partners.iter().filter(|(_, partner)| !partner.lost);
        let living: Vec<_> = living.map(|(&life, _)| life).collect();
        let Some(with) = self.rng.choice(living) else { return };
        let pending = |picks: fn(&Task) -> bool| {
            self.operations.values().filter(|it| it.with == with && picks(&it.task)).count()
        };
        let partner = &self.partners[&with];
        let region = self.rng.usize(..2);
        match self.rng.u16(..1000) {
            0..350 if pending(|it| matches!(it, Task::Send)) < DEPTH => {
                let (seed, len) = message(self.me, with, partner.sent, 22);
                self.post(with, Task::Send, payload(seed, len));
            }
            350..700 if pending(|it| matches!(it, Task::Recv { .. })) < DEPTH => {
                let number = partner.posted;
                let (_, len) = message(with, self.me, number, 22);
                let room = [len / 2, len + 9, len, len][self.rng.usize(..4)];
                self.post(with, Task::Recv { number }, blank(room));
            }
            700..820 if pending(|it| matches!(it, Task::Put { .. } | Task::Get { .. })) == 0 => {
                let (seed, len) = (self.rng.usize(..), random_length(&mut self.rng, 17));
                let offset = self.rng.usize(8..=PART - len);
                let target = self.target(with, region, offset);
                self.post(with, Task::Put { target, seed }, payload(seed, len));
            }
            820..900 if pending(|it| matches!(it, Task::Add { .. })) == 0 => {
                self.post(with, Task::Add { region }, blank(8));
            }
            900..998 => self.send_note(with),
            // There may be no such route.
            998 => _ = self.endpoint.reroute(partner.peer, self.rng.usize(..3)),
            _ => {}
        }
    }

    fn target(&self, with: Life, region: usize, offset: usize) -> Target {
        let Partner { peer, keys, .. } = self.partners[&with];
        Target { peer, key: keys[region], offset: self.me % PARTS * PART as u64 + offset as u64 }
    }

    fn send_note(&mut self, to: Life) {
        let partner = self.partners.get_mut(&to).unwrap();
        let (seed, len) = message(self.me, to, partner.noted, 11);
        let options = Options::new(to).data(self.me << 32 | partner.noted);
        match self.endpoint.inject(partner.peer, NOTES.group, TAG, &payload(seed, len), options) {
            Ok(()) => partner.noted += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Again),
        }
    }

    fn post(&mut self, with: Life, task: Task, mut bytes: Vec<u8>) {
        self.next_context += 1;
        let (at, how) = (&self.endpoint, Options::new(self.next_context));
        let buffer = Buffer::from(&mut bytes[..]);
        let posted = match task {
            Task::Send => {
                let partner = self.partners.get_mut(&with).unwrap();
                let levels = [Level::Inject, Level::Inject, Level::Delivery, Level::Match];
                let fence = if self.rng.u8(..50) == 0 { Flags::FENCE } else { Flags::empty() };
                let how = how.level(levels[self.rng.usize(..4)]).flags(fence).data(partner.sent);
                partner.sent += 1;
                let tag = Tag::bits(partner.sent % 3);
                unsafe { at.send(partner.peer, 0, tag, buffer, how) }.map(drop)
            }
            Task::Recv { .. } => {
                let partner = self.partners.get_mut(&with).unwrap();
                partner.posted += 1;
                let filter = Filter::new(Tag::bits(partner.posted % 3)).from(partner.peer);
                let filter = filter.ignore(if self.rng.bool() { u64::MAX } else { 0 });
                unsafe { at.recv(filter, buffer, how) }.map(drop)
            }
            Task::Note => unsafe { at.recv(NOTES, buffer, how) }.map(drop),
            Task::Put { target, .. } => unsafe { at.put(target, buffer, how) }.map(drop),
            Task::Get { target, .. } => unsafe { at.get(target, buffer, how) }.map(drop),
            Task::Add { region } => {
                let (target, one) = (self.target(with, region, 0), 1u64.to_ne_bytes());
                let (op, kind) = (atomic::Op::Sum, atomic::Type::U64);
                unsafe { at.atomic(target, op, kind, &one, &[], buffer, how) }.map(drop)
            }
        };
        posted.unwrap();
        let since = self.clock.now();
        self.operations.insert(self.next_context, Operation { with, task, bytes, since });
    }

    fn on_loss(&mut self, of: Life, entry: &Completion) {
        let why = self.endpoint.explain(entry);
        let excused = entry.error == Some(ErrorKind::PeerLost) && !self.roster.has(of);
        assert!(excused, "{} with {of}: {why:?}", self.me);
        self.partners.entry(of).and_modify(|partner| partner.lost = true);
    }

    fn on_entry(&mut self, entry: &Completion) {
        if entry.context < FIRST_CONTEXT {
            return self.on_loss(entry.context, entry);
        }
        let operation = self.operations.remove(&entry.context).expect("a second entry");
        let Operation { with, task, mut bytes, .. } = operation;
        if entry.error.is_some_and(|error| error != ErrorKind::Truncated) {
            return self.on_loss(with, entry);
        }
        self.checked = (self.checked.0 + 1, self.checked.1 + entry.len);
        match task {
            Task::Send => std::hint::black_box(&mut bytes).fill(0),
            Task::Recv { number } => {
                assert_eq!(entry.data, Some(number), "{} from {with}", self.me);
                check_message(entry, &bytes, message(with, self.me, number, 22));
            }
            Task::Note => {
                let (from, number) = (entry.data.unwrap() >> 32, entry.data.unwrap() as u32);
                let next = self.notes.entry(from).or_default();
                assert_eq!(std::mem::replace(next, *next + 1), number.into());
                check_message(entry, &bytes, message(from, self.me, number.into(), 11));
                self.post(with, task, blank(limits::MAX_INJECT));
            }
            Task::Put { target, seed } => {
                self.post(with, Task::Get { target, seed }, blank(bytes.len()));
            }
            Task::Get { seed, .. } => assert_bytes(&bytes, &payload(seed, bytes.len())),
            Task::Add { region } => {
                let count = &mut self.partners.get_mut(&with).unwrap().counts[region];
                assert!(count.replace(word(&bytes) + 1).is_none_or(|due| due == word(&bytes)));
            }
        }
    }
}

fn check_message(entry: &Completion, buffer: &[u8], (seed, len): (usize, usize)) {
    let stored = len.min(buffer.len());
    assert_eq!(
        (entry.len, entry.lost, entry.error.is_some()),
        (stored, len - stored, stored < len)
    );
    assert_bytes(&buffer[..stored], &payload(seed, stored));
    assert_bytes(&buffer[stored..], &blank(buffer.len() - stored));
}
