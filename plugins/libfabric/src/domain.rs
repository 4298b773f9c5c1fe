//! A domain: its objects, behind one lock.

use std::{cell::UnsafeCell, collections::HashSet, ffi::c_int, sync::Arc};

use parking_lot::Mutex;
use slab::Slab;

use crate::{
    abi::{Context, Info, array},
    address_vector::{self, AddressVector},
    atomics,
    counter::{self, Counter},
    endpoint::{self, Ep},
    errno::{Errno, calls},
    fabric, fi,
    handle::{Handle, Out, absent, table},
    info::Description,
    queue::{self, Queue},
    region::{self, Registration},
};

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
    /// Drives every endpoint, and sorts its completions into the queues that it is bound to.
    #[inline]
    pub fn progress(&mut self) {
        for (_, ep) in &mut self.eps {
            ep.progress(&mut self.queues);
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
    /// Calls do not nest.
    #[inline(always)]
    pub fn with<R>(&self, call: impl FnOnce(&mut Objects) -> R) -> R {
        let _turn = self.lock.as_ref().map(Mutex::lock);
        // SAFETY: the lock, or else the program, keeps other threads out.
        call(unsafe { &mut *self.objects.get() })
    }
}

calls! {
    pub fn open(fabric: &Handle, info: &Info, out: Out, context: Context) -> c_int {
        let version = fabric::version(fabric);
        let attr = Description::of(info, version).domain;
        let domain = Arc::new(Domain {
            version,
            auth_key: array(attr.auth_key, attr.auth_key_size).into(),
            lock: (attr.threading != fi::THREAD_DOMAIN).then(Mutex::default),
            objects: UnsafeCell::default(),
        });
        let opening = table![
            address_vector::open, queue::open, endpoint::open, absent, counter::open,
            absent, absent, absent, atomics::query, absent,
        ];
        let fields = [table![close, bind, absent, absent], opening, region::calls()];
        Handle::new(fi::CLASS_DOMAIN, context, &fields).within(&domain, 0).deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close(handle, |handle| Errno::BUSY.unless(Arc::strong_count(handle.domain()) == 1))
    }

    /// The only flag asks for asynchronous registration.
    fn bind(_domain: &Handle, events: &Handle, flags: u64) -> c_int {
        Errno::INVALID.unless(events.class == fi::CLASS_EQ)?;
        Errno::BAD_FLAGS.unless(flags == 0)
    }
}
