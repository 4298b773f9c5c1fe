//! Where a thread waits for one entry, with plain loads and stores only.

use std::{
    cell::UnsafeCell,
    mem::MaybeUninit,
    sync::atomic::{AtomicBool, Ordering},
};

use super::{Dispatcher, Waiter};
use crate::Completion;

#[repr(C)]
pub(super) struct Slot {
    waiter: Waiter,
    /// The thread that made the slot, and the only one that waits on it.
    owner: usize,
    ended: AtomicBool,
    completion: UnsafeCell<MaybeUninit<Completion>>,
}

/// A number that no other live thread has.
#[inline]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| (mark as *const u8).addr())
}

impl Slot {
    #[inline]
    pub fn new() -> Self {
        Self {
            waiter: Waiter { deliver: Self::deliver },
            owner: this_thread(),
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

    unsafe fn deliver(waiter: *const Waiter, dispatcher: &Dispatcher, completion: &Completion) {
        let slot = waiter.cast::<Self>();
        // SAFETY: this is the slot's one entry, and the slot is not touched after it has ended.
        let owner = unsafe {
            let owner = (*slot).owner;
            Self::end(slot, completion);
            owner
        };
        // The owner may have seen an empty queue and gone to sleep on it.
        if owner != this_thread() {
            dispatcher.endpoint.signal();
        }
    }
}
