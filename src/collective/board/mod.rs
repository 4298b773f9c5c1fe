//! Memory that a team's ranks on one host share.
//!
//! Each rank has two slabs, which it fills in turn. A *meeting* is over when every rank has marked
//! its slab with the turn. Whoever has come through one knows that all are done with the turn
//! before, so the other slab is free to fill. A pair has one slab each, and trades them.

mod layout;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::*, fence},
};

pub(super) use self::layout::{Grid, INLINE, LINE, Layout, Others};
use self::layout::{Mark, Status};
use crate::engine::Mapping;

/// Bounds the memory of a process that has very many busy teams. The rest use messages.
const MOST_BOARDS: usize = 128;

static BOARDS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Board {
    _mapping: Arc<Mapping>,
    pub layout: Layout,
    pub me: usize,
    /// The latest meeting that this rank has come to.
    pub turn: u64,
    /// The ranks below this one have come to it too.
    seen: usize,
}

pub(super) enum Meeting {
    Over,
    Awaits(usize),
    /// This rank came with another word, or left with news.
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
        unsafe { &*self.layout.slabs(turn).of(rank, 0).start.cast() }
    }

    #[inline]
    fn statuses(&self) -> &[Status] {
        // SAFETY: they lie in the mapping, and are all atomics.
        unsafe { std::slice::from_raw_parts(self.layout.statuses.cast(), self.layout.ranks) }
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
            // First, so that a rank that came and then left is seen to have come.
            let news = self.statuses()[rank].news.load(Acquire);
            if mark.turn.load(Acquire) < self.turn {
                self.seen = rank;
                return if news == 0 {
                    Meeting::Awaits(rank)
                } else {
                    Meeting::Differs(rank, news)
                };
            }
            let theirs = mark.word.load(Relaxed);
            if theirs != word {
                return Meeting::Differs(rank, theirs);
            }
        }
        Meeting::Over
    }

    /// Whether all come with this `word` within `looks` looks. If not, [`Self::look`] says why.
    #[inline(always)]
    pub fn watch(&self, word: u64, mut looks: u32) -> bool {
        let (turn, slabs) = (self.turn, self.layout.slabs(self.turn));
        for rank in (0..self.layout.ranks).filter(|&rank| rank != self.me) {
            // SAFETY: as in `mark`.
            let mark = unsafe { &*slabs.of(rank, 0).start.cast::<Mark>() };
            while mark.turn.load(Acquire) < turn {
                if looks == 0 {
                    return false;
                }
                looks -= 1;
                std::hint::spin_loop();
            }
            if mark.word.load(Relaxed) != word {
                return false;
            }
        }
        true
    }

    /// Tells the others why this rank will come to no more meetings.
    pub fn leave(&self, news: u64) {
        self.statuses()[self.me].news.store(news, Release);
    }

    /// Asks `rank` for a message once it has come or left. Returns false if it has by now.
    pub fn ask(&self, rank: usize) -> bool {
        let request = &self.statuses()[self.me].request;
        request.store(rank as u64 + 1, Relaxed);
        fence(SeqCst);
        let absent = self.mark(self.turn, rank).turn.load(Acquire) < self.turn
            && self.statuses()[rank].news.load(Acquire) == 0;
        if !absent {
            request.store(0, Relaxed);
        }
        absent
    }

    /// Whether a rank wants a message from this one.
    #[inline(always)]
    pub fn is_asked(&self) -> bool {
        fence(SeqCst);
        self.statuses().iter().any(|status| status.request.load(Relaxed) == self.me as u64 + 1)
    }

    /// Takes the requests for a message from this rank.
    pub fn askers(&self) -> impl Iterator<Item = usize> {
        let (me, statuses) = (self.me as u64 + 1, self.statuses());
        (0..statuses.len()).filter(move |&rank| {
            let request = &statuses[rank].request;
            request.load(Relaxed) == me && request.compare_exchange(me, 0, Relaxed, Relaxed).is_ok()
        })
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        BOARDS.fetch_sub(1, Relaxed);
    }
}
