//! Recycled buffers for the payload of unexpected messages.

use crate::{copy::SHORT, frame::MAX_BODY};

/// A payload up to this long lies in its matcher entry and needs no buffer.
pub const INLINE: usize = SHORT;
/// The longest buffer.
pub const MAX: usize = MAX_BODY;

#[inline(always)]
pub fn capacity_for(len: usize) -> usize {
    len.next_power_of_two()
}

#[derive(Default)]
pub struct Staging {
    /// By the logarithm of their capacity.
    spare: [Vec<Vec<u8>>; MAX.ilog2() as usize + 1],
    /// How many more bytes may lie spare.
    room: usize,
}

impl Staging {
    pub fn new(room: usize) -> Self {
        Self { spare: Default::default(), room }
    }

    /// An empty buffer with room for `len` bytes.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let capacity = capacity_for(len);
        let recycled = self.spare[capacity.ilog2() as usize].pop();
        recycled
            .inspect(|buffer| self.room += buffer.capacity())
            .unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        let capacity = buffer.capacity();
        if (1..=self.room.min(MAX)).contains(&capacity) {
            buffer.clear();
            self.room -= capacity;
            self.spare[capacity.ilog2() as usize].push(buffer);
        }
    }
}
