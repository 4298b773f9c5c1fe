//! Watches the ranks, and ends the job when one fails.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal::{self, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{WaitOptions, WaitStatus, wait};

use super::descendants::Descendants;
use super::ranks::Ranks;
use super::signals::{self, PARENT_DIED, Signals};
use super::{Job, exit_code};

/// After a failure, how long the other ranks have to report their own errors before SIGTERM.
const NOTICE: Duration = Duration::from_millis(500);
/// How long ranks have between being told to stop and being killed.
const GRACE: Duration = Duration::from_secs(3);
/// Failures this close together have no reliable order.
const TOGETHER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// A rank failed at this time.
    Failed(Instant),
    /// The ranks were told to stop at this time.
    Stopping(Instant),
}

/// Returns the job's exit status.
pub fn supervise(job: &Job, signals: &Signals) -> Result<u8> {
    let descendants = Descendants::adopt()?;
    let mut ranks = Ranks::default();
    let outcome = ranks.start(job, signals.original).and_then(|()| watch(&mut ranks, signals));
    descendants.kill_all();
    for copier in ranks.copiers {
        let _ = copier.join();
    }
    let (code, reason) = outcome.unwrap_or_else(|error| {
        // As a shell has it.
        let code = match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => 127,
            Some(io::ErrorKind::PermissionDenied) => 126,
            _ => 1,
        };
        (code, Some(format!("{error:#}")))
    });
    if let Some(reason) = reason {
        let _ = writeln!(io::stderr(), "tagwire: {reason}");
    }
    Ok(code)
}

/// Returns the status, and what to say about it, once the ranks have ended or had their time.
fn watch(ranks: &mut Ranks, signals: &Signals) -> Result<(u8, Option<String>)> {
    let (mut phase, mut verdict) = (Phase::Running, (0, None));
    while !ranks.running.is_empty() {
        let deadline = match phase {
            Phase::Running => None,
            Phase::Failed(at) => Some(at + NOTICE),
            Phase::Stopping(at) => Some(at + GRACE),
        };
        // Signals first: ranks that die of Ctrl-C have not failed.
        if let Some(mut caught) = signals.next(deadline)? {
            if caught.signal == PARENT_DIED {
                caught.signal = SIGTERM;
            }
            caught.pass_to(ranks.running.keys().copied());
            if !matches!(caught.signal, SIGUSR1 | SIGUSR2) && verdict.0 == 0 {
                (phase, verdict) =
                    (Phase::Stopping(Instant::now()), (128 + caught.signal as u8, None));
            }
        }
        while let Ok(Some((process, status))) = wait(WaitOptions::NOHANG) {
            let Some(rank) = ranks.running.remove(&process) else { continue };
            let code = exit_code(status);
            match phase {
                _ if code == 0 => continue,
                Phase::Running => phase = Phase::Failed(Instant::now()),
                // A rank that loses a peer exits with 1, and may be gone before that peer is.
                Phase::Failed(at) if verdict.0 == 1 && code != 1 && at.elapsed() < TOGETHER => {}
                _ => continue,
            }
            verdict = (code, Some(format!("rank {rank} {}", describe(status))));
        }
        match phase {
            Phase::Failed(at) if at.elapsed() >= NOTICE => {
                signals::send(SIGTERM, ranks.running.keys().copied());
                phase = Phase::Stopping(Instant::now());
            }
            Phase::Stopping(at) if at.elapsed() >= GRACE => break,
            _ => {}
        }
    }
    Ok(verdict)
}

fn describe(status: WaitStatus) -> String {
    match status.terminating_signal().map(|number| (number, Signal::try_from(number))) {
        Some((_, Ok(signal))) => format!("was killed by {signal}"),
        Some((number, Err(_))) => format!("was killed by signal {number}"),
        None => format!("exited with status {}", exit_code(status)),
    }
}
