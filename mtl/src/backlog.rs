//! Operations that the endpoint had no room for, posted in order as room appears.
//!
//! Sends and receives wait apart: a receive may be what lets the peer take our sends.

use std::{
    collections::VecDeque,
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tagwire::{Completion, ErrorKind};
use tagwire_ompi_host::{Guarded, Handler, sys::*};

use crate::{
    status::{self, Status},
    transfer::{Direction, Post, Transfer},
};

struct Backlog {
    /// Whether the queue holds anything, readable without the lock.
    waiting: AtomicBool,
    queue: Guarded<VecDeque<(*mut Transfer, Post)>>,
}

static BACKLOGS: [Backlog; 2] =
    [const { Backlog { waiting: AtomicBool::new(false), queue: Guarded::new(VecDeque::new()) } };
        2];

impl Backlog {
    unsafe fn edit<R>(&self, edit: impl FnOnce(&mut VecDeque<(*mut Transfer, Post)>) -> R) -> R {
        // SAFETY: callers are inside MPI, and their edits finish no transfer.
        unsafe {
            self.queue.with(|queue| {
                let result = edit(queue);
                self.waiting.store(!queue.is_empty(), Relaxed);
                result
            })
        }
    }

    /// Posts from the front until the endpoint is full again, or an operation ends at once.
    unsafe fn post_some(&self) -> Option<(*mut Transfer, Status)> {
        // SAFETY: a queued transfer has not ended, so it and its payload are valid.
        unsafe {
            self.edit(|queue| {
                while let Some(&(transfer, post)) = queue.front() {
                    (*transfer).handler = Handler(completed_after_waiting);
                    let outcome = match Transfer::try_post(transfer, post) {
                        Err(error) if error.kind() == ErrorKind::Again => break,
                        Err(error) => Some(status::of_error(error)),
                        Ok(outcome) => outcome,
                    };
                    queue.pop_front();
                    if let Some(status) = outcome {
                        return Some((transfer, status));
                    }
                }
                None
            })
        }
    }
}

#[inline]
pub fn is_empty(direction: Direction) -> bool {
    !BACKLOGS[direction as usize].waiting.load(Relaxed)
}

/// # Safety
/// As for posting the transfer.
#[cold]
pub unsafe fn push(transfer: *mut Transfer, post: Post) {
    // SAFETY: the caller's promise. Open MPI registers a callback only once.
    unsafe {
        BACKLOGS[post.direction() as usize].edit(|queue| queue.push_back((transfer, post)));
        opal_progress_register(Some(retry));
    }
}

/// Takes a receive out of the backlog, and says whether it was there.
///
/// # Safety
/// The caller is inside an MPI call.
pub unsafe fn withdraw(transfer: *mut Transfer) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        BACKLOGS[Direction::Recv as usize].edit(|queue| {
            let place = queue.iter().position(|&(queued, _)| queued == transfer);
            place.and_then(|place| queue.remove(place)).is_some()
        })
    }
}

pub fn close() {
    // SAFETY: harmless if the callback was never registered.
    unsafe { opal_progress_unregister(Some(retry)) };
}

unsafe extern "C" fn retry() -> c_int {
    let mut ended = 0;
    for backlog in BACKLOGS.iter().filter(|backlog| backlog.waiting.load(Relaxed)) {
        // SAFETY: Open MPI calls this inside MPI; the transfer is finished outside the lock.
        unsafe {
            while let Some((transfer, status)) = backlog.post_some() {
                ((*transfer).finish)(transfer, &status);
                ended = 1;
            }
        }
    }
    ended
}

/// The thread that posted a waiting receive may still be noting its id, and nothing else keeps
/// the transfer alive for it, so wait until that thread has left the queue.
unsafe fn completed_after_waiting(handler: *mut Handler, completion: &Completion) {
    // SAFETY: as for any handler.
    unsafe {
        BACKLOGS[Direction::Recv as usize].edit(|_| *handler = Handler(Transfer::completed));
        Transfer::completed(handler, completion);
    }
}
