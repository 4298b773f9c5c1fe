//! Futures, which own their buffers.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytemuck::Pod;

use super::{Open, Operation, SUCCESS, task::Task};
use crate::{Completion, Error, Result};

/// Memory that a future can own while it is sent: `Vec<T>`, `Arc<[T]>` to send one payload to many
/// ranks, or `&'static [T]`.
pub trait Payload: Send + Sized + 'static + Sealed {
    /// The type of the elements.
    type Element: Pod;

    /// The elements, which stay where they are when `self` moves.
    fn elements(&self) -> &[Self::Element];
}

pub trait Sealed {}

macro_rules! payloads {
    ($($owner:ty),*) => {$(
        impl<T> Sealed for $owner {}
        impl<T: Pod + Send + Sync> Payload for $owner {
            type Element = T;

            fn elements(&self) -> &[T] {
                self
            }
        }
    )*};
}

payloads!(Vec<T>, Arc<[T]>, &'static [T]);

/// The error of a [`Transfer`], with its buffer. `?` turns it into an [`Error`].
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffer that the transfer was given.
    pub buffer: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {}

/// A future for an operation that owns the buffer `B` and gives an `R`, usually the buffer again.
///
/// The operation was posted by the call that made it, so messages match in the order of the calls,
/// whenever they are awaited. It runs on any executor, and sleeps when there is nothing to do.
///
/// Dropping it withdraws a receive; if a message had matched already, that message is lost, so
/// race `&mut transfer` against a timer and then [`cancel`](Self::cancel). Other operations carry
/// on until the job's last handle is dropped. Forgetting it leaks the buffer and the job's endpoint.
///
/// ```
/// # smol::block_on(async {
/// let world = tagwire::join()?;
/// let incoming = world.recv_async(0, 7, vec![0u32; 3]);
/// let sent = world.send_async(0, 7, vec![1u32, 2, 3]).await?;
/// let (_, received) = incoming.await?;
/// assert_eq!(received, sent);
/// # Ok::<(), tagwire::Error>(()) }).unwrap()
/// ```
///
/// The buffer is out of reach until it comes back:
///
/// ```compile_fail,E0382
/// # let world = tagwire::join().unwrap();
/// let mut data = vec![1u8; 8];
/// std::mem::forget(world.send_async(0, 0, data));
/// data[0] = 2;
/// ```
///
/// and a borrowed one is refused:
///
/// ```compile_fail,E0597
/// # let world = tagwire::join().unwrap();
/// let data = vec![1u8; 8];
/// std::mem::forget(world.send_async(0, 0, &data[..]));
/// ```
#[must_use = "await it to learn the outcome; dropping it withdraws a receive"]
pub struct Transfer<B: Send + 'static, R = B> {
    /// None if the operation succeeded as it was posted, with nothing to tell.
    task: Option<Task>,
    /// None once the future has given its output.
    buffer: Option<B>,
    finish: Finish<B, R>,
}

type Finish<B, R> = fn(&Completion, B) -> Result<R, Failed<B>>;

impl<B: Send + 'static, R> Transfer<B, R> {
    /// Posts `operation`. Once it has succeeded, `finish` makes the output.
    ///
    /// # Safety
    /// The operation's memory stays valid as long as `buffer` is neither dropped nor used, even if
    /// it moves.
    #[inline(always)]
    pub(crate) unsafe fn start(
        dispatcher: &Arc<Open>,
        operation: Result<impl Operation>,
        buffer: B,
        finish: Finish<B, R>,
    ) -> Self {
        // SAFETY: the caller's promise; and `drop` hands the buffer to a task that is pending.
        Self { task: unsafe { Task::post(dispatcher, operation) }, buffer: Some(buffer), finish }
    }

    /// Withdraws a receive that no message has matched, so that it fails with `Cancelled` and gives
    /// its buffer back. Awaiting it tells which came first. Other operations are not affected.
    pub fn cancel(&self) {
        if let Some(task) = &self.task {
            task.cancel();
        }
    }

    /// Whether the outcome has been delivered.
    pub(crate) fn has_ended(&self) -> bool {
        self.task.as_ref().is_none_or(Task::has_ended)
    }

    /// The error, if it has failed by now.
    pub(crate) fn into_error(self) -> Option<Error> {
        self.task.as_ref().filter(|task| task.has_ended())?.outcome().err()
    }
}

// Nothing points into the future itself.
impl<B: Send + 'static, R> Unpin for Transfer<B, R> {}

impl<B: Send + 'static, R> Future for Transfer<B, R> {
    type Output = Result<R, Failed<B>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(task) = &mut self.task {
            ready!(task.poll(context.waker()));
        }
        let buffer = self.buffer.take().expect("a Transfer was polled after it ended");
        let Some(task) = self.task.take() else {
            return Poll::Ready((self.finish)(&SUCCESS, buffer));
        };
        let output = match task.outcome() {
            Ok(completion) => (self.finish)(completion, buffer),
            Err(error) => Err(Failed { error, buffer }),
        };
        task.finish();
        Poll::Ready(output)
    }
}

impl<B: Send + 'static, R> Drop for Transfer<B, R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            task.abandon(Box::new(self.buffer.take()));
        }
    }
}

impl<B: Send + 'static, R> fmt::Debug for Transfer<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").field("ended", &self.has_ended()).finish_non_exhaustive()
    }
}
