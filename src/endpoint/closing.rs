//! Closing an endpoint, and what it has carried.

use std::{
    io::Write,
    sync::atomic::Ordering,
    thread,
    time::{Duration, Instant},
};

use super::{
    Endpoint, Inner,
    attendant::{Alarms, OVERDUE},
    core::Core,
};
use crate::engine::Engine;

/// With no thread there is no way to sleep, and the peer may be waiting for this very thread.
const SIMULATED_ROUNDS: usize = 10_000;
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// What one provider has carried for an endpoint. All but `received` count what it sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The provider's name.
    pub provider: &'static str,
    /// Messages and one-sided operations.
    pub messages: u64,
    /// Their payload.
    pub bytes: u64,
    /// One-sided operations alone.
    pub one_sided: u64,
    /// The RDMA reads and writes that moved payload.
    pub rdma: u64,
    /// Messages and one-sided operations from peers.
    pub received: u64,
}

fn traffic(engine: &Engine) -> Vec<Traffic> {
    let used = engine
        .tallies()
        .zip(engine.received())
        .filter(|((_, t), received)| t.messages + received > 0);
    used.map(|((provider, t), received)| Traffic {
        provider,
        messages: t.messages,
        bytes: t.bytes,
        one_sided: t.one_sided,
        rdma: t.rdma,
        received,
    })
    .collect()
}

impl Endpoint {
    /// What each provider that has had any traffic has carried for this endpoint.
    pub fn stats(&self) -> Vec<Traffic> {
        self.engine(|engine| traffic(engine))
    }

    /// Drops pending operations without entries, transmits injects and the sends that were
    /// reported complete, and hangs up. Afterwards no buffer or region is touched, and posting
    /// fails with `BadState`.
    ///
    /// A peer that computes takes what it is owed through its progress thread. One that is stopped
    /// with a full link is waited for, until it goes on or dies, or until any thread
    /// [aborts](Self::abort) it.
    pub fn close(&self) {
        self.inner.close();
    }

    /// Whether [`Self::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.core.stopping.load(Ordering::Relaxed)
    }
}

impl Inner {
    pub(super) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    fn close(&self) {
        if self.is_inherited() {
            return;
        }
        let core = &self.core;
        core.stopping.store(true, Ordering::Release);
        core.prompt();
        let attendant = self.thread.lock().as_mut().and_then(|(attendant, _)| attendant.take());
        // A waker may drop the last handle on the progress thread itself.
        if let Some(attendant) = attendant.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = attendant.join();
        }

        // Other threads that close wait here until all is over.
        let mut attendance = self.thread.lock();
        if !core.locked.borrow().engine.begin_closing() {
            return;
        }
        self.drain(attendance.take().as_ref().map(|(_, alarms)| &**alarms));
        core.sentry.lock().stand_down();
        let mut locked = core.locked.borrow();
        locked.engine.end_closing();
        drop(attendance);
        let carried = traffic(&locked.engine);
        Core::wake(locked, |_| true);

        for Traffic { provider, messages, bytes, one_sided, rdma, received } in
            carried.iter().filter(|_| self.prints_stats)
        {
            let name = &self.name;
            let rdma = if *rdma > 0 { format!(" rdma={rdma}") } else { String::new() };
            let line = format!(
                "tagwire {name}: {provider} messages={messages} bytes={bytes} one_sided={one_sided}{rdma} received={received}\n"
            );
            // One write, so that ranks' lines do not mix.
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    /// Drives the engine until it owes nothing. It sleeps unlocked, so that a peer can be aborted.
    fn drain(&self, alarms: Option<&Alarms>) {
        let mut ticked = Instant::now();
        for round in 0.. {
            if alarms.is_some() && ticked.elapsed() >= OVERDUE {
                ticked = Instant::now();
                self.core.locked.borrow().engine.tick();
                self.core.keep_watch();
            }
            let mut locked = self.core.locked.borrow();
            let happened = locked.engine.progress_thoroughly(true);
            match alarms {
                _ if locked.engine.owes_nothing() => break,
                None if round == SIMULATED_ROUNDS => break,
                Some(alarms) if !happened => {
                    let nap = locked.engine.doze().map_or(LONGEST_NAP, |nap| nap.min(LONGEST_NAP));
                    drop(locked);
                    alarms.await_traffic(nap);
                }
                _ => {}
            }
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The thread does not exist here, and the engine may have been copied in mid-step.
            std::mem::forget((self.core.clone(), self.thread.get_mut().take()));
        }
        self.close();
    }
}
