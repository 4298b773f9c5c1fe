//! Copies a rank's output, a whole line at a time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

/// Longer lines are broken.
const LONGEST_LINE: u64 = 1 << 20;

/// Ends when `from` does, or when `to` is closed, which the rank then finds out.
pub fn prefix(
    rank: usize,
    from: impl Read + Send + 'static,
    mut to: impl Write + Send + 'static,
) -> io::Result<JoinHandle<io::Result<()>>> {
    // Standard output and standard error are often one pipe.
    static TURN: Mutex<()> = Mutex::new(());

    thread::Builder::new().spawn(move || {
        let mut from = BufReader::new(from);
        loop {
            let mut line = format!("[{rank}] ").into_bytes();
            if from.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            if !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            let _turn = TURN.lock();
            to.write_all(&line)?;
        }
    })
}
