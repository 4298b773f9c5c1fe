//! The part of a future that does not depend on its buffer: where its entry lands, and how it waits.
//!
//! A future that has just started waiting keeps its executor busy for a moment, as an answer is
//! likely soon. After that it parks, and costs nothing until the endpoint has an entry.

use std::{
    cell::{Cell, UnsafeCell},
    mem::MaybeUninit,
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use super::{Dispatcher, Open, Operation, Started, Waiter, context_of, operation::Stop};
use crate::{Completion, Result};

/// How long a future asks to be polled again before it parks.
const BUSY_WINDOW: Duration = Duration::from_micros(50);
/// How often the first poll checks the endpoint, when recent futures ended soon: a trip through
/// the executor takes longer than a message within a host.
const FIRST_CHECKS: usize = 100;

const ENDED: u8 = 1;
/// The dispatcher may hold a waker for it.
const PARKED: u8 = 2;
/// Its future is gone, and the dispatcher owns it.
const ABANDONED: u8 = 4;

#[repr(C)]
struct Landing {
    waiter: Waiter,
    state: AtomicU8,
    completion: UnsafeCell<MaybeUninit<Completion>>,
}

/// Owns a [`Landing`], without a `Box`'s claim that nothing else points to it.
pub(super) struct Owned(NonNull<Landing>);

// SAFETY: `state` orders every access to `completion`.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

thread_local! {
    /// Lets an operation that ends as it is posted do without an allocation.
    static SPARE: Cell<Option<Owned>> = const { Cell::new(None) };
}

impl Owned {
    #[inline]
    fn new() -> Self {
        SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(|| {
            let waiter = Waiter { deliver: Landing::deliver };
            let completion = UnsafeCell::new(MaybeUninit::uninit());
            Self(
                Box::leak(Box::new(Landing { waiter, state: AtomicU8::new(0), completion })).into(),
            )
        })
    }

    #[inline]
    fn get(&self) -> &Landing {
        // SAFETY: it lives until `self` is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn context(&self) -> u64 {
        context_of(self.0.as_ptr())
    }

    #[inline]
    fn recycle(self) {
        self.get().state.store(0, Ordering::Relaxed);
        let _ = SPARE.try_with(|spare| spare.set(Some(self)));
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it came from a box. A pending one is only ever abandoned, not dropped.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Landing {
    unsafe fn deliver(waiter: *const Waiter, dispatcher: &Dispatcher, completion: &Completion) {
        let landing = waiter.cast::<Self>();
        // SAFETY: this is its one entry, and it is not touched after it has ended.
        let before = unsafe {
            (*landing).completion.get().write(MaybeUninit::new(*completion));
            (*landing).state.swap(ENDED, Ordering::AcqRel)
        };
        if before & ABANDONED != 0 {
            dispatcher.parking.release(completion.context);
        } else if before & PARKED != 0 {
            dispatcher.parking.wake(completion.context);
        }
    }
}

/// A pending operation. It must be given to `into_outcome` or `abandon`, or else be leaked.
pub(super) struct Task {
    landing: Owned,
    dispatcher: Arc<Open>,
    stop: Stop,
    waiting_since: Option<Instant>,
}

impl Task {
    /// Returns the outcome instead if the operation is over already.
    ///
    /// # Safety
    /// The operation's buffers are valid until the task ends, or go to `abandon`.
    #[inline(always)]
    pub unsafe fn post(
        dispatcher: &Arc<Open>,
        operation: impl Operation,
    ) -> Result<Self, Result<Completion>> {
        let landing = Owned::new();
        // SAFETY: the caller's promise; and the task, or the dispatcher after it, keeps `landing`.
        let outcome = match unsafe { operation.post(dispatcher, landing.context()) } {
            Ok(Started::Pending(stop)) => {
                let dispatcher = Arc::clone(dispatcher);
                return Ok(Self { landing, dispatcher, stop, waiting_since: None });
            }
            Ok(Started::Ended(completion)) => dispatcher.checked(completion),
            Err(error) => Err(error),
        };
        landing.recycle();
        Err(outcome)
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.landing.get().state.load(Ordering::Acquire) & ENDED != 0
    }

    pub fn cancel(&self) {
        if let Stop::Cancel(id) = self.stop {
            self.dispatcher.endpoint.cancel(id);
        }
    }

    #[inline]
    pub fn poll(&mut self, waker: &Waker) -> Poll<()> {
        if self.has_ended() { Poll::Ready(()) } else { self.wait(waker) }
    }

    fn wait(&mut self, waker: &Waker) -> Poll<()> {
        let (dispatcher, parking) = (&self.dispatcher, &self.dispatcher.parking);
        let first = self.waiting_since.is_none();
        let checks = if first && parking.is_brisk() { FIRST_CHECKS } else { 1 };
        for _ in 0..checks {
            dispatcher.poll();
            if self.has_ended() {
                parking.set_brisk(self.waiting_since.is_none_or(|t| t.elapsed() < BUSY_WINDOW));
                return Poll::Ready(());
            }
        }
        parking.set_brisk(false);
        let now = Instant::now();
        if now - *self.waiting_since.get_or_insert(now) < BUSY_WINDOW {
            parking.give_way();
            waker.wake_by_ref();
            return Poll::Pending;
        }
        let context = self.landing.context();
        parking.park(context, waker.clone());
        if self.landing.get().state.fetch_or(PARKED, Ordering::AcqRel) & ENDED != 0 {
            parking.forget(context);
            return Poll::Ready(());
        }
        dispatcher.arm();
        Poll::Pending
    }

    #[inline]
    pub fn into_outcome(self) -> Result<Completion> {
        assert!(self.has_ended());
        // SAFETY: it was written before the task ended.
        let completion = unsafe { (*self.landing.get().completion.get()).assume_init() };
        self.landing.recycle();
        self.dispatcher.checked(completion)
    }

    /// Withdraws the operation if that is possible, and keeps `buffer` until it has ended.
    #[cold]
    pub fn abandon(self, buffer: Box<dyn Send>) {
        self.cancel();
        let Self { landing, dispatcher, .. } = self;
        let (context, pointer) = (landing.context(), landing.0);
        dispatcher.parking.forget(context);
        dispatcher.parking.adopt(context, (landing, buffer));
        // SAFETY: the dispatcher frees it only once it is marked, which is the last use here.
        if unsafe { (*pointer.as_ptr()).state.fetch_or(ABANDONED, Ordering::AcqRel) } & ENDED != 0 {
            dispatcher.parking.release(context);
        }
        // So that a loop which only drops futures does not pile them up.
        dispatcher.poll();
    }
}
