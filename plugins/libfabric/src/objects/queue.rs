//! A completion queue. It grows as needed, so it never overruns.

use std::{collections::VecDeque, sync::Arc};

use super::bell::Bell;
use crate::{
    abi::Entry,
    errno::{Errno, Outcome},
};

pub const MAX_ERROR_TEXT: usize = 512;

pub struct Failure {
    pub errno: Errno,
    /// The bytes that a truncated receive dropped.
    pub lost: usize,
    pub text: String,
}

pub struct Queue {
    /// Each with its source.
    entries: VecDeque<(Entry, u64)>,
    pub failures: VecDeque<(Entry, u64, Failure)>,
    /// How much of an [`Entry`] the queue's format has.
    entry_size: usize,
    /// Lent to a program that brings no buffer of its own, until its next error.
    pub last_text: Box<[u8; MAX_ERROR_TEXT]>,
    bell: Option<Arc<Bell>>,
    /// How many of the entries were there after the last progress.
    backlog: usize,
}

impl Queue {
    pub fn new(entry_size: usize, bell: Option<Arc<Bell>>) -> Self {
        let (entries, failures) = Default::default();
        Self { entries, failures, entry_size, last_text: Box::new([0; _]), bell, backlog: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.failures.is_empty()
    }

    /// Whether a read of `count` entries can do without progress.
    #[inline(always)]
    pub fn has_backlog(&self, count: usize) -> bool {
        (1..=self.backlog).contains(&count)
    }

    #[inline(always)]
    pub fn note_progress(&mut self) {
        self.backlog = self.entries.len();
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry, source: u64) {
        self.entries.push_back((entry, source));
        self.bell.iter().for_each(|bell| bell.ring());
    }

    #[cold]
    pub fn push_failure(&mut self, entry: Entry, source: u64, failure: Failure) {
        self.failures.push_back((entry, source, failure));
        self.bell.iter().for_each(|bell| bell.ring());
    }

    /// # Safety
    /// There is room for `count` entries, and for as many sources unless that pointer is null.
    #[inline(always)]
    pub unsafe fn take(&mut self, to: *mut u8, count: usize, sources: *mut u64) -> Outcome<usize> {
        Errno::ERROR_AVAILABLE.unless(self.failures.is_empty())?;
        Errno::AGAIN.unless(!self.entries.is_empty())?;
        let (mut taken, size) = (0, self.entry_size);
        while taken < count
            && let Some((entry, source)) = self.entries.pop_front()
        {
            // SAFETY: the caller's promise.
            unsafe {
                let to = to.add(taken * size);
                if size == size_of::<Entry>() {
                    to.cast::<Entry>().write_unaligned(entry);
                } else {
                    to.copy_from_nonoverlapping((&raw const entry).cast(), size);
                }
                if !sources.is_null() {
                    sources.add(taken).write(source);
                }
            }
            taken += 1;
        }
        self.backlog = self.backlog.saturating_sub(taken);
        Ok(taken)
    }
}
