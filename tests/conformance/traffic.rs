//! Random traffic among several endpoints, and what must be true once it has ended.

use std::{collections::BTreeSet, rc::Rc};

use fastrand::Rng;

use crate::harness::*;

const LONGEST: usize = 40_000;
/// A window holds a counter per node, then constant bytes to get, then room for puts.
const CONSTANT: usize = 64;
const WRITABLE: usize = CONSTANT + LONGEST;
const WINDOW: usize = WRITABLE + 10 * LONGEST;

/// Its index among all messages is its completion data, and the seed of its bytes.
struct Message {
    from: usize,
    to: usize,
    tag: u64,
    len: usize,
}

struct Receive {
    at: usize,
    from: Option<usize>,
    tag: Option<u64>,
    op: Op,
}

enum Effect {
    Nothing,
    Reads(Vec<u8>),
    /// Fetches its sender's counter, which this many additions were posted to before.
    Counts(u64),
    Writes {
        offset: usize,
        bytes: Vec<u8>,
        announced: bool,
    },
}

struct Post {
    from: usize,
    to: usize,
    op: Op,
    effect: Effect,
}

pub struct Traffic {
    pub rng: Rng,
    pub nodes: Vec<Node>,
    pub world: Rc<World>,
    windows: Vec<Window>,
    /// The end of the last put in each window.
    written: Vec<usize>,
    /// How often each node has added to its counter in each window.
    added: Vec<Vec<u64>>,
    messages: Vec<Message>,
    receives: Vec<Receive>,
    posts: Vec<Post>,
    dead: Option<usize>,
    /// Whether living peers may have lost each other.
    severed: bool,
}

impl Traffic {
    pub fn new(on: Fabric, seed: u64, routes: usize) -> Self {
        let world = on.seeded(seed);
        world.network.set_routes(routes);
        Self::in_world(world, seed, &[])
    }

    pub fn in_world(world: Rc<World>, seed: u64, settings: &[(&str, &str)]) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let settings =
            [settings, &[("TAGWIRE_UNEXPECTED", if rng.bool() { "1M" } else { "" })]].concat();
        let count = rng.usize(2..=4);
        let nodes: Vec<_> = (0..count).map(|_| world.node_with(&settings, |it| it)).collect();
        let mut windows = Vec::new();
        for (n, node) in nodes.iter().enumerate() {
            for other in &nodes {
                node.peer(other);
            }
            let bytes = [vec![0; CONSTANT], payload(n, LONGEST), blank(WINDOW - WRITABLE)].concat();
            windows.push(node.window(BACKINGS[n % 2], READ_WRITE, &bytes));
        }
        let (written, added) = (vec![WRITABLE; count], vec![vec![0; count]; count]);
        let (messages, receives, posts) = Default::default();
        Self {
            rng,
            nodes,
            world,
            windows,
            written,
            added,
            messages,
            receives,
            posts,
            dead: None,
            severed: false,
        }
    }

    /// Two different nodes.
    pub fn pair(&mut self) -> [Node; 2] {
        let count = self.nodes.len();
        let first = self.rng.usize(..count);
        [first, (first + self.rng.usize(1..count)) % count].map(|n| self.nodes[n].clone())
    }

    pub fn kill_one(&mut self) {
        let victim = self.rng.usize(..self.nodes.len());
        self.nodes[victim].host.kill();
        self.nodes[victim].pause(true);
        self.dead = Some(victim);
        self.world.expect_no_traffic();
    }

    /// Ends the dealings of two living nodes, by an abort or by breaking every link between them.
    pub fn sever(&mut self) {
        let [a, b] = self.pair();
        if self.world.fabric != Fabric::Sim || self.rng.bool() {
            a.endpoint.abort(a.peer(&b)).unwrap();
        } else {
            self.world.network.break_links(&a.host, &b.host);
        }
        self.severed = true;
    }

    /// Whether something between these nodes may have been lost.
    fn may_fail(&self, a: usize, b: usize) -> bool {
        a != b && (self.severed || self.dead == Some(a) || self.dead == Some(b))
    }

    /// Has one node post something, or make progress.
    pub fn act(&mut self) {
        let (from, to) = (self.rng.usize(..self.nodes.len()), self.rng.usize(..self.nodes.len()));
        let longest = [16, 300, 9_000, LONGEST][self.rng.usize(..4)];
        let len = self.rng.usize(..=longest);
        match self.rng.u8(..20) {
            _ if self.dead == Some(from) => {}
            0..5 => self.send(from, to, len),
            5..8 => {
                let source = self.rng.bool().then_some(to);
                let tag = self.rng.bool().then(|| self.rng.u64(..3));
                let room = if self.rng.u8(..5) == 0 { len } else { LONGEST };
                self.receive(from, source, tag, room);
            }
            8..12 => self.one_sided(from, to, len),
            _ => (0..self.rng.u8(1..12)).for_each(|_| self.nodes[from].step()),
        }
    }

    fn options(&mut self) -> Options {
        let fence = if self.rng.u8(..30) == 0 { Flags::FENCE } else { Flags::empty() };
        Options::default().flags(fence)
    }

    fn send(&mut self, from: usize, to: usize, len: usize) {
        let (index, tag) = (self.messages.len(), self.rng.u64(..3));
        self.messages.push(Message { from, to, tag, len });
        let (options, bytes) = (self.options().data(index as u64), payload(index, len));
        let (node, tag) = (&self.nodes[from], Tag::bits(tag));
        if len <= limits::MAX_INJECT && self.rng.u8(..4) == 0 {
            let options = Options { context: to as u64, flags: Flags::empty(), ..options };
            if let Err(error) = node.endpoint.inject(Peer(to as u32), 0, tag, &bytes, options) {
                assert_eq!(error.kind(), ErrorKind::Again);
                self.messages.pop();
            }
            return;
        }
        let level =
            [Level::Inject, Level::Inject, Level::Delivery, Level::Match][self.rng.usize(..4)];
        let op = node.send_with(&self.nodes[to], 0, tag, &bytes, options.level(level));
        self.posts.push(Post { from, to, op, effect: Effect::Nothing });
    }

    fn receive(&mut self, at: usize, from: Option<usize>, tag: Option<u64>, room: usize) {
        let filter = tag.map_or(ANY.ignore(u64::MAX), |tag| Filter::new(Tag::bits(tag)));
        let filter = Filter { source: from.map(|from| Peer(from as u32)), ..filter };
        self.receives.push(Receive { at, from, tag, op: self.nodes[at].recv(filter, room) });
    }

    fn one_sided(&mut self, from: usize, to: usize, len: usize) {
        let options = self.options();
        let (node, window) = (&self.nodes[from], &self.windows[to]);
        let (op, effect) = match self.rng.u8(..10) {
            0..3 if self.written[to] + len < WINDOW => {
                let (offset, announced) = (self.written[to], self.rng.bool());
                self.written[to] += len + 1;
                let options = Options { data: announced.then_some(offset as u64), ..options };
                let bytes = payload(offset, len);
                let op = node.put_with(node.target(window, offset), &bytes, options);
                (op, Effect::Writes { offset, bytes, announced })
            }
            0..6 => {
                let skip = self.rng.usize(..=LONGEST - len);
                let op = node.get_with(node.target(window, CONSTANT + skip), len, options);
                (op, Effect::Reads(payload(to, skip + len).split_off(skip)))
            }
            6..9 => {
                let old = self.added[to][from];
                self.added[to][from] += 1;
                let op = node.fetch_add(node.target(window, from * 8), 1);
                (op, Effect::Counts(old))
            }
            _ => (node.flush(Some(Peer(to as u32))), Effect::Nothing),
        };
        self.posts.push(Post { from, to, op, effect });
    }

    /// Posts a receive for every message that may be left, so that everything can end.
    pub fn receive_the_rest(&mut self) {
        for to in self.messages.iter().map(|message| message.to).collect::<Vec<_>>() {
            if self.dead != Some(to) {
                self.receive(to, None, None, LONGEST);
            }
        }
    }

    /// Runs until the posts of the living have ended and all their effects have arrived.
    fn settle(&self) {
        let living = || (0..self.nodes.len()).filter(|&n| self.dead != Some(n));
        for post in self.posts.iter().filter(|post| self.dead != Some(post.from)) {
            post.op.wait();
        }
        // Lets the last hang-ups arrive. On real links one may still meet a marker.
        self.world.linger();
        let tries = if self.severed && self.world.fabric != Fabric::Sim { 10 } else { 1 };
        for (from, to) in living().flat_map(|from| (0..self.nodes.len()).map(move |to| (from, to)))
        {
            let (node, options) = (&self.nodes[from], Options::default().level(Level::Delivery));
            let arrives =
                || node.send_with(&self.nodes[to], 1, TAG, b"x", options).wait().error.is_none();

            assert_eq!((0..tries).any(|_| arrives()), self.dead != Some(to), "from {from} to {to}");
        }
        self.world.linger();
    }

    /// Runs to the end, and checks every outcome.
    pub fn finish(&self) {
        self.settle();
        let windows: Vec<_> = self.windows.iter().map(Window::read).collect();
        for at in (0..self.nodes.len()).filter(|&n| self.dead != Some(n)) {
            let posts = self.posts.iter().filter(|post| post.from == at);
            posts.for_each(|post| self.check_post(post, &windows[post.to]));
            let mut taken = BTreeSet::new();
            let receives = self.receives.iter().filter(|receive| receive.at == at);
            receives.for_each(|receive| self.check_receive(receive, &mut taken));
            for (from, &added) in self.added[at].iter().enumerate() {
                let count = word(&windows[at][from * 8..]);
                assert!(count == added || count < added && self.may_fail(from, at));
            }
        }
        for at in (0..self.nodes.len()).filter(|&n| self.dead != Some(n)) {
            for entry in self.nodes[at].unread_entries() {
                let failed_inject = entry.context < self.nodes.len() as u64 && is_loss(&entry);
                let expected = failed_inject || entry.kind == Kind::RemoteWrite;
                assert!(expected && self.may_fail(at, index(&entry)), "a stray entry: {entry:?}");
            }
        }
    }

    fn check_post(&self, Post { from, to, op, effect }: &Post, window: &[u8]) {
        if is_loss(&op.wait()) && self.may_fail(*from, *to) {
            return;
        }
        op.ok();
        match effect {
            Effect::Nothing => {}
            Effect::Reads(bytes) => _ = op.holds(bytes),
            Effect::Counts(posted_before) => {
                let old = word(&op.memory.read());
                assert!(old == *posted_before || old < *posted_before && self.may_fail(*from, *to));
            }
            Effect::Writes { offset, bytes, announced } => {
                assert_bytes(&window[*offset..][..bytes.len()], bytes);
                assert_eq!(window[offset + bytes.len()], BLANK);
                if *announced && self.dead != Some(*to) {
                    let entry = self.nodes[*to].take_where(|entry| {
                        entry.kind == Kind::RemoteWrite && entry.data == Some(*offset as u64)
                    });
                    assert_eq!(entry.map(|it| (it.offset, it.len)), Some((*offset, bytes.len())));
                }
            }
        }
    }

    /// `taken` holds the messages that went to receives posted before this one.
    fn check_receive(&self, receive: &Receive, taken: &mut BTreeSet<usize>) {
        let fits = |message: &Message| {
            message.to == receive.at
                && receive.from.is_none_or(|from| from == message.from)
                && receive.tag.is_none_or(|tag| tag == message.tag)
        };
        let open = self.messages.iter().enumerate();
        let mut open = open.filter(|(number, message)| fits(message) && !taken.contains(number));
        let Some(entry) = receive.op.outcome() else {
            assert!(
                self.dead.is_none() || receive.from != self.dead,
                "a receive outlived its peer"
            );
            assert!(open.all(|(_, it)| self.may_fail(it.from, it.to)), "a message was lost");
            return receive.op.assert_untouched();
        };
        let (from, lossy) = (index(&entry), self.may_fail(index(&entry), receive.at));
        if is_loss(&entry) && lossy {
            return;
        }
        assert!(!is_loss(&entry), "{:?}", self.nodes[receive.at].endpoint.explain(&entry));
        // Where messages may be missing, those that came must still be new and in order.
        let number = entry.data.unwrap() as usize;
        let next = open.find(|&(n, message)| message.from == from && (n == number || !lossy));
        let (_, message) = next.filter(|&(n, _)| n == number).expect("a repeat or an overtaker");
        let alike = |it: &Message| (it.from, it.tag) == (from, message.tag);
        assert!(!taken.range(number..).any(|&later| alike(&self.messages[later])), "out of order");
        taken.insert(number);

        let memory = receive.op.memory.read();
        let len = message.len.min(memory.len());
        let error = (len < message.len).then_some(ErrorKind::Truncated);
        assert_eq!((entry.error, entry.len, entry.lost), (error, len, message.len - len));
        assert_eq!(entry.tag, Tag::bits(message.tag));
        assert_bytes(&memory, &[payload(number, len), blank(memory.len() - len)].concat());
    }
}

fn is_loss(entry: &Completion) -> bool {
    matches!(entry.error, Some(ErrorKind::PeerLost | ErrorKind::Cancelled))
}

/// The node on the other side. Every table lists the nodes in the same order.
fn index(entry: &Completion) -> usize {
    let Source::Peer(Peer(index)) = entry.source else { panic!("{entry:?}") };
    index as usize
}
