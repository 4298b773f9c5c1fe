//! Runs a job's ranks on this host.
//!
//! The command is two processes, so that killing either leaves the other to clean up: the one that
//! the user started only waits and passes signals on, and its child supervises the ranks.

mod cores;
mod descendants;
mod output;
mod ranks;
mod signals;
mod supervisor;

use std::ffi::OsString;
use std::process::{self, ExitCode};

use anyhow::Result;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, fork};
use rustix::process::{Pid, WaitOptions, WaitStatus, getpid, waitpid};

use descendants::Descendants;
use signals::Signals;

pub struct Job {
    pub ranks: usize,
    pub prefix: bool,
    pub bind: bool,
    pub command: Vec<OsString>,
}

/// Must be called before the process has started a thread.
pub fn run(job: &Job) -> Result<ExitCode> {
    let signals = Signals::catch()?;
    let descendants = Descendants::adopt()?;
    let front = getpid();
    // SAFETY: the process has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        descendants::follow_parent(front, signals::PARENT_DIED)?;
        process::exit(supervisor::supervise(job, &signals)?.into());
    };
    let supervisor = Pid::from_raw(child.as_raw()).expect("a child's id is positive");
    let mut interrupted = false;
    let status = loop {
        if let Some((_, status)) = waitpid(Some(supervisor), WaitOptions::NOHANG)? {
            break status;
        }
        if let Some(caught) = signals.next(None)? {
            interrupted |= caught.signal == Signal::SIGINT;
            caught.pass_to([supervisor]);
        }
    };
    descendants.kill_all();
    // A shell stops its script only if the command died of the interrupt.
    if interrupted {
        signals.die_of(Signal::SIGINT)?;
    }
    Ok(exit_code(status).into())
}

/// The status as a shell reports it.
fn exit_code(status: WaitStatus) -> u8 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1)
        as u8
}
