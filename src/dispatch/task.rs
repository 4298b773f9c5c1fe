//! The part of a future that does not depend on its buffer: where its entry lands, and how it waits.
//!
//! A future that has just started waiting keeps its executor busy for a moment, as an answer is
//! likely soon. After that it parks, and costs nothing until the endpoint has an entry.

use std::{
    cell::{Cell, UnsafeCell},
    mem::{self, MaybeUninit},
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use super::{Dispatcher, Open, Operation, SUCCESS, Started, Waiter, context_of, operation::Stop};
use crate::{Completion, Error, Result};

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
    /// Only the future touches this. It is here so that the future itself is cheap to move.
    progress: UnsafeCell<Progress>,
}

enum Progress {
    Unused,
    /// The operation was not posted, or failed as it was.
    Failed(Error),
    Posted {
        dispatcher: Arc<Open>,
        stop: Stop,
        waiting_since: Option<Instant>,
    },
}

/// An operation that did not succeed as it was posted. Until it has ended, it must be abandoned or leaked
/// rather than dropped. It owns its [`Landing`], without a `Box`'s claim that nothing else points there.
pub(super) struct Task(NonNull<Landing>);

// SAFETY: `state` orders every access to `completion`, and `progress` is borrowed as the task is.
unsafe impl Send for Task {}
// SAFETY: as above.
unsafe impl Sync for Task {}

thread_local! {
    /// Saves an allocation for each operation, when they come one at a time.
    static SPARE: Cell<Option<Task>> = const { Cell::new(None) };
}

impl Drop for Task {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and no entry is due.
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

impl Task {
    /// Posts `operation`, and gives its task to `pending` or its outcome to `ended`.
    ///
    /// # Safety
    /// The operation's buffers are valid until the task ends, or go to `abandon`.
    #[inline(always)]
    pub unsafe fn post<B, T>(
        dispatcher: &Arc<Open>,
        operation: impl Operation,
        buffer: B,
        pending: impl FnOnce(Self, B) -> T,
        ended: impl Fn(Result<&Completion>, B) -> T,
    ) -> T {
        let mut task = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Self::allocate);
        // SAFETY: the caller's promise; and the task, or the dispatcher after it, keeps the landing.
        match unsafe { operation.post(dispatcher, task.context()) } {
            Ok(Started::Succeeded) => {
                task.recycle();
                ended(Ok(&SUCCESS), buffer)
            }
            Ok(Started::Ended(completion)) => {
                task.recycle();
                ended(dispatcher.check(&completion).map(|()| &completion), buffer)
            }
            Ok(Started::Pending(stop)) => {
                let dispatcher = Arc::clone(dispatcher);
                *task.progress_mut() = Progress::Posted { dispatcher, stop, waiting_since: None };
                pending(task, buffer)
            }
            Err(error) => ended(Err(error), buffer),
        }
    }

    /// A task that has ended with `error`.
    #[cold]
    pub fn failed(error: Error) -> Self {
        let mut task = Self::allocate();
        task.landing().state.store(ENDED, Ordering::Relaxed);
        *task.progress_mut() = Progress::Failed(error);
        task
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.landing().state.load(Ordering::Acquire) & ENDED != 0
    }

    pub fn cancel(&self) {
        if let Progress::Posted { dispatcher, stop: Stop::Cancel(id), .. } = self.progress() {
            dispatcher.endpoint.cancel(*id);
        }
    }

    #[inline]
    pub fn poll(&mut self, waker: &Waker) -> Poll<()> {
        if self.has_ended() { Poll::Ready(()) } else { self.wait(waker) }
    }

    fn wait(&mut self, waker: &Waker) -> Poll<()> {
        let Progress::Posted { dispatcher, waiting_since, .. } = self.progress() else {
            return Poll::Ready(());
        };
        let parking = &dispatcher.parking;
        if waiting_since.is_none() && parking.is_brisk() && self.ends_soon(dispatcher) {
            return Poll::Ready(());
        }
        dispatcher.poll();
        if self.has_ended() {
            parking.set_brisk(waiting_since.is_none_or(|since| since.elapsed() < BUSY_WINDOW));
            return Poll::Ready(());
        }
        parking.set_brisk(false);
        if waiting_since.is_some_and(|since| since.elapsed() >= BUSY_WINDOW) {
            return self.park(dispatcher, waker);
        }
        parking.give_way();
        if let Progress::Posted { waiting_since, .. } = self.progress_mut() {
            waiting_since.get_or_insert_with(Instant::now);
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    /// Only before the task has parked, when nobody needs to hear of its end.
    #[inline(always)]
    fn ends_soon(&self, dispatcher: &Dispatcher) -> bool {
        let landing = self.landing();
        (0..FIRST_CHECKS).any(|_| {
            dispatcher.poll_settling(
                #[inline(always)]
                |waiter, completion| {
                    let mine = ptr::addr_eq(waiter, landing);
                    if mine {
                        // SAFETY: this is its one entry.
                        unsafe { landing.completion.get().write(MaybeUninit::new(*completion)) };
                        landing.state.store(ENDED, Ordering::Relaxed);
                    }
                    mine
                },
            );
            self.has_ended()
        })
    }

    fn park(&self, dispatcher: &Open, waker: &Waker) -> Poll<()> {
        dispatcher.parking.park(self.context(), waker.clone());
        if self.landing().state.fetch_or(PARKED, Ordering::AcqRel) & ENDED != 0 {
            dispatcher.parking.forget(self.context());
            return Poll::Ready(());
        }
        dispatcher.arm();
        Poll::Pending
    }

    /// The entry of a task that has ended, or its error.
    #[inline(always)]
    pub fn outcome(&self) -> Result<&Completion> {
        assert!(self.has_ended());
        // SAFETY: unless the post failed, it was written before the task ended.
        let completion = || unsafe { (*self.landing().completion.get()).assume_init_ref() };
        match self.progress() {
            Progress::Posted { dispatcher, .. } => {
                dispatcher.check(completion()).map(|()| completion())
            }
            Progress::Failed(error) => Err(error.clone()),
            Progress::Unused => unreachable!("the task was posted"),
        }
    }

    /// Only once it has ended.
    #[inline(always)]
    pub fn finish(mut self) {
        *self.progress_mut() = Progress::Unused;
        self.landing().state.store(0, Ordering::Relaxed);
        self.recycle();
    }

    /// Withdraws the operation if that is possible, and keeps `buffer` until it has ended.
    #[cold]
    pub fn abandon(mut self, buffer: Box<dyn Send>) {
        self.cancel();
        let progress = mem::replace(self.progress_mut(), Progress::Unused);
        let Progress::Posted { dispatcher, .. } = progress else { return };
        let (context, landing) = (self.context(), self.0.as_ptr());
        let waker = dispatcher.parking.forget(context);
        dispatcher.parking.adopt(context, (self, buffer));
        // SAFETY: the dispatcher frees it only once it is marked, which is the last use here.
        if unsafe { (*landing).state.fetch_or(ABANDONED, Ordering::AcqRel) } & ENDED != 0 {
            dispatcher.parking.release(context);
        }
        // Only now, as a waker's destructor may panic.
        drop(waker);
        // So that a loop which only drops futures does not pile them up.
        dispatcher.poll();
    }

    #[cold]
    fn allocate() -> Self {
        let landing = Landing {
            waiter: Waiter::new(Landing::deliver),
            state: AtomicU8::new(0),
            completion: UnsafeCell::new(MaybeUninit::uninit()),
            progress: UnsafeCell::new(Progress::Unused),
        };
        Self(Box::leak(Box::new(landing)).into())
    }

    #[inline(always)]
    fn recycle(self) {
        let _ = SPARE.try_with(
            #[inline(always)]
            |spare| spare.set(Some(self)),
        );
    }

    #[inline(always)]
    fn context(&self) -> u64 {
        context_of(self.0.as_ptr())
    }

    #[inline(always)]
    fn landing(&self) -> &Landing {
        // SAFETY: it lives as long as `self`.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn progress(&self) -> &Progress {
        // SAFETY: only the task touches it.
        unsafe { &*self.landing().progress.get() }
    }

    #[inline(always)]
    fn progress_mut(&mut self) -> &mut Progress {
        // SAFETY: only the task touches it.
        unsafe { &mut *self.landing().progress.get() }
    }
}
