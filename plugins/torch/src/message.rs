//! A send or a receive that is under way.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker, ready},
    thread::{self, Thread},
    time::Instant,
};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tagwire::{Error, Status, Transfer};

use crate::{arguments::duration, raise};

type Owner = Py<PyAny>;
/// The source of a receive, or nothing for a send.
type Outcome = Result<Option<usize>, Error>;

enum State {
    Sending(Transfer<Owner>),
    Receiving(Transfer<Owner, (Status, Owner)>),
    Ended(Outcome),
}

impl State {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        let outcome = match self {
            Self::Sending(transfer) => ready!(Pin::new(transfer).poll(context)).map(|_| None),
            Self::Receiving(transfer) => {
                ready!(Pin::new(transfer).poll(context)).map(|(status, _)| Some(status.source))
            }
            Self::Ended(outcome) => return Poll::Ready(outcome.clone()),
        };
        let outcome = outcome.map_err(Error::from);
        *self = Self::Ended(outcome.clone());
        Poll::Ready(outcome)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Dropping it withdraws a receive, while a send goes on.
#[pyclass(frozen, module = "tagwire._native")]
pub struct Message(Mutex<State>);

impl Message {
    pub fn sent(transfer: Transfer<Owner>) -> Self {
        Self(Mutex::new(State::Sending(transfer)))
    }

    pub fn received(transfer: Transfer<Owner, (Status, Owner)>) -> Self {
        Self(Mutex::new(State::Receiving(transfer)))
    }
}

#[pymethods]
impl Message {
    /// Whether it ended within `timeout` seconds. Raises its error if it failed.
    fn wait(&self, py: Python<'_>, timeout: f64) -> PyResult<bool> {
        py.detach(|| {
            let (began, timeout) = (Instant::now(), duration(timeout));
            let waker = Waker::from(Arc::new(Unpark(thread::current())));
            loop {
                let polled = self.0.lock().poll(&mut Context::from_waker(&waker));
                if let Poll::Ready(outcome) = polled {
                    return outcome.map(|_| true);
                }
                match timeout.checked_sub(began.elapsed()) {
                    Some(left) => thread::park_timeout(left),
                    None => return Ok(false),
                }
            }
        })
        .map_err(raise)
    }

    /// Withdraws a receive that no message has matched, so that it fails.
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| {
            if let State::Receiving(transfer) = &*self.0.lock() {
                transfer.cancel();
            }
        });
    }

    /// The sender, once a receive has succeeded.
    fn source(&self, py: Python<'_>) -> Option<usize> {
        py.detach(|| if let State::Ended(Ok(source)) = *self.0.lock() { source } else { None })
    }
}
