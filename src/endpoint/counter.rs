//! Counters: outcomes summed instead of listed.

use std::time::Duration;

use super::Endpoint;
use crate::{
    completion::{Events, Unit},
    engine::{Count, closed},
    error::{Error, ErrorKind, Result},
};

/// Counts successes and, apart from them, failures. It counts until it is dropped.
///
/// A change wakes [`Endpoint::descriptor`] as an entry does.
///
/// ```
/// use tagwire::{Endpoint, Events, Options, Tag, Unit};
/// let endpoint = Endpoint::builder().build()?;
/// let me = endpoint.insert(endpoint.address())?;
/// let sent = endpoint.counter(Events::SEND, Unit::Bytes);
/// endpoint.inject(me, 0, Tag::bits(0), b"four", Options::default())?;
/// assert_eq!(sent.wait(4, None)?, 4);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Debug)]
pub struct Counter {
    endpoint: Endpoint,
    index: usize,
}

impl Endpoint {
    /// A counter of `events`, from 0. While one counts peers' accesses, they all pass through this
    /// endpoint, those to mapped regions too.
    pub fn counter(&self, events: Events, unit: Unit) -> Counter {
        let index = self.engine(|engine| {
            let count = Count { events, unit, value: 0, errors: 0, unseen: false };
            let index = engine.reports().counters.insert(count);
            engine.counters_changed();
            index
        });
        Counter { endpoint: self.clone(), index }
    }
}

impl Counter {
    fn values(&self) -> (u64, u64) {
        let core = &self.endpoint.core;
        self.endpoint.engine(|engine| {
            core.progress(engine);
            let count = &mut engine.reports().counters[self.index];
            count.unseen = false;
            (count.value, count.errors)
        })
    }

    fn change(&self, change: impl FnOnce(&mut Count)) {
        self.endpoint.engine(|engine| {
            let reports = engine.reports();
            let count = &mut reports.counters[self.index];
            change(count);
            (reports.counted, count.unseen) = (true, true);
        });
    }

    /// Drives progress and returns the success value.
    pub fn read(&self) -> u64 {
        self.values().0
    }

    /// Drives progress and returns the error value.
    pub fn errors(&self) -> u64 {
        self.values().1
    }

    /// Adds to the success value.
    pub fn add(&self, amount: u64) {
        self.change(|count| count.value = count.value.wrapping_add(amount));
    }

    /// Sets the success value.
    pub fn set(&self, value: u64) {
        self.change(|count| count.value = value);
    }

    /// Adds to the error value.
    pub fn add_errors(&self, amount: u64) {
        self.change(|count| count.errors = count.errors.wrapping_add(amount));
    }

    /// Sets the error value.
    pub fn set_errors(&self, errors: u64) {
        self.change(|count| count.errors = errors);
    }

    /// Waits until the success value is at least `threshold`, and returns it.
    ///
    /// # Errors
    /// `TimedOut`, `BadState` on closing, or `Cancelled` as soon as the error value changes; the queue has the details.
    pub fn wait(&self, threshold: u64, timeout: Option<Duration>) -> Result<u64> {
        let errors = self.endpoint.engine(|engine| engine.reports().counters[self.index].errors);
        let mut now = (0, errors);
        let ended = self.endpoint.wait_until(timeout, || {
            now = self.values();
            now.0 >= threshold || now.1 != errors || self.endpoint.is_closed()
        });
        match now {
            (value, _) if value >= threshold => Ok(value),
            (_, now) if now != errors => {
                Err(Error::new(ErrorKind::Cancelled, "a counted operation failed"))
            }
            _ if ended => Err(closed()),
            _ => Err(ErrorKind::TimedOut.into()),
        }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        if !self.endpoint.inner.is_inherited() {
            self.endpoint.engine(|engine| {
                engine.reports().counters.remove(self.index);
                engine.counters_changed();
            });
        }
    }
}
