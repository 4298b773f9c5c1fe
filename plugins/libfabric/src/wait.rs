//! Sleeping on a queue or a counter.

use std::{
    ffi::c_int,
    os::fd::AsRawFd,
    thread,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    errno::{Errno, Outcome, calls},
    fi,
    handle::Handle,
    objects::Objects,
};

/// How long a blocking call polls before it sleeps.
const PATIENCE: Duration = Duration::from_micros(300);
/// Sleepers share a descriptor, so one may take the ring that was meant for another too.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// `fi_trywait`, for one queue or counter.
pub fn trywait(handle: &Handle) -> Outcome {
    let bell = handle.bell.as_ref().ok_or(Errno::INVALID)?;
    handle.domain().with(|all| {
        all.progress();
        let idle = |all: &mut Objects| match handle.class {
            fi::CLASS_CQ => all.queues[handle.index].is_empty(),
            _ => all.counters[handle.index].is_as_last_read(),
        };
        // Looking at a counter drives progress, which would take the endpoints back.
        Errno::AGAIN.unless(idle(all) && bell.arm(all.endpoints()) && !bell.take_signal())
    })
}

/// Repeats `attempt`, which drives progress, until it has an answer or the time is up.
pub fn block<T>(
    handle: &Handle,
    timeout: Option<Duration>,
    mut attempt: impl FnMut(&mut Objects) -> Option<T>,
) -> Outcome<Option<T>> {
    let (bell, began) = (handle.bell.as_ref().ok_or(Errno::INVALID)?, Instant::now());
    loop {
        let waited = began.elapsed();
        let (answer, armed) = handle.domain().with(|all| {
            let answer = attempt(all);
            let armed = answer.is_none() && waited > PATIENCE && bell.arm(all.endpoints());
            (answer, armed && !bell.is_signalled())
        });
        let left = timeout.map_or(LONGEST_SLEEP, |timeout| timeout.saturating_sub(waited));
        if answer.is_some() || left.is_zero() {
            return Ok(answer);
        }
        if armed {
            let limit = Timespec::try_from(left.min(LONGEST_SLEEP)).ok();
            // An interruption is an early wake-up, which is always safe.
            let _ = poll(&mut [PollFd::new(&bell.reader, PollFlags::IN)], limit.as_ref());
        } else {
            thread::yield_now();
        }
    }
}

calls! {
    /// `fi_control` of a queue or a counter.
    pub fn control(handle: &Handle, command: c_int, out: *mut c_int) -> c_int {
        out.write(match (command, &handle.bell) {
            (fi::GETWAIT, Some(bell)) => bell.reader.as_raw_fd(),
            (fi::GETWAIT, None) => return Err(Errno::NO_DATA),
            (fi::GETWAITOBJ, Some(_)) => fi::WAIT_FD,
            (fi::GETWAITOBJ, None) => fi::WAIT_NONE,
            _ => return Err(Errno::NOT_IMPLEMENTED),
        });
        Ok(())
    }
}
