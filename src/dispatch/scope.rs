//! Non-blocking operations on borrowed buffers.
//!
//! The scope, not the request, owns each operation, so dropping or forgetting a request changes
//! nothing about when its buffer is free.

use std::{
    cell::{Cell, RefCell},
    fmt,
    marker::PhantomData,
    ptr,
    rc::Rc,
    time::Duration,
};

use super::{
    AbortOnUnwind, Dispatcher, Driver, Operation, SUCCESS, Slot, Started, context_of,
    operation::Stop,
};
use crate::{Buffer, Completion, Error, ErrorKind, Result};

/// How long a failed scope lets its sends and one-sided operations run before it drops their peers.
const GRACE: Duration = Duration::from_secs(10);
/// The most slots that a thread keeps for its next scope.
const KEPT_SLOTS: usize = 4096;

/// Non-blocking operations that borrow their buffers. Made by [`Group::scope`](crate::Group::scope).
///
/// A buffer stays borrowed until the scope ends, or until [`Request::wait`] hands it back. So it
/// cannot be freed in flight:
///
/// ```compile_fail,E0505
/// # let world = tagwire::join().unwrap();
/// let data = vec![1u8; 8];
/// world.scope(|scope| {
///     std::mem::forget(world.start_send(scope, 0, 0, &data)?);
///     drop(data);
///     Ok(())
/// });
/// ```
///
/// or go out of scope:
///
/// ```compile_fail,E0597
/// # let world = tagwire::join().unwrap();
/// world.scope(|scope| {
///     let mut inner = [0u8; 8];
///     world.start_recv(scope, 0, 0, &mut inner)?;
///     Ok(())
/// });
/// ```
///
/// or be written while it is being sent:
///
/// ```compile_fail,E0506
/// # let world = tagwire::join().unwrap();
/// let mut data = [1u8; 8];
/// world.scope(|scope| {
///     world.start_send(scope, 0, 0, &data)?;
///     data[0] = 2;
///     Ok(())
/// });
/// ```
///
/// or be read while it is being filled:
///
/// ```compile_fail,E0503
/// # let world = tagwire::join().unwrap();
/// let mut data = [0u8; 8];
/// world.scope(|scope| {
///     drop(world.start_recv(scope, 0, 0, &mut data)?);
///     Ok(data[0])
/// });
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    ledger: Ledger<'env>,
    /// Both lifetimes are invariant, as in `std::thread::Scope`.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

struct Ledger<'a> {
    dispatcher: &'a Dispatcher,
    slots: RefCell<Slots>,
}

#[derive(Default)]
struct Slots {
    /// The `Rc` is never shared. Unlike a `Box`, it may move while an operation points into it.
    entries: Vec<(Rc<Slot>, Option<Stop>)>,
    /// Entries from here on are unused by this scope.
    used: usize,
    /// Entries below `used` whose requests were waited for.
    free: Vec<usize>,
}

thread_local!(static SPARE: Cell<Slots> = Cell::default());

impl<'scope, 'env> Scope<'scope, 'env> {
    pub(crate) fn run<R>(
        dispatcher: &'env Dispatcher,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> Result<R>,
    ) -> Result<R> {
        let slots = RefCell::new(SPARE.try_with(Cell::take).unwrap_or_default());
        // If the body fails or panics, dropping the ledger winds its operations down.
        let scope = Scope { ledger: Ledger { dispatcher, slots }, lifetimes: PhantomData };
        let value = body(&scope)?;
        scope.ledger.settle().map(|()| value)
    }

    /// Posts `operation`. Once it has succeeded, `finish` makes the request's result from `buffer`.
    ///
    /// # Safety
    /// The operation's buffers are valid for `'scope`, and `finish` may be called as just said.
    #[inline(always)]
    pub(crate) unsafe fn start<R>(
        &'scope self,
        dispatcher: &Dispatcher,
        operation: impl Operation,
        buffer: Buffer,
        finish: Finish<R>,
    ) -> Result<Request<'scope, R>> {
        let ledger = &self.ledger;
        if !ptr::eq(dispatcher, ledger.dispatcher) {
            return Err(Error::invalid("this scope was opened on a group of another job"));
        }
        let (index, slot) = ledger.slots.borrow_mut().take();
        // SAFETY: the caller's promise; and the ledger keeps the slot until it has ended.
        let stop = match unsafe { operation.post(dispatcher, context_of(slot)) } {
            Ok(Started::Pending(stop)) => stop,
            Ok(Started::Succeeded) => {
                ledger.slots.borrow_mut().free.push(index);
                return Ok(Request { ledger, index: None, buffer, finish });
            }
            Ok(Started::Ended(completion)) => {
                // SAFETY: no entry follows, so nobody else ends the slot.
                unsafe { Slot::end(slot, &completion) };
                Stop::Never
            }
            Err(error) => {
                ledger.slots.borrow_mut().free.push(index);
                return Err(error);
            }
        };
        ledger.slots.borrow_mut().entries[index].1 = Some(stop);
        Ok(Request { ledger, index: Some(index), buffer, finish })
    }
}

impl Slots {
    #[inline]
    fn take(&mut self) -> (usize, *const Slot) {
        let index = self.free.pop().unwrap_or_else(|| {
            self.used += 1;
            self.used - 1
        });
        if index == self.entries.len() {
            self.entries.push((Rc::new(Slot::new()), None));
        }
        let slot = &self.entries[index].0;
        // SAFETY: the ledger only ever copies completions out.
        unsafe { slot.reset() };
        (index, Rc::as_ptr(slot))
    }

    /// How to stop each operation that has not ended.
    fn pending(&self) -> impl Iterator<Item = Stop> {
        self.entries[..self.used]
            .iter()
            .filter_map(|(slot, stop)| stop.filter(|_| !slot.has_ended()))
    }
}

impl Ledger<'_> {
    #[inline]
    fn has_ended(&self, index: usize) -> bool {
        let (slot, stop) = &self.slots.borrow().entries[index];
        stop.is_none() || slot.has_ended()
    }

    /// Waits for an entry's operation and takes its outcome, unless that has been done.
    #[inline]
    fn collect(&self, index: usize) -> Option<Completion> {
        if !self.has_ended(index) {
            self.dispatcher.wait_until(None, || self.has_ended(index));
        }
        let (slot, stop) = &mut self.slots.borrow_mut().entries[index];
        stop.take().and_then(|_| slot.completion().copied())
    }

    /// Waits for all that is left, and returns the first failure.
    fn settle(&self) -> Result<()> {
        let used = self.slots.borrow().used;
        let mut outcome = Ok(());
        for completion in (0..used).filter_map(|index| self.collect(index)) {
            outcome = outcome.and_then(|()| self.dispatcher.check(&completion));
        }
        self.slots.borrow_mut().used = 0;
        outcome
    }

    /// Receives stay posted while the sends finish, or two failed scopes could wait on each other.
    #[cold]
    fn wind_down(&self) {
        let (endpoint, slots) = (&self.dispatcher.endpoint, self.slots.borrow());
        let only_receives = || slots.pending().all(|stop| matches!(stop, Stop::Cancel(_)));
        self.dispatcher.wait_until(Some(GRACE), only_receives);
        let stop = |stop| match stop {
            Stop::Cancel(id) => endpoint.cancel(id),
            Stop::Abort(peer) => drop(endpoint.abort(peer)),
            // SAFETY: the scope borrows the group.
            Stop::GiveUp(driver) => unsafe { Driver::cancel(driver, self.dispatcher) },
            Stop::Never => {}
        };
        slots.pending().for_each(stop);
        drop(slots);
        let _ = self.settle();
    }
}

impl Drop for Ledger<'_> {
    fn drop(&mut self) {
        if self.slots.get_mut().used > 0 {
            let guard = AbortOnUnwind;
            self.wind_down();
            std::mem::forget(guard);
        }
        let mut slots = self.slots.take();
        slots.free.clear();
        if slots.entries.len() <= KEPT_SLOTS {
            let _ = SPARE.try_with(|spare| spare.set(slots));
        }
    }
}

type Finish<R> = unsafe fn(&Completion, Buffer) -> Result<R>;

/// An operation in a [`Scope`], whose result is an `R`.
///
/// It need not be kept: the scope waits for the operation and reports its failure.
///
/// ```
/// use std::time::Duration;
///
/// let world = tagwire::join()?;
/// let mut inbox = [0u8; 4];
/// world.scope(|scope| {
///     let request = world.start_recv(scope, tagwire::Any, 9, &mut inbox)?;
///     assert!(!request.ends_within(Duration::from_millis(1)));
///     assert!(request.cancel()?.is_none());
///     Ok(())
/// })?;
/// # Ok::<(), tagwire::Error>(())
/// ```
pub struct Request<'scope, R = ()> {
    ledger: &'scope Ledger<'scope>,
    /// None if the operation succeeded as it was posted, with nothing to tell.
    index: Option<usize>,
    buffer: Buffer,
    finish: Finish<R>,
}

impl<R> Request<'_, R> {
    /// Blocks until the operation ends, and returns its result.
    #[inline]
    pub fn wait(self) -> Result<R> {
        let mut completion = SUCCESS;
        if let Some(index) = self.index {
            completion = self.ledger.collect(index).expect("a request is waited for once");
            self.ledger.slots.borrow_mut().free.push(index);
        }
        self.ledger.dispatcher.check(&completion)?;
        // SAFETY: the operation has succeeded, as the promise made to `start` requires.
        unsafe { (self.finish)(&completion, self.buffer) }
    }

    /// Makes progress once, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.ledger.dispatcher.poll();
        self.has_ended()
    }

    /// Blocks for at most `timeout`, and says whether the operation has ended.
    pub fn ends_within(&self, timeout: Duration) -> bool {
        self.ledger.dispatcher.wait_until(Some(timeout), || self.has_ended())
    }

    /// Withdraws a receive that no message has matched, and returns `None`. Anything else cannot
    /// be withdrawn, so it is waited for.
    pub fn cancel(self) -> Result<Option<R>> {
        let stop = self.index.and_then(|index| self.ledger.slots.borrow().entries[index].1);
        let Some(Stop::Cancel(id)) = stop else { return self.wait().map(Some) };
        self.ledger.dispatcher.endpoint.cancel(id);
        match self.wait() {
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Blocks until one of `requests` ends, removes it, and returns where it was and its result.
    /// Returns `None` if there are none.
    ///
    /// # Panics
    /// If the requests belong to more than one job.
    pub fn wait_any(requests: &mut Vec<Self>) -> Option<(usize, Result<R>)> {
        let dispatcher = requests.first()?.ledger.dispatcher;
        let same_job = |request: &Self| ptr::eq(request.ledger.dispatcher, dispatcher);
        assert!(requests.iter().all(same_job), "the requests belong to different jobs");
        let mut found = None;
        dispatcher.wait_until(None, || {
            found = requests.iter().position(Self::has_ended);
            found.is_some()
        });
        found.map(|index| (index, requests.remove(index).wait()))
    }

    fn has_ended(&self) -> bool {
        self.index.is_none_or(|index| self.ledger.has_ended(index))
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for Request<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("ended", &self.has_ended()).finish_non_exhaustive()
    }
}
