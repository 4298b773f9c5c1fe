//! What an endpoint's handles and its progress thread share, and the one way into the engine.

use std::{
    hint::cold_path,
    io::Write,
    mem::MaybeUninit,
    os::unix::net::UnixStream,
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    task::Waker,
};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    lock::{BiasedLock, Guard},
    sentry::Sentry,
};
use crate::{completion::Completion, engine::Engine};

/// Somebody to wake, once, at the next entry or counter change.
pub struct Sleeper {
    pub waker: Waker,
    /// An unexpected message is worth a wake-up too.
    pub curious: bool,
}

pub struct Locked {
    pub engine: Engine,
    pub sleepers: Vec<Sleeper>,
    /// Counts the application's calls.
    pub calls: u32,
    /// The progress thread is looking in from time to time, and needs no prompting.
    pub attended: bool,
    pub auto_progress: bool,
}

impl Locked {
    /// Whether the progress thread has to step in when the application stays away.
    pub fn needs_attendance(&self) -> bool {
        self.auto_progress || !self.sleepers.is_empty() || self.engine.has_duties()
    }
}

pub struct Core {
    pub locked: BiasedLock<Locked>,
    /// Counts the application's polls. Written under the lock.
    pub polls: AtomicU32,
    /// Counts rounds of progress in which something happened. Written under the lock.
    pub activity: AtomicU32,
    /// Time has passed, so the next poll should tick the engine and overlook nothing.
    pub overdue: AtomicBool,
    /// The application has gone to sleep, so the thread need not wait to see that it is away.
    pub handed_over: AtomicBool,
    pub stopping: AtomicBool,
    pub crowded: AtomicBool,
    /// Wakes the progress thread, if there is one.
    pub prompt: Option<UnixStream>,
    pub sentry: Mutex<Sentry>,
}

#[inline(always)]
pub fn bump(count: &AtomicU32) {
    count.store(count.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
}

impl Core {
    /// Runs one of the application's calls.
    #[inline(always)]
    pub fn call<R>(&self, call: impl FnOnce(&mut Locked) -> R) -> R {
        let mut locked = self.locked.lock();
        locked.calls = locked.calls.wrapping_add(1);
        let result = call(&mut locked);
        if (locked.engine.stirred() & !locked.attended) | !locked.sleepers.is_empty() {
            cold_path();
            self.leave_with_care(locked);
        }
        result
    }

    /// Tries one of the engine's shortcuts, which leave nothing for the progress thread or for
    /// sleepers. `None` means that the full call is needed.
    #[inline(always)]
    pub fn shortcut<R>(&self, call: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        let mut locked = self.locked.try_seat()?;
        locked.calls = locked.calls.wrapping_add(1);
        call(&mut locked.engine)
    }

    /// Takes a further entry after a poll, which has seen to all else.
    #[inline(always)]
    pub fn pop(&self, to: &mut MaybeUninit<Completion>) -> bool {
        self.locked.lock().engine.reports().queue.pop(to)
    }

    #[inline(never)]
    fn leave_with_care(&self, mut locked: Guard<'_, Locked>) {
        let prompt = locked.engine.stirred() && !locked.attended && locked.needs_attendance();
        locked.attended |= prompt;
        locked.engine.calm();
        Self::leave(locked);
        if prompt {
            self.prompt();
        }
    }

    /// Unlocks, then wakes the sleepers that there is news for. Returns whether there were any.
    pub fn leave(mut locked: Guard<'_, Locked>) -> bool {
        if locked.sleepers.is_empty() {
            return false;
        }
        let news = locked.engine.take_news();
        Self::wake(locked, |sleeper| news.outcome || (news.message && sleeper.curious))
    }

    /// Wakers are the application's code, so they run, and are dropped, outside the lock.
    pub fn wake(mut locked: Guard<'_, Locked>, picks: impl Fn(&Sleeper) -> bool) -> bool {
        let woken: SmallVec<_, 4> =
            locked.sleepers.extract_if(.., |sleeper| picks(sleeper)).collect();
        drop(locked);
        woken.into_iter().map(|sleeper| sleeper.waker.wake()).count() > 0
    }

    /// One round of progress on the application's thread.
    #[inline(never)]
    pub fn progress(&self, engine: &mut Engine) -> bool {
        bump(&self.polls);
        let happened = if self.overdue.load(Ordering::Relaxed) {
            self.catch_up(engine)
        } else {
            engine.progress()
        };
        if happened {
            bump(&self.activity);
        }
        happened
    }

    #[cold]
    fn catch_up(&self, engine: &mut Engine) -> bool {
        self.overdue.store(false, Ordering::Relaxed);
        engine.tick();
        engine.progress_thoroughly(true)
    }

    /// Prints a hang report if one is due.
    pub fn keep_watch(&self) {
        let mut sentry = self.sentry.lock();
        let report = sentry.is_alert().then(|| sentry.report(&self.locked.borrow().engine));
        if let Some(report) = report.flatten() {
            // One write, so that ranks' lines do not mix.
            let _ = std::io::stderr().write_all(report.as_bytes());
        }
    }

    pub fn prompt(&self) {
        if let Some(prompt) = self.prompt.as_ref() {
            // A full socket has woken the thread already, and a closed one must raise no signal.
            let _ = socket2::SockRef::from(prompt).send_with_flags(&[0], libc::MSG_NOSIGNAL);
        }
    }
}
