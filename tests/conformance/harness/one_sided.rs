//! Regions and one-sided operations for nodes.

use std::rc::Rc;

use tagwire::{Region, atomic};

use super::*;

pub const READ_WRITE: Access = Access::READ.union(Access::WRITE);

/// Where a region's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Registered,
    Allocated,
}

pub const BACKINGS: [Backing; 2] = [Backing::Registered, Backing::Allocated];

pub struct Window {
    pub region: Region,
    /// The memory, if it is the test's own.
    pub memory: Option<Rc<Memory>>,
    owner: Address,
}

impl Window {
    #[track_caller]
    pub fn read(&self) -> Vec<u8> {
        match &self.memory {
            Some(memory) => memory.read(),
            None => unsafe { snapshot(self.region.as_ptr(), self.region.len()) },
        }
    }

    pub fn write(&self, bytes: &[u8]) {
        assert!(bytes.len() <= self.region.len());
        unsafe { self.region.as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
    }
}

impl Node {
    /// A region that holds `bytes`.
    pub fn window(&self, backing: Backing, access: Access, bytes: &[u8]) -> Window {
        let memory = (backing == Backing::Registered).then(|| self.world.keep(Memory::new(bytes)));
        let region = match &memory {
            Some(memory) => unsafe {
                self.endpoint.register(memory.start(), bytes.len(), access, None)
            },
            None => self.endpoint.allocate(bytes.len(), access),
        };
        let window = Window { region: region.unwrap(), memory, owner: self.address().clone() };
        window.write(bytes);
        window
    }

    pub fn target(&self, window: &Window, offset: usize) -> Target {
        Target { peer: self.peer(&window.owner), key: window.region.key(), offset: offset as u64 }
    }

    #[track_caller]
    pub fn put(&self, target: Target, bytes: &[u8]) -> Op {
        self.put_with(target, bytes, Options::default())
    }

    #[track_caller]
    pub fn put_with(&self, target: Target, bytes: &[u8], options: Options) -> Op {
        self.post(bytes, options, |at, buffer, how| unsafe { at.put(target, buffer, how) }).0
    }

    #[track_caller]
    pub fn get(&self, target: Target, len: usize) -> Op {
        self.get_with(target, len, Options::default())
    }

    #[track_caller]
    pub fn get_with(&self, target: Target, len: usize, options: Options) -> Op {
        self.post(&blank(len), options, |at, buffer, how| unsafe { at.get(target, buffer, how) }).0
    }

    /// An atomic operation that fetches `fetch` bytes; 0 for the base form.
    #[track_caller]
    pub fn atomic(
        &self,
        target: Target,
        (op, kind): (atomic::Op, atomic::Type),
        [operands, compare]: [&[u8]; 2],
        fetch: usize,
    ) -> Op {
        let post = |at: &Endpoint, result, how| unsafe {
            at.atomic(target, op, kind, operands, compare, result, how)
        };
        self.post(&blank(fetch), Options::default(), post).0
    }

    /// Adds to a u64, and fetches its old value.
    #[track_caller]
    pub fn fetch_add(&self, target: Target, amount: u64) -> Op {
        self.atomic(target, (atomic::Op::Sum, atomic::Type::U64), [&amount.to_ne_bytes(), &[]], 8)
    }

    #[track_caller]
    pub fn flush(&self, peer: Option<Peer>) -> Op {
        self.post(&[], Options::default(), |at, _, how| at.flush(peer, how)).0
    }
}

#[track_caller]
pub fn word(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(bytes[..8].try_into().unwrap())
}
