//! Memory that a team's ranks on one host share.
//!
//! Each rank has two slabs, which it fills in turn. A *meeting* is over when every rank has marked
//! its slab with the turn. Whoever has come through one knows that all are done with the turn
//! before, so the other slab is free to fill.

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*, fence},
};

use crate::engine::Mapping;

pub(super) const LINE: usize = 64;
/// Bounds the memory of a process that has very many busy teams. The rest use messages.
const MOST_BOARDS: usize = 256;
/// The turn of a rank that has failed, and will come to no more meetings.
const LEFT: u64 = u64::MAX;

static BOARDS: AtomicUsize = AtomicUsize::new(0);

/// Starts each slab. A payload that fits shares its cache line.
#[repr(C)]
struct Mark {
    turn: AtomicU64,
    /// The digest of the call, or the news of a failure.
    word: AtomicU64,
}

/// Where things are on a board.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    start: *mut u8,
    ranks: usize,
    /// The bytes that a slab holds.
    pub capacity: usize,
    /// From one rank's slab to the next's.
    pub stride: usize,
}

impl Layout {
    fn new(start: *mut u8, ranks: usize) -> Self {
        let capacity = (128 << 10).max(ranks * 4096);
        // The odd lines keep the marks out of each other's cache sets and prefetched pairs.
        Self { start, ranks, capacity, stride: capacity + 6 * LINE }
    }

    /// The length of a board.
    pub fn len(ranks: usize) -> usize {
        let layout = Self::new(std::ptr::null_mut(), ranks);
        2 * ranks * layout.stride + ranks * size_of::<AtomicU32>()
    }

    #[inline]
    fn slab(self, turn: u64, rank: usize) -> *mut u8 {
        self.start.wrapping_add(((turn & 1) as usize * self.ranks + rank) * self.stride)
    }

    /// Where `rank` puts a payload in `turn`, when none is longer than `len`.
    #[inline]
    pub fn payload(self, turn: u64, rank: usize, len: usize) -> *mut u8 {
        let offset = if len <= LINE - size_of::<Mark>() { size_of::<Mark>() } else { 2 * LINE };
        self.slab(turn, rank).wrapping_add(offset)
    }
}

pub(super) struct Board {
    _mapping: Arc<Mapping>,
    pub layout: Layout,
    me: usize,
    /// The latest meeting that this rank has come to.
    pub turn: u64,
    /// The ranks below this one have come to it too.
    seen: usize,
}

pub(super) enum Meeting {
    Over,
    Awaits(usize),
    /// This rank came with another word.
    Differs(usize, u64),
}

impl Board {
    /// `None` if the mapping is not of a board for `ranks`, or there are too many.
    pub fn new(mapping: Arc<Mapping>, ranks: usize, me: usize) -> Option<Self> {
        if mapping.capacity() < Layout::len(ranks) {
            return None;
        }
        let layout = Layout::new(mapping.start(), ranks);
        let board = Self { _mapping: mapping, layout, me, turn: 0, seen: 0 };
        (BOARDS.fetch_add(1, Relaxed) < MOST_BOARDS).then_some(board)
    }

    #[inline]
    fn mark(&self, turn: u64, rank: usize) -> &Mark {
        // SAFETY: every slab lies in the mapping, is aligned, and starts with a mark.
        unsafe { &*self.layout.slab(turn, rank).cast() }
    }

    /// For each rank, 0 or one more than the rank that it wants a message from.
    #[inline]
    fn requests(&self) -> &[AtomicU32] {
        let Layout { start, ranks, stride, .. } = self.layout;
        // SAFETY: they follow the slabs.
        unsafe { std::slice::from_raw_parts(start.add(2 * ranks * stride).cast(), ranks) }
    }

    /// Comes to the next meeting.
    #[inline]
    pub fn arrive(&mut self, word: u64) {
        (self.turn, self.seen) = (self.turn + 1, 0);
        let mark = self.mark(self.turn, self.me);
        mark.word.store(word, Relaxed);
        mark.turn.store(self.turn, Release);
    }

    #[inline]
    pub fn look(&mut self, word: u64) -> Meeting {
        for rank in (self.seen..self.layout.ranks).filter(|&rank| rank != self.me) {
            let mark = self.mark(self.turn, rank);
            if mark.turn.load(Acquire) < self.turn {
                self.seen = rank;
                return Meeting::Awaits(rank);
            }
            let theirs = mark.word.load(Relaxed);
            if theirs != word {
                return Meeting::Differs(rank, theirs);
            }
        }
        Meeting::Over
    }

    /// Leaves `news` for all later meetings. Ranks still at the last one that was over pass it.
    pub fn leave(&mut self, news: u64, last_is_over: bool) {
        for turn in self.turn + u64::from(last_is_over)..self.turn + 2 {
            let mark = self.mark(turn, self.me);
            mark.word.store(news, Relaxed);
            mark.turn.store(LEFT, Release);
        }
    }

    /// Asks `rank` for a message once it has come. Returns false if it is here already.
    pub fn ask(&self, rank: usize) -> bool {
        let request = &self.requests()[self.me];
        request.store(rank as u32 + 1, Relaxed);
        fence(SeqCst);
        let absent = self.mark(self.turn, rank).turn.load(Acquire) < self.turn;
        if !absent {
            request.store(0, Relaxed);
        }
        absent
    }

    /// Takes the requests for a message from this rank.
    #[inline]
    pub fn askers(&self) -> impl Iterator<Item = usize> {
        fence(SeqCst);
        let me = self.me as u32 + 1;
        let take = move |request: &AtomicU32| {
            request.load(Relaxed) == me && request.compare_exchange(me, 0, Relaxed, Relaxed).is_ok()
        };
        self.requests().iter().enumerate().filter(move |(_, request)| take(request)).map(|(r, _)| r)
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        BOARDS.fetch_sub(1, Relaxed);
    }
}
