//! What only a person at a terminal sees.

use std::fmt::Display;
use std::io::{self, IsTerminal};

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
