//! Signals as events to wait for.

use std::fs;
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::Result;
use nix::errno::Errno;
use nix::libc::SI_KERNEL;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::Pid;

/// What the supervisor gets when the process that the user started is gone.
pub const PARENT_DIED: Signal = Signal::SIGPWR;

pub struct Signals {
    descriptor: SignalFd,
    /// The mask that the process started with, for its children.
    pub original: SigSet,
}

#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// It came from the keyboard, so the whole process group has it already.
    typed: bool,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        // SAFETY: no handler is installed. Were it ignored, children could not be waited for.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        // What nohup or the shell has set to be ignored stays so.
        let status = fs::read_to_string("/proc/self/status")?;
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored = u128::from_str_radix(ignored.unwrap_or("0").trim(), 16)?;
        let wanted: SigSet =
            [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, PARENT_DIED]
                .into_iter()
                .filter(|&signal| ignored >> (signal as i32 - 1) & 1 == 0)
                .collect();
        let original = wanted.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let descriptor =
            SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { descriptor, original })
    }

    /// Waits for a signal. Returns `None` if a child may have ended, or at the deadline.
    pub fn next(&self, deadline: Option<Instant>) -> Result<Option<Caught>> {
        let left = deadline.map(|at| at.saturating_duration_since(Instant::now()).as_millis() + 1);
        let timeout = left.map_or(Ok(PollTimeout::NONE), PollTimeout::try_from)?;
        match poll(&mut [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)], timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let Some(info) = self.descriptor.read_signal()? else { return Ok(None) };
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        let typed = info.ssi_code == SI_KERNEL && matches!(signal, SIGINT | SIGQUIT);
        Ok((signal != SIGCHLD).then_some(Caught { signal, typed }))
    }

    pub fn die_of(&self, signal: Signal) -> Result<()> {
        raise(signal)?;
        Ok(SigSet::from(signal).thread_unblock()?)
    }
}

impl Caught {
    pub fn pass_to(self, processes: impl IntoIterator<Item = Pid>) {
        if !self.typed {
            send(self.signal, processes);
        }
    }
}

/// `processes` are children that have not been waited for, so their ids are still theirs.
pub fn send(signal: Signal, processes: impl IntoIterator<Item = Pid>) {
    for process in processes {
        let _ = kill(nix::unistd::Pid::from_raw(process.as_raw_pid()), signal);
    }
}
