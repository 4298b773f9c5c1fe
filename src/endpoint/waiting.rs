//! Reading the completion queue, and waiting for it.
//!
//! Only the progress thread ever sleeps on the providers. Any other sleeper hands the engine over
//! to it and leaves a waker, and so is not woken by the protocol's own steps.

use std::{
    io::{Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, atomic::Ordering},
    task::{Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use super::{
    Endpoint,
    builder::wake_up_pair,
    core::{Core, Sleeper},
};
use crate::{
    completion::Completion,
    engine::closed,
    error::{Error, ErrorKind, Result},
};

/// Polls between offers of the core to other threads, unless crowded.
const SPINS: u32 = 256;
/// How long nothing has to happen before a waiter sleeps: several times what sleeping costs.
const PATIENCE: Duration = Duration::from_micros(300);
/// When crowded, a peer's turn on the core can be a long time coming.
const CROWDED_PATIENCE: Duration = Duration::from_millis(3);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) struct Descriptor {
    writer: UnixStream,
    reader: UnixStream,
}

impl Wake for Descriptor {
    fn wake(self: Arc<Self>) {
        // A full socket is readable already.
        let _ = (&self.writer).write(&[0]);
    }
}

impl Endpoint {
    /// Drives progress once, leaving the queue unread. Returns whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        self.engine(|engine| self.core.progress(engine))
    }

    /// A number that changes whenever progress gets anything done, with or without an entry. A
    /// runtime that waits in a loop of its own can tell from it when to give the core away.
    #[inline]
    pub fn activity(&self) -> u32 {
        self.core.activity.load(Ordering::Relaxed)
    }

    /// Drives progress once and gives each entry in the queue to `each`, which may call the
    /// endpoint. Returns how many there were.
    #[inline(always)]
    pub fn poll(&self, each: impl FnMut(Completion)) -> usize {
        self.poll_settling(|_| false, each)
    }

    /// As [`Self::poll`], but first shows the entries to `settle`, which is quicker: it sees them
    /// in place, under the endpoint's lock, so it must not call the endpoint. Those from the first
    /// for which it returns false go to `each`.
    #[inline(always)]
    pub fn poll_settling(
        &self,
        settle: impl FnMut(&Completion) -> bool,
        mut each: impl FnMut(Completion),
    ) -> usize {
        let core = &*self.core;
        // One entry at a time keeps their order when `each` polls too. Returning it through the
        // lock would copy it several times over.
        let (mut entry, mut taken, mut settled) = (MaybeUninit::uninit(), 0, 0);
        let queued = core.call(
            #[inline(always)]
            |locked| {
                core.progress(&mut locked.engine);
                let queue = &mut locked.engine.reports().queue;
                if queue.is_empty() {
                    return 0;
                }
                settled = queue.settle(settle);
                usize::from(queue.pop(&mut entry)) + queue.len()
            },
        );
        while taken < queued {
            // SAFETY: `pop` has written it.
            each(unsafe { entry.assume_init() });
            taken += 1;
            if taken == queued || !core.pop(&mut entry) {
                break;
            }
        }
        settled + taken
    }

    /// Polls until there is an entry, the timeout passes or [`Self::signal`] is called. Returns how
    /// many entries `each` was given.
    pub fn wait(&self, timeout: Option<Duration>, mut each: impl FnMut(Completion)) -> usize {
        let inner = &*self.inner;
        let (signals, mut taken) = (inner.signals.load(Ordering::Acquire), 0);
        self.wait_until(timeout, || {
            taken = self.poll(&mut each);
            taken > 0
                || self.is_closed()
                || (inner.signalled.load(Ordering::Relaxed)
                    && inner.signalled.swap(false, Ordering::Acquire))
                || inner.signals.load(Ordering::Acquire) != signals
        });
        taken
    }

    /// Calls `ready`, which should poll, until it returns true; returns false on timeout.
    ///
    /// When nothing has happened for a while it sleeps until an entry, a counter change, an
    /// unexpected message or a [signal](Self::signal).
    #[inline(always)]
    pub fn wait_until(&self, timeout: Option<Duration>, mut ready: impl FnMut() -> bool) -> bool {
        let mut wait = Wait { timeout, ..Wait::default() };
        loop {
            if ready() {
                return true;
            }
            wait.spins += 1;
            if (wait.spins >= SPINS || self.core.crowded.load(Ordering::Relaxed))
                && !wait.pause(self)
            {
                return false;
            }
        }
    }

    /// Says whether the host has more busy processes than cores. If so, a wait gives its core away
    /// as soon as a poll finds nothing.
    pub fn set_crowded(&self, crowded: bool) {
        self.core.crowded.store(crowded, Ordering::Relaxed);
    }

    /// Ends every [`Self::wait`] in progress, or else the next, and wakes all other sleepers.
    pub fn signal(&self) {
        self.inner.signalled.store(true, Ordering::Release);
        self.inner.signals.fetch_add(1, Ordering::Release);
        Core::wake(self.core.locked.lock(), |_| true);
    }

    /// Returns whether the endpoint was open, its queue empty, and no counter had changed unseen.
    fn enlist(&self, waker: &Waker, curious: bool) -> bool {
        let mut sleeper = Some(Sleeper { waker: waker.clone(), curious });
        self.core.call(|locked| {
            // Closing wakes sleepers once, and nothing would wake a later one.
            if self.is_closed() {
                return false;
            }
            // With sleepers about, every call ends by taking the news.
            let stale = locked.sleepers.is_empty() && locked.engine.take_news().outcome;
            // The news of a counter may have gone to an earlier sleeper.
            let unseen = !curious && locked.engine.reports().take_unseen();
            let quiet = !stale && !unseen && locked.engine.reports().queue.is_empty();
            let known = locked.sleepers.iter().any(|other| other.waker.will_wake(waker));
            if (quiet || curious) && !known {
                locked.sleepers.extend(sleeper.take());
            }
            quiet
        })
    }

    fn hand_over(&self) {
        self.core.handed_over.store(true, Ordering::Release);
        self.core.prompt();
    }

    /// Hands the endpoint to its progress thread, which wakes `waker` once, at the next entry,
    /// counter change or signal, or on closing. Returns false, doing nothing, if there is news
    /// already or the endpoint [is closed](Self::is_closed).
    pub fn notify(&self, waker: &Waker) -> bool {
        let quiet = self.enlist(waker, false);
        if quiet {
            self.hand_over();
        }
        quiet
    }

    /// As [`Self::notify`], but the progress thread steps in only if the application stays away.
    pub(crate) fn notify_lazily(&self, waker: &Waker) -> bool {
        let quiet = self.enlist(waker, false);
        self.engine(|engine| engine.stir());
        quiet
    }

    fn wait_descriptor(&self) -> Result<&Arc<Descriptor>> {
        let made = self.inner.descriptor.get_or_init(|| {
            let (writer, reader) =
                wake_up_pair().map_err(|cause| Error::system("make a wait descriptor", cause))?;
            Ok(Arc::new(Descriptor { writer, reader }))
        });
        made.as_ref().map_err(Error::clone)
    }

    /// A descriptor for `poll` or `epoll`. After a successful [`Self::trywait`] it turns readable
    /// at the next entry, counter change or signal.
    ///
    /// # Errors
    /// `System` at the limit of open files.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.wait_descriptor()?.reader.as_fd())
    }

    /// Call before every sleep on [`Self::descriptor`].
    ///
    /// # Errors
    /// `Again` if there is news: read the queue and the counters, then retry. `BadState` once the
    /// endpoint is closed.
    pub fn trywait(&self) -> Result<()> {
        let descriptor = self.wait_descriptor()?;
        while (&descriptor.reader).read(&mut [0; 64]).is_ok_and(|len| len == 64) {}
        match self.notify(&descriptor.clone().into()) {
            true => Ok(()),
            false if self.is_closed() => Err(closed()),
            false => Err(ErrorKind::Again.into()),
        }
    }
}

/// How far a wait has got from spinning towards sleep.
#[derive(Default)]
struct Wait {
    spins: u32,
    timeout: Option<Duration>,
    /// Set at the first pause, so that a short wait reads no clock.
    started: Option<Instant>,
    quiet_since: Option<(Instant, u32)>,
    /// A waker is in place and `ready` has been asked since.
    enlisted: bool,
}

impl Wait {
    /// Yields or sleeps. Returns false once the time is up.
    #[inline(never)]
    fn pause(&mut self, endpoint: &Endpoint) -> bool {
        thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
        let (core, now) = (&*endpoint.core, Instant::now());
        let waited = now - *self.started.get_or_insert(now);
        let left = self.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited));
        if left.is_zero() {
            return false;
        }
        let (activity, crowded) =
            (core.activity.load(Ordering::Relaxed), core.crowded.load(Ordering::Relaxed));
        let quiet =
            self.quiet_since.filter(|&(_, seen)| seen == activity).map(|(since, _)| now - since);
        let patience = if crowded { CROWDED_PATIENCE } else { PATIENCE };
        match quiet {
            Some(quiet) if quiet >= patience && core.prompt.is_some() => {
                if std::mem::take(&mut self.enlisted) {
                    endpoint.hand_over();
                    thread::park_timeout(left.min(Duration::from_secs(3600)));
                } else {
                    // A thread that is ending has no waker, and goes on spinning.
                    self.enlisted = WAKER.try_with(|waker| endpoint.enlist(waker, true)).is_ok();
                }
                return true;
            }
            Some(_) => thread::yield_now(),
            None => {
                if self.quiet_since.replace((now, activity)).is_none() {
                    thread::yield_now();
                }
                self.enlisted = false;
            }
        }
        self.spins = SPINS / 2;
        true
    }
}
