//! Shared state that pays for synchronisation only under `MPI_THREAD_MULTIPLE`.

use std::{
    cell::UnsafeCell,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::*},
};

use parking_lot::Mutex;

static THREADED: AtomicBool = AtomicBool::new(true);

/// Whether several threads may be inside MPI at once.
#[inline]
pub fn threaded() -> bool {
    THREADED.load(Relaxed)
}

pub(crate) fn set_threaded(threaded: bool) {
    THREADED.store(threaded, Relaxed);
}

/// Adds `change` to a reference count and returns the new value.
#[inline]
pub fn count(counter: &AtomicI32, change: i32) -> i32 {
    if threaded() {
        return counter.fetch_add(change, AcqRel) + change;
    }
    let value = counter.load(Relaxed) + change;
    counter.store(value, Relaxed);
    value
}

/// A value behind a lock that is taken only when MPI is [`threaded`].
pub struct Guarded<T> {
    lock: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: `with` gives one thread at a time the value, which holds nothing tied to a thread.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    /// Guards `value`.
    pub const fn new(value: T) -> Self {
        Self { lock: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    /// Runs `work` on the value.
    ///
    /// # Safety
    /// The caller is inside an MPI call, `work` does not come back to this value, and any thread
    /// may own a `T`.
    #[inline(always)]
    pub unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if threaded() {
            return self.with_lock(work);
        }
        // SAFETY: MPI's thread level keeps other threads out.
        work(unsafe { &mut *self.value.get() })
    }

    #[inline(never)]
    fn with_lock<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _guard = self.lock.lock();
        // SAFETY: the lock keeps other threads out.
        work(unsafe { &mut *self.value.get() })
    }
}

/// Recycles heap objects, so that a steady flow of operations allocates nothing.
pub struct Pool<T> {
    spare: Guarded<Vec<*mut T>>,
}

impl<T> Pool<T> {
    /// An empty pool.
    #[expect(clippy::new_without_default, reason = "pools are statics")]
    pub const fn new() -> Self {
        Self { spare: Guarded::new(Vec::new()) }
    }

    /// An object as it was given back, or else a new one.
    ///
    /// # Safety
    /// The caller is inside an MPI call.
    #[inline]
    pub unsafe fn take(&self, make: fn() -> Box<T>) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { self.spare.with(Vec::pop) }.unwrap_or_else(|| Box::into_raw(make()))
    }

    /// A spare object, if MPI has one thread, there is a spare, and `accepts` returns true for it.
    ///
    /// # Safety
    /// The caller is inside an MPI call, and `accepts` does not come back to the pool.
    #[inline(always)]
    pub unsafe fn take_if(&self, accepts: impl FnOnce(*mut T) -> bool) -> Option<*mut T> {
        // SAFETY: the caller's promise, and MPI's thread level keeps other threads out.
        let spare = (!threaded()).then(|| unsafe { &mut *self.spare.value.get() })?;
        let (&last, rest) = spare.split_last()?;
        let left = rest.len();
        // SAFETY: that is one less than it holds, and pointers need no dropping.
        accepts(last).then(|| unsafe { spare.set_len(left) }).map(|()| last)
    }

    /// Takes `object` back.
    ///
    /// # Safety
    /// The caller is inside an MPI call. `object` came from [`Self::take`] and is no longer used.
    #[inline]
    pub unsafe fn give(&self, object: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { self.spare.with(move |spare| spare.push(object)) }
    }

    /// Frees the objects that are not in use.
    ///
    /// # Safety
    /// The caller is inside an MPI call.
    pub unsafe fn clear(&self) {
        // SAFETY: the caller's promise; spare objects are boxes that nothing else points to.
        unsafe { self.spare.with(std::mem::take).into_iter().for_each(|o| drop(Box::from_raw(o))) }
    }
}
