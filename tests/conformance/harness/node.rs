//! An endpoint as a test sees it: posts own their memory, and waits drive the whole world.

use std::{cell::Cell, ops::Deref, rc::Rc};

use tagwire::{Probed, RecvId};

use super::*;

#[derive(Clone)]
pub struct Node {
    pub(super) member: Rc<Member>,
    pub world: Rc<World>,
}

impl Deref for Node {
    type Target = Member;

    fn deref(&self) -> &Member {
        &self.member
    }
}

/// Something that can be sent to.
pub trait Addressed {
    fn address(&self) -> &Address;
}

impl Addressed for Node {
    fn address(&self) -> &Address {
        self.endpoint.address()
    }
}

impl Addressed for Address {
    fn address(&self) -> &Address {
        self
    }
}

/// A posted operation and its memory.
pub struct Op {
    node: Node,
    pub context: u64,
    pub memory: Rc<Memory>,
    pub id: RecvId,
    entry: Cell<Option<Completion>>,
}

impl Node {
    /// The index of `other`, inserting it if need be.
    pub fn peer(&self, other: &impl Addressed) -> Peer {
        self.endpoint.insert(other.address()).unwrap()
    }

    /// The filter for [`TAG`] from `other` alone.
    pub fn from(&self, other: &impl Addressed) -> Filter {
        ANY.from(self.peer(other))
    }

    /// Calls `post` with a buffer that holds `bytes`, and with `options` under a fresh context.
    #[track_caller]
    pub fn post<T>(
        &self,
        bytes: &[u8],
        options: Options,
        post: impl FnOnce(&Endpoint, Buffer, Options) -> tagwire::Result<T>,
    ) -> (Op, T) {
        let (context, memory) = (self.world.context(), self.world.keep(Memory::new(bytes)));
        let posted = post(&self.endpoint, memory.buffer(), Options { context, ..options }).unwrap();
        let (id, entry) = Default::default();
        (Op { node: self.clone(), context, memory, id, entry }, posted)
    }

    #[track_caller]
    pub fn send(&self, to: &impl Addressed, tag: Tag, bytes: &[u8]) -> Op {
        self.send_with(to, 0, tag, bytes, Options::default())
    }

    #[track_caller]
    pub fn send_at(&self, to: &impl Addressed, level: Level, bytes: &[u8]) -> Op {
        self.send_with(to, 0, TAG, bytes, Options::default().level(level))
    }

    #[track_caller]
    pub fn send_with(
        &self,
        to: &impl Addressed,
        group: u32,
        tag: Tag,
        bytes: &[u8],
        options: Options,
    ) -> Op {
        let to = self.peer(to);
        self.post(bytes, options, |at, buffer, how| unsafe { at.send(to, group, tag, buffer, how) })
            .0
    }

    /// Injects with [`TAG`], driving the world for as long as the answer is `Again`.
    #[track_caller]
    pub fn inject(&self, to: &impl Addressed, bytes: &[u8], options: Options) {
        let attempt = || match self.endpoint.inject(self.peer(to), 0, TAG, bytes, options) {
            Err(error) if error.kind() == ErrorKind::Again => None,
            outcome => Some(outcome),
        };
        self.world.until("room to inject", attempt).unwrap();
    }

    #[track_caller]
    pub fn recv(&self, filter: Filter, len: usize) -> Op {
        let post = |at: &Endpoint, buffer, how| unsafe { at.recv(filter, buffer, how) };
        let (op, received) = self.post(&blank(len), Options::default(), post);
        let Received::Pending(id) = received else {
            panic!("an immediate result was not asked for")
        };
        Op { id, ..op }
    }

    /// Waits until a message that fits `filter` is queued here.
    #[track_caller]
    pub fn arrival(&self, filter: Filter) -> Probed {
        self.world.until("a message to arrive", || self.endpoint.peek(filter).unwrap())
    }

    /// Passes a message to `other` in a group of its own. Those sent before it have then arrived.
    #[track_caller]
    pub fn reach(&self, other: &Node) {
        const GROUP: u32 = 4242;
        let sent = self.send_with(other, GROUP, TAG, b"marker", Options::default());
        other.recv(ANY.group(GROUP), 6).holds(b"marker");
        sent.ok();
    }

    /// Leaves this endpoint out when the world is driven, or takes it back in.
    pub fn pause(&self, paused: bool) {
        self.paused.set(paused);
    }

    fn take_entry(&self, context: u64) -> Option<Completion> {
        self.entries.borrow_mut().get_mut(&context)?.pop_front()
    }

    /// Waits for the next of possibly several entries with `context`.
    #[track_caller]
    pub fn entry(&self, context: u64) -> Completion {
        self.world.until("an entry", || self.take_entry(context))
    }

    /// Checks that every entry so far has been asked for, and that no more are coming.
    #[track_caller]
    pub fn assert_no_entries(&self) {
        self.world.linger();
        assert_eq!(self.unread_entries(), []);
    }

    pub fn unread_entries(&self) -> Vec<Completion> {
        self.entries.borrow().values().flatten().copied().collect()
    }

    /// Takes an entry that has been read already.
    pub fn take_where(&self, wanted: impl Fn(&Completion) -> bool) -> Option<Completion> {
        let mut queues = self.entries.borrow_mut();
        queues.values_mut().find_map(|queue| queue.remove(queue.iter().position(&wanted)?))
    }
}

impl Op {
    /// The operation's entry, if it has been read. Any further one fails the test.
    pub fn outcome(&self) -> Option<Completion> {
        if let Some(entry) = self.node.take_entry(self.context) {
            assert_eq!(self.node.take_entry(self.context), None, "a second entry");
            self.node.ended.borrow_mut().insert(self.context);
            self.entry.set(Some(entry));
        }
        self.entry.get()
    }

    #[track_caller]
    pub fn wait(&self) -> Completion {
        self.node.world.until("an operation to end", || self.outcome())
    }

    #[track_caller]
    pub fn ok(&self) -> Completion {
        let entry = self.wait();
        assert_eq!(entry.error, None, "{:?}", self.node.endpoint.explain(&entry));
        entry
    }

    #[track_caller]
    pub fn fails(&self, kind: ErrorKind) -> Completion {
        let entry = self.wait();
        assert_eq!(entry.error, Some(kind), "{:?}", self.node.endpoint.explain(&entry));
        entry
    }

    /// Waits for success, with `bytes` at the start of the buffer and the rest of it untouched.
    #[track_caller]
    pub fn holds(&self, bytes: &[u8]) -> Completion {
        let entry = self.ok();
        assert_eq!((entry.len, entry.lost), (bytes.len(), 0));
        let memory = self.memory.read();
        assert_bytes(&memory[..bytes.len()], bytes);
        assert_bytes(&memory[bytes.len()..], &blank(memory.len() - bytes.len()));
        entry
    }

    #[track_caller]
    pub fn assert_pending(&self) {
        self.node.world.linger();
        assert_eq!(self.outcome(), None);
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let memory = self.memory.read();
        assert_bytes(&memory, &blank(memory.len()));
    }

    pub fn cancel(&self) {
        self.node.endpoint.cancel(self.id);
    }
}

#[track_caller]
pub fn all_ok<'a>(ops: impl IntoIterator<Item = &'a Op>) {
    for op in ops {
        op.ok();
    }
}
