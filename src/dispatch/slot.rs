//! Where a thread waits for one entry, with plain loads and stores only.

use std::{
    cell::UnsafeCell,
    mem::MaybeUninit,
    sync::atomic::{AtomicBool, Ordering},
};

use super::{Dispatcher, Waiter};
use crate::{Completion, thread::this_thread};

#[repr(C)]
pub(super) struct Slot {
    waiter: Waiter,
    ended: AtomicBool,
    completion: UnsafeCell<MaybeUninit<Completion>>,
}

impl Slot {
    #[inline]
    pub fn new() -> Self {
        Self {
            waiter: Waiter { owner: this_thread(), ..Waiter::new(Self::deliver) },
            ended: AtomicBool::new(false),
            completion: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    #[inline]
    pub fn completion(&self) -> Option<&Completion> {
        // SAFETY: it was written before `ended` was set, and is not written again while it is set.
        self.has_ended().then(|| unsafe { (*self.completion.get()).assume_init_ref() })
    }

    /// Readies the slot for another operation, once the last one has ended.
    ///
    /// # Safety
    /// Nothing still borrows its completion.
    #[inline]
    pub unsafe fn reset(&self) {
        self.ended.store(false, Ordering::Relaxed);
    }

    /// # Safety
    /// `slot` is live and has not ended, and nobody else ends it. Its owner may free it at once.
    #[inline]
    pub unsafe fn end(slot: *const Self, completion: &Completion) {
        // SAFETY: the caller's promise.
        unsafe {
            (*slot).completion.get().write(MaybeUninit::new(*completion));
            (*slot).ended.store(true, Ordering::Release);
        }
    }

    /// Ends `waiter` if it is a slot of this thread's, which then needs no waking.
    ///
    /// # Safety
    /// `completion` is the entry that `waiter` waits for.
    #[inline(always)]
    pub unsafe fn end_if_mine(waiter: *const Waiter, completion: &Completion) -> bool {
        // SAFETY: the caller's promise, and only a slot has an owner.
        unsafe {
            let mine = (*waiter).owner == this_thread();
            if mine {
                Self::end(waiter.cast(), completion);
            }
            mine
        }
    }

    unsafe fn deliver(waiter: *const Waiter, dispatcher: &Dispatcher, completion: &Completion) {
        let slot = waiter.cast::<Self>();
        // SAFETY: this is the slot's one entry, and the slot is not touched after it has ended.
        let owner = unsafe {
            let owner = (*waiter).owner;
            Self::end(slot, completion);
            owner
        };
        // The owner may have seen an empty queue and gone to sleep on it.
        if owner != this_thread() {
            dispatcher.endpoint.signal();
        }
    }
}
