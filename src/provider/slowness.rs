//! Telling the user that the fastest provider could not be had.

use std::{io, sync::Once};

use crate::error::Error;

/// A job that quietly runs far slower than its fabric allows is worth one line, log or no log.
pub(super) fn warn_of_slowness(why: &Error) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let line = format!("tagwire: carrying on more slowly, as it {why}\n");
        let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
    });
}
