//! Where things are on a board.
//!
//! A core that reads a line tends to get it for itself, and can then write it at no cost. So where
//! a line has one reader, the two ranks trade places, and each writes where it last read.

use super::{Mark, Status};
use crate::Segment;

pub const LINE: usize = 64;
/// The length of a [relay](Layout::relay).
pub const RELAY: usize = 256 << 10;
/// A payload up to this long shares the cache line of its mark.
const INLINE: usize = LINE - size_of::<Mark>();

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

    #[inline]
    fn swapped_if(self, swapped: bool) -> Self {
        if swapped {
            Self { first: self.of(1, 0).start, stride: self.stride.wrapping_neg() }
        } else {
            self
        }
    }
}

/// A cell from each rank to each.
#[derive(Clone, Copy)]
pub struct Grid {
    from_each: Others,
    per_receiver: usize,
}

impl Grid {
    pub fn inbox(self, to: usize) -> Others {
        self.from_each.offset(to * self.per_receiver)
    }

    pub fn cell(self, from: usize, to: usize, len: usize) -> Segment {
        self.inbox(to).of(from, len)
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    start: *mut u8,
    pub(super) ranks: usize,
    /// The bytes that a slab holds.
    pub capacity: usize,
    /// From one rank's slab to the next's.
    stride: usize,
}

impl Layout {
    pub(super) fn new(start: *mut u8, ranks: usize) -> Self {
        let capacity = (256 << 10).max(ranks * 4096);
        // The odd lines keep the marks out of each other's cache sets and prefetched pairs.
        Self { start, ranks, capacity, stride: capacity + 6 * LINE }
    }

    /// The length of a board.
    pub fn len(ranks: usize) -> usize {
        let layout = Self::new(std::ptr::null_mut(), ranks);
        let relays = if ranks == 2 { 2 * RELAY } else { 0 };
        layout.relays_offset() + relays
    }

    /// The slabs come first, and then the statuses.
    fn relays_offset(self) -> usize {
        (2 * self.ranks * self.stride + self.ranks * size_of::<Status>()).next_multiple_of(4096)
    }

    #[inline]
    pub(super) fn statuses(self) -> *mut u8 {
        self.start.wrapping_add(2 * self.ranks * self.stride)
    }

    /// The memory that one rank of a pair lends the other, apart from the slabs.
    pub fn relay(self, rank: usize) -> *mut u8 {
        self.start.wrapping_add(self.relays_offset() + rank * RELAY)
    }

    #[inline]
    fn slabs(self, turn: u64) -> Others {
        let half = (turn & 1) as usize * self.ranks * self.stride;
        Others { first: self.start.wrapping_add(half), stride: self.stride }
    }

    /// A pair needs only two marks: each rank is done with the other's when it writes its next.
    #[inline]
    pub(super) fn marks(self, turn: u64) -> Others {
        if self.ranks == 2 { self.slabs(0).swapped_if(turn & 1 != 0) } else { self.slabs(turn) }
    }

    /// Each rank's payload in `turn`, when none is longer than `len`.
    #[inline]
    pub fn payloads(self, turn: u64, len: usize) -> Others {
        if len <= INLINE {
            return self.marks(turn).offset(size_of::<Mark>());
        }
        self.slabs(turn).offset(2 * LINE).swapped_if(self.ranks == 2 && turn & 2 != 0)
    }

    /// The slabs of `turn`, as cells of `each` bytes.
    pub fn grid(self, turn: u64, each: usize) -> Grid {
        if each < LINE {
            return Grid { from_each: self.payloads(turn, self.ranks * each), per_receiver: each };
        }
        let (slabs, each) = (self.slabs(turn).offset(2 * LINE), each.next_multiple_of(LINE));
        match turn & 2 {
            0 => Grid { from_each: slabs, per_receiver: each },
            _ => Grid { from_each: Others { stride: each, ..slabs }, per_receiver: slabs.stride },
        }
    }
}
