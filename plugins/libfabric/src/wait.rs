//! Sleeping on a queue or a counter.

use std::{
    ffi::c_int,
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Wake, Waker},
    thread,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    domain::Objects,
    errno::{Errno, Outcome, calls},
    fi,
    handle::Handle,
};

/// How long a blocking call polls before it sleeps.
const PATIENCE: Duration = Duration::from_micros(300);
/// Sleepers share a descriptor, so one may take the ring that was meant for another too.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A descriptor that turns readable when its queue or counter may have changed.
pub struct Bell {
    writer: UnixStream,
    reader: UnixStream,
    armed: AtomicBool,
    signalled: AtomicBool,
}

impl Bell {
    pub fn for_object(wait_object: c_int) -> Outcome<Option<Arc<Self>>> {
        match wait_object {
            fi::WAIT_NONE => return Ok(None),
            fi::WAIT_UNSPEC | fi::WAIT_FD | fi::WAIT_YIELD => {}
            _ => return Err(Errno::NOT_IMPLEMENTED),
        }
        let open = || {
            let (writer, reader) = UnixStream::pair()?;
            writer.set_nonblocking(true).and(reader.set_nonblocking(true))?;
            Ok(Some(Arc::new(Self {
                writer,
                reader,
                armed: false.into(),
                signalled: false.into(),
            })))
        };
        open().map_err(|error: std::io::Error| error.raw_os_error().map_or(Errno::OTHER, Errno))
    }

    #[inline]
    pub fn ring(&self) {
        if self.armed.load(Ordering::SeqCst) && self.armed.swap(false, Ordering::SeqCst) {
            // A full socket is readable already.
            let _ = (&self.writer).write(&[0]);
        }
    }

    /// Ends a blocking read, now or else the next.
    pub fn signal(&self) {
        self.signalled.store(true, Ordering::SeqCst);
        self.ring();
    }

    pub fn take_signal(&self) -> bool {
        self.signalled.swap(false, Ordering::SeqCst)
    }

    /// Has the endpoints ring at their next news. Returns false if they have some already.
    fn arm(self: &Arc<Self>, all: &Objects) -> bool {
        while (&self.reader).read(&mut [0; 64]).is_ok_and(|len| len == 64) {}
        self.armed.store(true, Ordering::SeqCst);
        let waker = Waker::from(self.clone());
        all.eps.iter().all(|(_, ep)| ep.endpoint.notify(&waker))
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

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
        Errno::AGAIN.unless(idle(all) && bell.arm(all) && !bell.take_signal())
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
            let armed = answer.is_none() && waited > PATIENCE && bell.arm(all);
            (answer, armed && !bell.signalled.load(Ordering::SeqCst))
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
