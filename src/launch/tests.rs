//! Launchers and ranks that misbehave.

use std::{io::Write, os::unix::net::UnixStream, thread, time::Duration};

use super::{
    Place,
    hub::{self, Hub},
    wire::{Deadline, Wire},
};
use crate::{ErrorKind, testing::in_own_process};

const ALONE: Place = Place { rank: 0, size: 1 };

fn wire(allowed: Duration) -> (Wire, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    (Wire::new(ours.into(), "the test".into(), Deadline::after(allowed)), theirs)
}

#[test]
fn a_hang_up_raises_no_signal() {
    if !in_own_process(&[]) {
        return;
    }
    // SAFETY: the default action needs no handler. It is what a C program has.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let (wire, _) = wire(Duration::MAX);
    assert_eq!(hub::all_gather(wire, ALONE, b"card").unwrap_err().kind(), ErrorKind::PeerLost);
    let mut hub = Hub::new(1);
    let (socket, _) = UnixStream::pair().unwrap();
    hub.expect(socket.into(), Some(0));
    assert_eq!(hub.serve(None, None).unwrap_err().kind(), ErrorKind::PeerLost);
}

#[test]
fn a_trickle_does_not_put_the_deadline_off() {
    let (mut wire, mut launcher) = wire(Duration::from_millis(100));
    thread::spawn(move || {
        let drip = |_| launcher.write_all(b"0").map(|()| thread::sleep(Duration::from_millis(10)));
        (0..2000).try_for_each(drip)
    });
    assert_eq!(wire.read_line().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn long_nonsense_makes_a_short_error() {
    for start in ["error ", ""] {
        let (wire, mut launcher) = wire(Duration::MAX);
        launcher.write_all(format!("{start}{}\n", "?".repeat(5000)).as_bytes()).unwrap();
        let error = hub::all_gather(wire, ALONE, b"card").unwrap_err().to_string();
        assert!(error.contains("???") && error.len() < 1000, "{error}");
    }
}

#[test]
fn an_absurd_size_is_refused_before_memory_is_taken_for_it() {
    assert_eq!(Place::new(0, u32::MAX as usize).unwrap_err().kind(), ErrorKind::Invalid);
}
