//! A domain's objects, behind one lock. The calls that programs make on them are one level up.

mod bell;
mod counter;
mod ep;
mod pending;
mod posting;
mod queue;
mod registration;
mod vector;

use std::{cell::UnsafeCell, collections::HashSet, ffi::c_int};

use parking_lot::Mutex;
use slab::Slab;
use tagwire::Endpoint;

pub use self::{
    bell::Bell,
    counter::{Counter, ERRORS, SUCCESSES},
    ep::Ep,
    pending::source_addr,
    posting::{Call, Queues, Started, gather, total},
    queue::{Failure, MAX_ERROR_TEXT, Queue},
    registration::Registration,
    vector::AddressVector,
};
use crate::fi;

#[derive(Default)]
pub struct Objects {
    pub eps: Slab<Ep>,
    pub vectors: Slab<AddressVector>,
    pub queues: Slab<Queue>,
    pub counters: Slab<Counter>,
    pub registrations: Slab<Registration>,
    /// The keys of those that peers may access.
    pub keys: HashSet<u64>,
}

impl Objects {
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.eps.iter().map(|(_, ep)| &ep.endpoint)
    }

    /// Drives every endpoint, and sorts its completions into the queues that it is bound to.
    #[inline(always)]
    pub fn progress(&mut self) {
        for (_, ep) in &mut self.eps {
            ep.progress(&mut self.queues);
        }
    }

    /// The progress that a read of `count` entries from a queue makes.
    #[inline(always)]
    pub fn progress_for(&mut self, queue: usize, count: usize) {
        if !self.queues[queue].has_backlog(count) {
            self.progress();
            self.queues[queue].note_progress();
        }
    }
}

pub struct Domain {
    /// The interface version that the program asked for.
    pub version: u32,
    pub auth_key: Vec<u8>,
    /// None under `FI_THREAD_DOMAIN`, where the program takes turns by itself.
    lock: Option<Mutex<()>>,
    objects: UnsafeCell<Objects>,
}

// SAFETY: the pointers among the objects are the program's, and any of its threads may use them.
unsafe impl Send for Domain {}
// SAFETY: see `with`.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(version: u32, auth_key: Vec<u8>, threading: c_int) -> Self {
        let lock = (threading != fi::THREAD_DOMAIN).then(Mutex::default);
        Self { version, auth_key, lock, objects: UnsafeCell::default() }
    }

    /// Calls do not nest.
    #[inline(always)]
    pub fn with<R>(&self, call: impl FnOnce(&mut Objects) -> R) -> R {
        let _turn = self.lock.as_ref().map(Mutex::lock);
        // SAFETY: the lock, or else the program, keeps other threads out.
        call(unsafe { &mut *self.objects.get() })
    }
}
