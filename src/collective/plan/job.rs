//! A reduction, and how it is shared out.

use std::ops::Range;

use super::steps::within;
use crate::{
    Segment,
    collective::{
        Reducer,
        arithmetic::Fold,
        board::{LINE, Others},
        topology::Circle,
    },
};

#[derive(Clone, Copy)]
pub struct Job {
    pub reducer: Reducer,
    pub input: Segment,
    /// Where the result's first byte goes, or would go if this rank got it.
    pub output: *mut u8,
}

/// Who gets which bytes of the result.
#[derive(Clone, Copy)]
pub enum Share<'a> {
    All,
    Root(usize),
    Parts(&'a dyn Fn(usize) -> Range<usize>),
}

impl Share<'_> {
    #[inline]
    pub fn of(self, member: usize, len: usize) -> Option<Range<usize>> {
        match self {
            Self::All => Some(0..len),
            Self::Root(root) => (member == root).then_some(0..len),
            Self::Parts(part) => Some(part(member)),
        }
    }

    pub fn longest(self, members: usize, len: usize) -> usize {
        match self {
            Self::Parts(part) => (0..members).map(|member| part(member).len()).max().unwrap_or(0),
            _ => len,
        }
    }
}

impl Job {
    /// Folds `range` of the input with the other members', which lie `stride` apart from `first`.
    #[inline]
    pub fn fold(
        self,
        circle: Circle<'_>,
        range: &Range<usize>,
        others: Others,
        out: *mut u8,
    ) -> Fold {
        Fold {
            out,
            own: self.input.start.wrapping_add(range.start),
            first: others.first,
            stride: others.stride,
            len: range.len(),
            count: circle.len() as u32,
            own_index: circle.me as u32,
            reducer: self.reducer,
        }
    }

    #[inline]
    pub fn result(self, range: &Range<usize>) -> Segment {
        Segment::at(self.output, range.start, range.len())
    }
}

/// Splits `chunk` among the members, at whole cache lines and so at whole elements.
pub fn cell(chunk: &Range<usize>, members: usize, member: usize) -> Range<usize> {
    let each = chunk.len().div_ceil(members).next_multiple_of(LINE);
    within(chunk, member * each, each)
}
