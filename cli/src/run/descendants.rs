//! Keeps track of every process that a job starts, even one that detaches itself.

use std::{fs, io};

use nix::sys::prctl;
use nix::sys::signal::{Signal, raise};
use rustix::process::{self, Pid, WaitOptions, getpid, getppid, kill_process, waitpid};

/// While this process lives, orphans among its descendants become its children.
pub struct Descendants {
    /// Children from before an exec, such as a shell's `tee`, and any that may not be killed.
    spared: Vec<Pid>,
}

impl Descendants {
    pub fn adopt() -> io::Result<Self> {
        prctl::set_child_subreaper(true)?;
        Ok(Self { spared: children() })
    }

    /// Kills them a generation at a time.
    pub fn kill_all(mut self) {
        loop {
            let mut doomed = children();
            doomed.retain(|child| !self.spared.contains(child));
            if doomed.is_empty() {
                return;
            }
            let (killed, refused): (Vec<_>, Vec<_>) = doomed
                .iter()
                .partition(|&&child| kill_process(child, process::Signal::KILL).is_ok());
            self.spared.extend(refused);
            for child in killed {
                let _ = waitpid(Some(child), WaitOptions::empty());
            }
        }
    }
}

fn children() -> Vec<Pid> {
    let me = getpid().as_raw_pid().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // After the name, which may hold anything, come the state and the parent.
        let stat = String::from_utf8_lossy(&stat);
        (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == me).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// Has `signal` sent to this process when `parent` ends, or now if it has. Safe after a fork.
pub fn follow_parent(parent: Pid, signal: Signal) -> io::Result<()> {
    prctl::set_pdeathsig(signal)?;
    if getppid() != Some(parent) {
        raise(signal)?;
    }
    Ok(())
}
