//! A counter. It sums one of tagwire's for every binding to an endpoint.

use tagwire::{Endpoint, Events, Unit};

use crate::{
    errno::{Errno, Outcome},
    fi,
};

pub const SUCCESSES: usize = 0;
pub const ERRORS: usize = 1;

pub struct Counter {
    unit: Unit,
    /// By the index of the endpoint.
    parts: Vec<(usize, tagwire::Counter)>,
    /// What the program has added, and what endpoints had counted when they closed.
    pub base: [u64; 2],
    pub last_read: [u64; 2],
}

impl Counter {
    pub fn new(unit: Unit) -> Self {
        Self { unit, parts: Vec::new(), base: [0; 2], last_read: [0; 2] }
    }

    pub fn is_bound(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn bind(&mut self, index: usize, endpoint: &Endpoint, flags: u64) -> Outcome {
        let table = [
            (fi::SEND, Events::SEND),
            (fi::RECV, Events::RECV),
            (fi::READ, Events::READ),
            (fi::WRITE, Events::WRITE),
            (fi::REMOTE_READ, Events::REMOTE_READ),
            (fi::REMOTE_WRITE, Events::REMOTE_WRITE),
        ];
        let events: Events =
            table.iter().filter(|(flag, _)| flags & flag != 0).map(|row| row.1).collect();
        Errno::BAD_FLAGS.unless(events.iter().count() == flags.count_ones() as usize)?;
        self.parts.push((index, endpoint.counter(events, self.unit)));
        Ok(())
    }

    pub fn unbind(&mut self, index: usize) {
        for (_, part) in self.parts.extract_if(.., |(ep, _)| *ep == index) {
            self.base[SUCCESSES] = self.base[SUCCESSES].wrapping_add(part.read());
            self.base[ERRORS] = self.base[ERRORS].wrapping_add(part.errors());
        }
    }

    pub fn value(&self, which: usize) -> u64 {
        let parts = self.parts.iter().map(|(_, part)| match which {
            SUCCESSES => part.read(),
            _ => part.errors(),
        });
        parts.fold(self.base[which], u64::wrapping_add)
    }

    /// A program that never reads the errors is told of each change in them once.
    pub fn is_as_last_read(&mut self) -> bool {
        let now = [SUCCESSES, ERRORS].map(|which| self.value(which));
        std::mem::replace(&mut self.last_read, now) == now
    }
}
