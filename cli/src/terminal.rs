//! What only a person at a terminal sees.

use std::fmt::Display;
use std::io::{self, IsTerminal, StdoutLock};

use anstream::AutoStream;

/// The standard output, which drops styles unless it is a terminal.
pub fn stdout() -> AutoStream<StdoutLock<'static>> {
    // Open MPI gives each rank a terminal, wherever the job's output goes.
    let wrap =
        if std::env::var_os("PMIX_RANK").is_some() { AutoStream::never } else { AutoStream::auto };
    wrap(io::stdout().lock())
}

/// Says what is under way, on a line of its own that goes when this is dropped.
pub struct Progress {
    shown: bool,
}

impl Progress {
    pub fn show(activity: impl Display) -> Self {
        let shown =
            io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|t| t != "dumb");
        if shown {
            eprint!("{activity}...");
        }
        Self { shown }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            eprint!("\r\x1b[K");
        }
    }
}
