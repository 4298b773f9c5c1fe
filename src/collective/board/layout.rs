//! Where things are on a board.
//!
//! A core that reads a line tends to get it for itself, and can then write it at no cost. So where
//! a line has one reader, the two ranks trade places, and each writes where it last read.

use std::sync::atomic::AtomicU64;

use crate::Segment;

pub const LINE: usize = 64;
/// A payload up to this long shares the cache line of its mark.
pub const INLINE: usize = LINE - size_of::<Mark>();

/// Starts each slab.
#[repr(C)]
pub(super) struct Mark {
    pub turn: AtomicU64,
    /// The digest of the call.
    pub word: AtomicU64,
}

/// What a rank seldom writes.
#[repr(C)]
pub(super) struct Status {
    /// 0, or one more than the rank that it wants a message from.
    pub request: AtomicU64,
    /// 0, or why it will come to no more meetings.
    pub news: AtomicU64,
}

/// Something of each rank's, at even distances.
#[derive(Clone, Copy)]
pub struct Others {
    pub first: *mut u8,
    /// It wraps around if they lie in descending order.
    pub stride: usize,
}

impl Others {
    #[inline]
    pub fn of(self, member: usize, len: usize) -> Segment {
        Segment::at(self.first, member.wrapping_mul(self.stride), len)
    }

    #[inline]
    fn offset(self, by: usize) -> Self {
        Self { first: self.first.wrapping_add(by), ..self }
    }
}

/// A cell from each rank to each.
#[derive(Clone, Copy)]
pub struct Grid {
    from_each: Others,
    per_receiver: usize,
}

impl Grid {
    #[inline]
    pub fn inbox(self, to: usize) -> Others {
        self.from_each.offset(to * self.per_receiver)
    }

    #[inline]
    pub fn cell(self, from: usize, to: usize, len: usize) -> Segment {
        self.inbox(to).of(from, len)
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    /// For even turns and for odd ones.
    slabs: [Others; 2],
    /// They follow the slabs.
    pub(super) statuses: *mut u8,
    pub ranks: usize,
    /// The bytes that a slab holds.
    pub capacity: usize,
}

impl Layout {
    pub(super) fn new(start: *mut u8, ranks: usize) -> Self {
        let capacity = (256 << 10).max(ranks * 4096);
        // The odd lines keep the marks out of each other's cache sets and prefetched pairs.
        let even = Others { first: start, stride: capacity + 6 * LINE };
        let (odd, count) = match ranks {
            // Each of a pair is done with the other's slab when it fills its next.
            2 => (Others { first: even.of(1, 0).start, stride: even.stride.wrapping_neg() }, 2),
            _ => (even.offset(ranks * even.stride), 2 * ranks),
        };
        Self { slabs: [even, odd], statuses: even.of(count, 0).start, ranks, capacity }
    }

    /// The length of a board.
    pub fn len(ranks: usize) -> usize {
        Self::new(std::ptr::null_mut(), ranks).statuses.addr() + ranks * size_of::<Status>()
    }

    /// Each rank's slab in `turn`. A rank of a pair may not touch its own once it has marked it.
    #[inline(always)]
    pub(super) fn slabs(&self, turn: u64) -> Others {
        self.slabs[(turn & 1) as usize]
    }

    /// Each rank's payload in `turn`, when none is longer than `len`.
    #[inline(always)]
    pub fn payloads(&self, turn: u64, len: usize) -> Others {
        self.slabs(turn).offset(if len <= INLINE { size_of::<Mark>() } else { 2 * LINE })
    }

    /// The slabs of `turn`, as cells of `each` bytes. A pair has no cells from a rank to itself.
    #[inline(always)]
    pub fn grid(&self, turn: u64, each: usize) -> Grid {
        if self.ranks == 2 {
            return Grid { from_each: self.payloads(turn, each), per_receiver: 0 };
        }
        if each < LINE {
            return Grid { from_each: self.payloads(turn, self.ranks * each), per_receiver: each };
        }
        let (slabs, each) = (self.slabs(turn).offset(2 * LINE), each.next_multiple_of(LINE));
        match turn & 2 {
            0 => Grid { from_each: slabs, per_receiver: each },
            _ => Grid { from_each: Others { stride: each, ..slabs }, per_receiver: slabs.stride },
        }
    }

    /// The most that a cell of a [grid](Self::grid) holds.
    pub fn cell_capacity(&self) -> usize {
        if self.ranks == 2 { self.capacity } else { self.capacity / self.ranks / LINE * LINE }
    }
}
