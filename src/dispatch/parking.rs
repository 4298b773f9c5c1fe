//! Futures that sleep, and what dropped futures leave in flight.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Wake, Waker},
    thread,
};

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::{Dispatcher, task::Task};

/// Up to this many sleepers are all woken at an entry, to look for themselves.
const FEW: usize = 4;

type Orphan = (Task, Box<dyn Send>);

/// Everything is found by its operation's context. Cloning, waking or dropping a waker runs an
/// executor's code, so none of that happens under a lock.
#[derive(Default)]
pub(super) struct Parking {
    sleepers: Mutex<Sleepers>,
    orphans: Mutex<HashMap<u64, Orphan>>,
    /// The last future to wait did not wait long.
    brisk: AtomicBool,
    pub crowded: bool,
}

#[derive(Default)]
struct Sleepers {
    wakers: HashMap<u64, Waker>,
    /// The endpoint will wake the dispatcher at its next entry.
    armed: bool,
}

impl Parking {
    pub fn new(crowded: bool) -> Self {
        Self { crowded, ..Self::default() }
    }

    #[inline]
    pub fn is_brisk(&self) -> bool {
        self.brisk.load(Relaxed)
    }

    #[inline]
    pub fn set_brisk(&self, brisk: bool) {
        if self.is_brisk() != brisk && !self.crowded {
            self.brisk.store(brisk, Relaxed);
        }
    }

    /// Lets the rank that is waited for have the core, if they share one.
    pub fn give_way(&self) {
        if self.crowded {
            thread::yield_now();
        }
    }

    /// [`Dispatcher::arm`] must follow.
    pub fn park(&self, context: u64, waker: Waker) {
        let replaced = self.sleepers.lock().wakers.insert(context, waker);
        drop(replaced);
    }

    pub fn forget(&self, context: u64) -> Option<Waker> {
        self.sleepers.lock().wakers.remove(&context)
    }

    pub fn wake(&self, context: u64) {
        self.forget(context).into_iter().for_each(wake);
    }

    pub fn adopt(&self, context: u64, orphan: Orphan) {
        self.orphans.lock().insert(context, orphan);
    }

    pub fn release(&self, context: u64) {
        let orphan = self.orphans.lock().remove(&context);
        drop(orphan);
    }
}

impl Dispatcher {
    /// Makes sure that the sleepers hear of the next entry.
    pub(super) fn arm(self: &Arc<Self>) {
        let endpoint = &self.endpoint;
        while !endpoint.is_closed()
            && self.needs_arming()
            && !endpoint.notify(&Arc::clone(self).into())
        {
            self.hear_news();
        }
    }

    fn needs_arming(&self) -> bool {
        let mut sleepers = self.parking.sleepers.lock();
        !sleepers.wakers.is_empty() && !mem::replace(&mut sleepers.armed, true)
    }

    /// Waking one sleeper to poll for the rest would not do, as it may never be polled again. A few
    /// are all woken, which keeps the endpoint on their thread. For many, entries are delivered here.
    fn hear_news(&self) {
        let mut sleepers = self.parking.sleepers.lock();
        sleepers.armed = false;
        let few = (sleepers.wakers.len() <= FEW).then(|| mem::take(&mut sleepers.wakers));
        drop(sleepers);
        match few {
            Some(wakers) => wakers.into_values().for_each(wake),
            None => self.poll(),
        }
    }
}

impl Wake for Dispatcher {
    fn wake(self: Arc<Self>) {
        self.hear_news();
        self.arm();
    }
}

/// One executor's panic must not cost the other operations their entries.
fn wake(waker: Waker) {
    let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
}
