//! Starts the ranks.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{Pid, getpid};
use rustix::thread::sched_setaffinity;
use tagwire::launch::Rendezvous;

use super::{Job, cores, descendants, output};

#[derive(Default)]
pub struct Ranks {
    pub running: HashMap<Pid, usize>,
    pub copiers: Vec<JoinHandle<io::Result<()>>>,
}

impl Ranks {
    /// `mask` is the set of blocked signals that the ranks start with.
    pub fn start(&mut self, job: &Job, mask: SigSet) -> Result<()> {
        let shares = if job.bind { cores::divide(job.ranks)? } else { Vec::new() };
        let mut rendezvous = Rendezvous::new(job.ranks);
        let (program, supervisor) = (&job.command[0], getpid());
        for rank in 0..job.ranks {
            let mut command = Command::new(program);
            command.args(&job.command[1..]);
            rendezvous.attach(rank, &mut command)?;
            if rank > 0 {
                command.stdin(Stdio::null());
            }
            if job.prefix {
                command.stdout(Stdio::piped()).stderr(Stdio::piped());
            }
            let share = shares.get(rank).copied();
            let prepare = move || {
                share.map_or(Ok(()), |share| sched_setaffinity(None, &share))?;
                mask.thread_set_mask()?;
                descendants::follow_parent(supervisor, Signal::SIGKILL)
            };
            // SAFETY: `prepare` only makes system calls.
            let started = unsafe { command.pre_exec(prepare) }.spawn();
            let child = started.with_context(|| format!("cannot start {}", program.display()))?;
            self.running.insert(Pid::from_child(&child), rank);
            if let (Some(stdout), Some(stderr)) = (child.stdout, child.stderr) {
                self.copiers.push(output::prefix(rank, stdout, io::stdout())?);
                self.copiers.push(output::prefix(rank, stderr, io::stderr())?);
            }
        }
        // Its failures are told to the ranks that wait in it; a program need not join at all.
        thread::Builder::new().spawn(|| rendezvous.serve())?;
        Ok(())
    }
}
