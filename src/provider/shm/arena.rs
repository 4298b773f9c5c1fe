//! A writer's book-keeping for a span of payload bytes that it fills round and round.

use std::collections::VecDeque;

const LINE: usize = 64;

pub struct Arena {
    capacity: usize,
    head: usize,
    /// Where each unread body starts, oldest first, with the position of the cell that names it.
    unread: VecDeque<(u32, u32)>,
}

impl Arena {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, head: 0, unread: VecDeque::new() }
    }

    pub fn is_drained(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn reclaim(&mut self, has_passed: impl Fn(u32) -> bool) {
        while self.unread.front().is_some_and(|&(cell, _)| has_passed(cell)) {
            self.unread.pop_front();
        }
    }

    /// Where `len` more bytes will start, if there is room by then.
    #[inline]
    pub fn next_start(&self, len: usize) -> usize {
        if self.head + len <= self.capacity { self.head } else { 0 }
    }

    /// Finds `len` contiguous bytes for the cell at `cell`, and returns their offset.
    #[inline]
    pub fn take(&mut self, cell: u32, len: usize) -> Option<usize> {
        let len = len.next_multiple_of(LINE);
        let tail = self.unread.front().map(|&(_, start)| start as usize);
        let start = match tail {
            Some(tail) if self.head <= tail => (self.head + len <= tail).then_some(self.head)?,
            _ if self.head + len <= self.capacity => self.head,
            _ => (len <= tail.unwrap_or(self.capacity)).then_some(0)?,
        };
        self.head = start + len;
        self.unread.push_back((cell, start as u32));
        Some(start)
    }
}
