//! Futures, which own their buffers.

use std::{
    fmt,
    mem::{self, ManuallyDrop},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytemuck::Pod;

use super::{Open, Operation, task::Task};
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
    /// Dropped by hand, so that dropping a future that is over takes no call.
    state: ManuallyDrop<State<B, R>>,
}

enum State<B, R> {
    Ready(R),
    Waiting(Task, B, Finish<B, R>),
    /// The future has given its output.
    Over,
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
        let operation = match operation {
            Ok(operation) => operation,
            Err(error) => return Self::of(Err(Failed { error, buffer }), finish),
        };
        // SAFETY: the caller's promise; and `drop` hands the buffer to a task that is pending.
        unsafe {
            Task::post(
                dispatcher,
                operation,
                buffer,
                |task, buffer| Self::new(State::Waiting(task, buffer, finish)),
                #[inline(always)]
                |outcome, buffer| Self::of(output(outcome, buffer, finish), finish),
            )
        }
    }

    /// For an operation that has succeeded already.
    #[inline(always)]
    pub(crate) fn ready(value: R) -> Self {
        Self::new(State::Ready(value))
    }

    /// The same, with an entry from which `finish` makes the output.
    #[inline(always)]
    pub(crate) fn ended(entry: &Completion, buffer: B, finish: Finish<B, R>) -> Self {
        Self::of(finish(entry, buffer), finish)
    }

    #[inline(always)]
    fn of(output: Result<R, Failed<B>>, finish: Finish<B, R>) -> Self {
        Self::new(match output {
            Ok(value) => State::Ready(value),
            Err(Failed { error, buffer }) => State::Waiting(Task::failed(error), buffer, finish),
        })
    }

    #[inline(always)]
    fn new(state: State<B, R>) -> Self {
        Self { state: ManuallyDrop::new(state) }
    }

    /// Withdraws a receive that no message has matched, so that it fails with `Cancelled` and gives
    /// its buffer back. Awaiting it tells which came first. Other operations are not affected.
    pub fn cancel(&self) {
        if let Some(task) = self.task() {
            task.cancel();
        }
    }

    /// Whether the outcome has been delivered.
    pub(crate) fn has_ended(&self) -> bool {
        self.task().is_none_or(Task::has_ended)
    }

    fn task(&self) -> Option<&Task> {
        if let State::Waiting(task, ..) = &*self.state { Some(task) } else { None }
    }
}

#[inline(always)]
fn output<B, R>(
    outcome: Result<&Completion>,
    buffer: B,
    finish: Finish<B, R>,
) -> Result<R, Failed<B>> {
    match outcome {
        Ok(completion) => finish(completion, buffer),
        Err(error) => Err(Failed { error, buffer }),
    }
}

// Nothing points into the future itself.
impl<B: Send + 'static, R> Unpin for Transfer<B, R> {}

impl<B: Send + 'static, R> Future for Transfer<B, R> {
    type Output = Result<R, Failed<B>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let State::Waiting(task, ..) = &mut *self.state {
            ready!(task.poll(context.waker()));
        }
        Poll::Ready(match mem::replace(&mut *self.state, State::Over) {
            State::Ready(value) => Ok(value),
            State::Waiting(task, buffer, finish) => {
                let output = output(task.outcome(), buffer, finish);
                task.finish();
                output
            }
            State::Over => panic!("a Transfer was polled after it ended"),
        })
    }
}

impl<B: Send + 'static, R> Drop for Transfer<B, R> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn abandon<B: Send + 'static, R>(state: &mut State<B, R>) {
            if let State::Waiting(task, buffer, _) = mem::replace(state, State::Over) {
                task.abandon(Box::new(buffer));
            }
        }
        if !matches!(*self.state, State::Over) {
            abandon(&mut self.state);
        }
    }
}

impl<B: Send + 'static, R> fmt::Debug for Transfer<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").field("ended", &self.has_ended()).finish_non_exhaustive()
    }
}
