//! Where the next body of a conversation will lie.
//!
//! A body outside its cell costs a second trip between the cores, after the cell's. If it is as
//! long as the last, both sides know its place beforehand, and its lines can travel beside the cell's.

use std::ptr;

/// A reader that kept fetching a longer body would take its lines from under the writer.
const WORTH_POLLING: u32 = 128;

#[derive(Default)]
pub struct Forecast {
    /// The position of the cell that will name the body.
    cell: u32,
    len: u32,
    /// Only ever prefetched.
    start: usize,
}

impl Forecast {
    #[inline]
    pub fn new(cell: u32, start: *const u8, len: usize) -> Self {
        Self { cell, len: len as u32, start: start.addr() }
    }

    /// Gives `fetch` each line that is expected to go with `cell`.
    #[inline(always)]
    pub fn lines(&self, cell: u32, fetch: impl Fn(*const u8)) {
        if cell == self.cell {
            let lines = (self.start..self.start + self.len as usize).step_by(64);
            lines.map(ptr::without_provenance).for_each(fetch);
        }
    }

    /// The same, if they are few enough to fetch at every look.
    #[inline(always)]
    pub fn lines_to_poll(&self, cell: u32, fetch: impl Fn(*const u8)) {
        if cell == self.cell && self.len <= WORTH_POLLING {
            self.lines(cell, fetch);
        }
    }
}
