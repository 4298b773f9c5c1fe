//! The steps, and what an algorithm writes them with.

use std::ops::Range;

use crate::{
    Segment,
    collective::{
        Reducer,
        arithmetic::Fold,
        board::{LINE, Layout},
        topology::Topology,
    },
};

#[derive(Clone, Copy)]
pub enum Step {
    Send(u32, Segment),
    Recv(u32, Segment),
    /// Waits for the sends and receives so far.
    Wait,
    /// Waits for the ranks on this host, at the board.
    Meet,
    Copy(Segment, *mut u8),
    Fold(Fold),
    Widen(Reducer, Segment, *mut u8),
    Finish(Reducer, *mut u8, Segment),
    /// The leader makes a board, and notes its key.
    OpenBoard(*mut u64),
    /// Reads the leader's board, which makes the leader pass it here.
    VisitBoard(*mut u64),
    /// Notes whether the board has come.
    TakeBoard(*mut u64),
    /// Keeps the board if it has come to all.
    SettleBoard(*mut u64),
}

pub struct Plan<'a> {
    pub topology: &'a Topology,
    pub board: Option<(Layout, u64)>,
    pub confirms: bool,
    pub steps: &'a mut Vec<Step>,
    pub offsets: &'a mut Vec<usize>,
    pub scratch: *mut u8,
    pub used: usize,
    pub needed: usize,
}

/// Where each piece of `len` bytes starts. Even no bytes make one piece, as a message must go.
#[inline]
pub fn pieces(len: usize, piece: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), move |at| Some(at + piece).filter(|&next| next < len))
}

/// What there is of the `most` bytes from `offset` on in `range`.
#[inline]
pub fn within(range: &Range<usize>, offset: usize, most: usize) -> Range<usize> {
    let start = (range.start + offset).min(range.end);
    start..(start + most).min(range.end)
}

impl Plan<'_> {
    #[inline]
    pub fn is_all_on_board(&self) -> bool {
        self.board.is_some() && self.topology.hosts() == 1
    }

    pub fn scratch(&mut self, len: usize) -> Segment {
        let taken = Segment::at(self.scratch, self.used, len);
        self.used += len.next_multiple_of(LINE);
        self.needed = self.needed.max(self.used);
        taken
    }

    /// Frees the scratch memory that `algorithm` took.
    pub fn scoped(&mut self, algorithm: impl FnOnce(&mut Self)) {
        let used = self.used;
        algorithm(self);
        self.used = used;
    }

    pub fn send(&mut self, to: u32, data: Segment) {
        self.steps.push(Step::Send(to, data));
    }

    pub fn recv(&mut self, from: u32, data: Segment) {
        self.steps.push(Step::Recv(from, data));
    }

    pub fn fold(&mut self, fold: Fold) {
        self.steps.push(Step::Fold(fold));
    }

    pub fn wait(&mut self) {
        self.steps.push(Step::Wait);
    }

    #[inline]
    pub fn copy(&mut self, from: Segment, to: *mut u8) {
        if from.len > 0 && from.start != to {
            self.steps.push(Step::Copy(from, to));
        }
    }
}
