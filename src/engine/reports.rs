//! Where outcomes go: the completion queue and the counters.

use std::mem::MaybeUninit;

use slab::Slab;

use crate::{
    completion::{Completion, Events, Kind, Unit},
    operation::{Flags, Posted},
};

pub struct Count {
    pub events: Events,
    pub unit: Unit,
    pub value: u64,
    pub errors: u64,
    /// It has changed since it was last read.
    pub unseen: bool,
}

/// A queue that starts again at its front whenever it empties, and so stays in the cache.
#[derive(Default)]
pub struct Queue {
    entries: Vec<Completion>,
    head: usize,
    /// How many of the entries sleepers have been told of.
    pub announced: usize,
}

impl Queue {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.entries.len() - self.head
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Completion) {
        while self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        self.entries.push(entry);
    }

    #[cold]
    fn make_room(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.head));
        self.entries.reserve(self.entries.len() + 1);
    }

    /// Moves the oldest entry to `to`, and returns whether there was one.
    #[inline(always)]
    pub fn pop(&mut self, to: &mut MaybeUninit<Completion>) -> bool {
        let Some(entry) = self.entries.get(self.head) else { return false };
        to.write(*entry);
        self.head += 1;
        self.announced = self.announced.saturating_sub(1);
        if self.is_empty() {
            self.clear();
        }
        true
    }

    /// Drops entries from the front for as long as `settle` returns true, and returns how many.
    #[inline(always)]
    pub fn settle(&mut self, mut settle: impl FnMut(&Completion) -> bool) -> usize {
        let mut settled = 0;
        for entry in &self.entries[self.head..] {
            if !settle(entry) {
                break;
            }
            (self.head, settled) = (self.head + 1, settled + 1);
        }
        self.announced = self.announced.saturating_sub(settled);
        if self.is_empty() {
            self.clear();
        }
        settled
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.head = 0;
    }
}

#[derive(Default)]
pub struct Reports {
    pub queue: Queue,
    pub counters: Slab<Count>,
    /// Whether any counter counts sends or receives, which the shortcuts would pass over.
    pub counts_messages: bool,
    /// Whether a counter has changed since sleepers were last woken.
    pub counted: bool,
}

impl Reports {
    /// Counts an outcome and, unless it is a quiet success, queues its entry.
    #[inline(always)]
    pub fn report(&mut self, entry: Completion, flags: Flags) {
        self.count_entry(&entry);
        if entry.error.is_some() || !flags.contains(Flags::QUIET) {
            self.queue.push(entry);
        }
    }

    /// Reports a success that came within the call that posted the operation.
    #[inline(always)]
    pub fn report_at_once(&mut self, entry: Completion, flags: Flags) -> Posted {
        if flags.contains(Flags::IMMEDIATE) {
            self.count_entry(&entry);
            return Posted::Done;
        }
        self.report(entry, flags);
        Posted::Pending
    }

    #[inline(always)]
    pub fn count_entry(&mut self, entry: &Completion) {
        if !self.counters.is_empty() {
            let events = match entry.kind {
                Kind::Send => Events::SEND,
                Kind::Recv => Events::RECV,
                Kind::Read => Events::READ,
                Kind::Write => Events::WRITE,
                Kind::RemoteWrite => Events::REMOTE_WRITE,
                Kind::Release | Kind::Flush => return,
            };
            self.bump(events, entry.len, entry.error.is_some());
        }
    }

    /// Counts a success that has no entry.
    #[inline(always)]
    pub fn count(&mut self, event: Events, len: usize) {
        if !self.counters.is_empty() {
            self.bump(event, len, false);
        }
    }

    #[cold]
    fn bump(&mut self, event: Events, len: usize, failed: bool) {
        for (_, count) in self.counters.iter_mut().filter(|(_, c)| c.events.contains(event)) {
            (self.counted, count.unseen) = (true, true);
            match count.unit {
                _ if failed => count.errors += 1,
                Unit::Completions => count.value = count.value.wrapping_add(1),
                Unit::Bytes => count.value = count.value.wrapping_add(len as u64),
            }
        }
    }

    /// Whether a counter has changed since it was read and since this was last asked.
    pub fn take_unseen(&mut self) -> bool {
        self.counters.iter_mut().fold(false, |any, (_, c)| any | std::mem::take(&mut c.unseen))
    }

    /// Whether a counter wants to know of peers' accesses.
    pub fn counts_remote_access(&self) -> bool {
        let remote = Events::REMOTE_READ | Events::REMOTE_WRITE;
        self.counters.iter().any(|(_, count)| count.events.intersects(remote))
    }
}
