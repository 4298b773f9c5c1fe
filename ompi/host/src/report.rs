//! Messages to the user.

use std::{
    fmt::Display,
    io::{self, Write},
    process, thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::sys;

/// Longer than `mpirun` takes to end a job once one rank has failed.
const TEARDOWN: Duration = Duration::from_secs(4);

/// What stats lines, logs and messages call this process.
pub(crate) fn rank_name() -> String {
    // SAFETY: reads a value that is set before any component starts.
    format!("rank {}", unsafe { sys::tagwire_world_rank() })
}

/// Says why an operation failed, since an MPI error code cannot. A lost peer fails many
/// operations alike, so a repeat of the last message is left out.
#[cold]
pub fn report(problem: impl Display) {
    static LAST: Mutex<String> = Mutex::new(String::new());
    let line = format!("tagwire {}: {problem}\n", rank_name());
    let mut last = LAST.lock();
    if *last != line {
        // One write, so that the lines of several ranks do not mix.
        _ = io::stderr().write_all(line.as_bytes());
        *last = line;
    }
}

/// Says why the job cannot go on, and exits, which makes the launcher end the other ranks.
#[cold]
pub fn fail_job(problem: impl Display) -> ! {
    report(problem);
    process::exit(1)
}

/// As [`fail_job`], for a problem that most likely every rank has: the first rank of each host
/// speaks at once, and the others only if the job outlives that.
pub(crate) fn fail_start(problem: impl Display) -> ! {
    // SAFETY: reads a value that is set before any component starts.
    if !unsafe { sys::tagwire_first_on_host() } {
        thread::sleep(TEARDOWN);
    }
    fail_job(format_args!("cannot start: {problem}"))
}
