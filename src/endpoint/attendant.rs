//! The progress thread. It drives the engine only while the application does not.

use std::{
    io::{self, Read},
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::{Arc, atomic::Ordering},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use smallvec::SmallVec;

use super::core::{Core, bump};
use crate::provider::Providers;

/// How long the application may stay away before the thread steps in.
const GRACE: Duration = Duration::from_micros(200);
/// Each look preempts the application if they share a core, so looks thin out while it is busy.
const LONGEST_GRACE: Duration = Duration::from_micros(1600);
/// How long to keep polling after the last thing happened, since more tends to follow.
const LINGER: Duration = Duration::from_micros(30);
/// Providers check for hang-ups by count of polls. This bounds that in time, for rare pollers.
pub const OVERDUE: Duration = Duration::from_millis(500);

/// The providers' descriptors.
pub struct Alarms {
    doorsteps: Vec<OwnedFd>,
    traffic: Vec<OwnedFd>,
}

impl Alarms {
    pub fn of(providers: &Providers) -> io::Result<Self> {
        let (mut doorsteps, mut traffic) = (Vec::new(), Vec::new());
        for descriptors in providers.descriptors() {
            doorsteps.push(descriptors.doorstep.try_clone_to_owned()?);
            traffic.push(descriptors.traffic.try_clone_to_owned()?);
        }
        Ok(Self { doorsteps, traffic })
    }

    /// Sleeps until any provider needs a poll.
    pub fn await_traffic(&self, limit: Duration) {
        sleep(None, &self.traffic, limit);
    }
}

#[derive(Clone, Copy)]
enum Woken {
    Alarm,
    Prompt,
    Timeout,
}

fn sleep(prompt: Option<&UnixStream>, alarms: &[OwnedFd], limit: Duration) -> Woken {
    let mut fds: SmallVec<_, 8> = alarms.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    fds.extend(prompt.map(|prompt| PollFd::new(prompt, PollFlags::IN)));
    // An interruption is an early wake-up, which is always safe.
    let _ = poll(&mut fds, Timespec::try_from(limit).ok().as_ref());
    let readable = |fd: &PollFd<'_>| !fd.revents().is_empty();
    let mut woken = Woken::Timeout;
    if let Some(mut prompt) = prompt.filter(|_| fds.last().is_some_and(readable)) {
        let _ = prompt.read(&mut [0; 256]);
        woken = Woken::Prompt;
    }
    if fds[..alarms.len()].iter().any(readable) { Woken::Alarm } else { woken }
}

#[derive(Clone, Copy)]
enum Duty {
    /// Nothing is pending: wait for a prompt or a new peer.
    Off,
    /// Look, after this long, whether the application is still polling.
    Watch(Duration),
    /// The application is away: sleep on the providers for at most this long.
    Serve(Duration),
}

struct Attendant {
    core: Arc<Core>,
    prompt: UnixStream,
    alarms: Arc<Alarms>,
    /// The application's counts when last seen.
    polls: u32,
    calls: u32,
    /// The application has made no call for long. Its peers may be waiting for room, to close.
    deserted: bool,
}

pub fn spawn(
    core: Arc<Core>,
    prompt: UnixStream,
    alarms: Arc<Alarms>,
) -> io::Result<JoinHandle<()>> {
    let attendant = Attendant { core, prompt, alarms, polls: 0, calls: 0, deserted: false };
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: both sets are filled before they are read. The thread inherits the full mask, so
    // that the application's signals go to the application's threads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread = thread::Builder::new().name("tagwire".into()).spawn(|| attendant.run());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        thread
    }
}

impl Attendant {
    fn run(mut self) {
        let mut duty = Duty::Off;
        let mut last_overdue = Instant::now();
        while !self.core.stopping.load(Ordering::Acquire) {
            let until_overdue = OVERDUE.saturating_sub(last_overdue.elapsed());
            let (alarms, limit) = match duty {
                Duty::Off => (&self.alarms.doorsteps, until_overdue),
                Duty::Watch(grace) => (&self.alarms.doorsteps, grace),
                Duty::Serve(limit) => (&self.alarms.traffic, limit.min(until_overdue)),
            };
            let woken = sleep(Some(&self.prompt), alarms, limit);
            if last_overdue.elapsed() >= OVERDUE {
                last_overdue = Instant::now();
                self.core.overdue.store(true, Ordering::Relaxed);
                self.core.keep_watch();
            }
            let polled = self.has_polled();
            duty = match (duty, woken) {
                _ if self.core.handed_over.swap(false, Ordering::Acquire) => self.serve(None),
                (Duty::Off | Duty::Watch(_), Woken::Alarm) => self.serve(Some(GRACE)),
                (Duty::Off, Woken::Timeout) if polled => Duty::Off,
                (Duty::Off, Woken::Timeout) => {
                    self.deserted = true;
                    self.serve(Some(GRACE))
                }
                (Duty::Watch(grace), _) if polled => Duty::Watch(longer(grace)),
                // A long post is no absence, and stepping in would hold it up.
                (Duty::Watch(grace), Woken::Timeout) if self.core.locked.is_held() => {
                    Duty::Watch(longer(grace))
                }
                (_, Woken::Prompt) => Duty::Watch(GRACE),
                (Duty::Watch(grace), Woken::Timeout) => self.serve(Some(grace)),
                (Duty::Serve(_), _) => self.serve(Some(GRACE)),
            };
        }
    }

    fn has_polled(&mut self) -> bool {
        let polls = self.core.polls.load(Ordering::Relaxed);
        std::mem::replace(&mut self.polls, polls) != polls
    }

    /// Drives the engine until it is quiet or the application is back. `grace` is `None` if the
    /// application has said that it is away.
    fn serve(&mut self, grace: Option<Duration>) -> Duty {
        let core = self.core.clone();
        let (mut visited, mut needed, mut busy_at) = (false, false, None::<Instant>);
        loop {
            let mut locked = core.locked.borrow();
            visited |= std::mem::replace(&mut self.calls, locked.calls) != locked.calls;
            self.deserted &= !visited;
            if core.overdue.swap(false, Ordering::Relaxed) {
                locked.engine.tick();
            }
            needed |= locked.needs_attendance();
            if locked.engine.progress_thoroughly(false) {
                bump(&core.activity);
                busy_at = Some(Instant::now());
            }
            let lingering = busy_at.is_some_and(|at| at.elapsed() < LINGER);
            let duty = match grace {
                // An application that is in the midst of posting would only prompt it again.
                Some(grace) if needed && visited && !locked.needs_attendance() => {
                    Some(Duty::Watch(longer(grace)))
                }
                _ if !locked.needs_attendance() && !self.deserted => Some(Duty::Off),
                _ if self.has_polled() || core.stopping.load(Ordering::Relaxed) => {
                    Some(Duty::Watch(GRACE))
                }
                _ if lingering => None,
                // Dozing is costly to undo, and an application that posts will soon be back.
                Some(grace) if visited => Some(Duty::Watch(longer(grace))),
                _ => Some(Duty::Serve(locked.engine.doze().unwrap_or(OVERDUE))),
            };
            locked.attended = matches!(duty, None | Some(Duty::Watch(_)));
            // Any call by the application may undo the dozing.
            locked.engine.stir();
            match (Core::leave(locked), duty) {
                (_, Some(duty)) => return duty,
                // The woken thread may need this core.
                (true, None) => return Duty::Watch(GRACE),
                (false, None) => thread::yield_now(),
            }
        }
    }
}

fn longer(grace: Duration) -> Duration {
    (2 * grace).min(LONGEST_GRACE)
}
