//! Drives a group's [`Team`], on whichever thread has an entry for it.
//!
//! Any call to the endpoint may wake a sleeper that polls, so entries can come while the team is
//! locked, on the same thread too. They wait in an inbox, which the lock's holder sees to.

use std::{
    mem, ptr,
    sync::{Arc, Weak},
    task::{Wake, Waker},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    AbortOnUnwind, Dispatcher, Operation, Slot, Started, Waiter, context_of, operation::Stop,
};
use crate::{
    Completion, Error, ErrorKind, Kind, Result, Source,
    collective::{Call, Contexts, Member, Progress, Team},
};

/// How long a blocked caller watches shared memory. The endpoint would put it to sleep soon after.
const WATCH: Duration = Duration::from_micros(250);
const CROWDED_WATCH: Duration = Duration::from_micros(2500);

static IGNORED: Waiter = Waiter::new(|_, _, _| {});

/// Keeps the drivers that have calls under way and no caller blocked on them, by context.
pub(super) type Unattended = Mutex<HashMap<u64, Arc<Driver>>>;

#[repr(C)]
pub(crate) struct Driver {
    waiter: Waiter,
    inbox: Mutex<Vec<Completion>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Made by the first call.
    team: Option<Team>,
    /// The inbox's other vector.
    mail: Vec<Completion>,
    /// A blocked caller keeps advancing the team, so it need not park.
    watched: bool,
    /// It is among the dispatcher's [`Unattended`].
    listed: bool,
}

impl Default for Driver {
    fn default() -> Self {
        let waiter = Waiter::new(Self::deliver);
        Self { waiter, inbox: Mutex::default(), state: Mutex::default() }
    }
}

/// A call on a group.
pub(crate) struct Collect<'a, M> {
    pub dispatcher: &'a Arc<Dispatcher>,
    pub driver: &'a Arc<Driver>,
    pub rank: usize,
    pub members: M,
    pub call: &'a Call,
}

impl<'a, M: Iterator<Item = Member>> Collect<'a, M> {
    /// Locks the team and has `start` give it the call.
    #[inline]
    fn start<R>(
        self,
        start: impl FnOnce(&mut Team, &Call) -> Result<R>,
    ) -> Result<(MutexGuard<'a, State>, R)> {
        let mut state = self.driver.state.lock();
        let team = match &mut state.team {
            Some(team) => team,
            none => {
                let (team, ignored) = (self.driver.context(), context_of(&IGNORED));
                let (endpoint, members) = (&self.dispatcher.endpoint, self.members.collect());
                none.insert(Team::new(endpoint, self.rank, members, Contexts { team, ignored })?)
            }
        };
        let started = start(team, self.call)?;
        Ok((state, started))
    }

    /// Blocks until the call ends. After `timeout` it gives up, which ends it promptly.
    ///
    /// # Safety
    /// The call's memory is valid until this returns.
    #[inline]
    pub unsafe fn run(self, timeout: Option<Duration>) -> Result<()> {
        let (dispatcher, driver, slot) = (self.dispatcher, self.driver, Slot::new());
        let is_crowded = dispatcher.parking.crowded;
        // SAFETY: the caller's promise; and `slot` and the driver stay until the call has ended.
        let started = self.start(|team, call| unsafe {
            if call.plain().is_some_and(|plain| team.try_now(plain, is_crowded)) {
                return Ok(true);
            }
            team.start(call, context_of(&slot)).map(|()| false)
        });
        let (mut state, has_ended) = started.inspect_err(|_| driver.nudge(dispatcher))?;
        state.watched = true;
        let guard = AbortOnUnwind;
        driver.advance(state, dispatcher);
        if !has_ended && !slot.has_ended() {
            driver.attend(dispatcher, &slot, timeout);
        }
        mem::forget(guard);
        match slot.completion().and_then(|completion| completion.error) {
            None => Ok(()),
            Some(_) => driver.with(dispatcher, |state| state.team().outcome()),
        }
    }
}

impl<M: Iterator<Item = Member>> Operation for Collect<'_, M> {
    unsafe fn post(self, _: &Dispatcher, context: u64) -> Result<Started> {
        let (dispatcher, driver) = (self.dispatcher, self.driver);
        // SAFETY: the caller's promise; and the dispatcher keeps the driver.
        let started = self.start(|team, call| unsafe { team.start(call, context) });
        let (mut state, ()) = started.inspect_err(|_| driver.nudge(dispatcher))?;
        state.watched = false;
        let first = !mem::replace(&mut state.listed, true);
        if first {
            dispatcher.unattended.lock().insert(driver.context(), Arc::clone(driver));
        }
        let guard = AbortOnUnwind;
        driver.advance(state, dispatcher);
        if first {
            let (dispatcher, starter) = (Arc::downgrade(dispatcher), thread::current().id());
            Arc::new(Background { dispatcher, driver: driver.context(), starter }).enlist();
        }
        mem::forget(guard);
        Ok(Started::Pending(Stop::GiveUp(driver.context())))
    }
}

impl State {
    fn team(&mut self) -> &mut Team {
        self.team.as_mut().expect("a call has been started")
    }
}

impl Driver {
    fn context(self: &Arc<Self>) -> u64 {
        context_of(Arc::as_ptr(self))
    }

    fn attend(self: &Arc<Self>, dispatcher: &Dispatcher, slot: &Slot, timeout: Option<Duration>) {
        let began = timeout.map(|timeout| (Instant::now(), timeout));
        let left = || began.map(|(at, timeout)| timeout.saturating_sub(at.elapsed()));
        let watch = if dispatcher.parking.crowded { CROWDED_WATCH } else { WATCH };
        let mut position = None;
        while left() != Some(Duration::ZERO) {
            let advanced = || {
                self.nudge(dispatcher);
                slot.has_ended()
            };
            if dispatcher.wait_until(Some(watch), advanced) {
                return;
            }
            let now = self.with(dispatcher, |state| state.team().position());
            if position.replace(now) == Some(now) {
                break;
            }
        }
        self.with(dispatcher, |state| state.watched = false);
        if !dispatcher.wait_until(left(), || slot.has_ended()) {
            let message = format!(
                "a collective call did not end within {:?}; some rank is late or never made it",
                timeout.unwrap_or_default()
            );
            let error = Error::new(ErrorKind::TimedOut, message);
            self.with(dispatcher, |state| state.team().give_up(error));
            dispatcher.wait_until(None, || slot.has_ended());
        }
    }

    fn with<R>(self: &Arc<Self>, dispatcher: &Dispatcher, work: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = work(&mut state);
        self.advance(state, dispatcher);
        result
    }

    /// Advances the team, unless somebody is at it.
    #[inline]
    fn nudge(self: &Arc<Self>, dispatcher: &Dispatcher) {
        if let Some(state) = self.state.try_lock() {
            self.advance(state, dispatcher);
        }
    }

    /// Every hold of the lock ends here, so that no entry is left in the inbox.
    fn advance<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>, dispatcher: &Dispatcher) {
        loop {
            let mut ended = SmallVec::<Completion, 1>::new();
            let State { team: Some(team), mail, watched, listed } = &mut *state else { return };
            for entry in mail.drain(..) {
                match entry.kind {
                    Kind::Release => team.give_up(ErrorKind::Cancelled.into()),
                    _ => team.deliver(&entry),
                }
            }
            loop {
                match team.advance() {
                    Progress::Ended(context, outcome) => {
                        let source = team.culprit().map_or(Source::None, Source::Peer);
                        let error = outcome.err().map(|error| error.kind());
                        ended.push(Completion {
                            error,
                            ..Completion::new(Kind::Flush, context, source, 0)
                        });
                    }
                    Progress::Watching if !*watched => team.park(),
                    Progress::Idle if mem::take(listed) => {
                        dispatcher.unattended.lock().remove(&self.context());
                    }
                    _ => break,
                }
            }
            drop(state);
            ended.iter().for_each(|completion| dispatcher.deliver(completion));

            let mut inbox = self.inbox.lock();
            let Some(next) = (!inbox.is_empty()).then(|| self.state.try_lock()).flatten() else {
                return;
            };
            state = next;
            mem::swap(&mut state.mail, &mut inbox);
        }
    }

    /// Fails the calls of the driver with this context.
    ///
    /// # Safety
    /// The driver is alive.
    pub(super) unsafe fn cancel(context: u64, dispatcher: &Dispatcher) {
        // No collective posts a multi-receive, so this kind is free to stand for it.
        let entry = Completion::new(Kind::Release, context, Source::None, 0);
        // SAFETY: the caller's promise.
        unsafe { Self::deliver(ptr::with_exposed_provenance(context as usize), dispatcher, &entry) }
    }

    unsafe fn deliver(waiter: *const Waiter, dispatcher: &Dispatcher, completion: &Completion) {
        // SAFETY: a driver lives in an `Arc` while its call is under way, and this may end the call.
        let driver = unsafe {
            Arc::increment_strong_count(waiter.cast::<Self>());
            Arc::from_raw(waiter.cast::<Self>())
        };
        driver.inbox.lock().push(*completion);
        driver.nudge(dispatcher);
    }
}

/// Lets the progress thread deliver an unattended driver's entries while the application computes.
struct Background {
    dispatcher: Weak<Dispatcher>,
    driver: u64,
    starter: ThreadId,
}

impl Background {
    fn enlist(self: Arc<Self>) {
        let Some(dispatcher) = self.dispatcher.upgrade() else { return };
        let (endpoint, waker) = (&dispatcher.endpoint, Waker::from(Arc::clone(&self)));
        // While the application polls, handing the endpoint over would only get in its way.
        let is_about = thread::current().id() == self.starter;
        while !endpoint.is_closed() && dispatcher.unattended.lock().contains_key(&self.driver) {
            if if is_about { endpoint.notify_lazily(&waker) } else { endpoint.notify(&waker) } {
                return;
            }
            dispatcher.poll();
        }
    }
}

impl Wake for Background {
    fn wake(self: Arc<Self>) {
        self.enlist();
    }
}
