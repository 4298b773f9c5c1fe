//! A collective call, as raw memory.

use std::ops::Range;

use smallvec::SmallVec;

use super::Reducer;
use crate::{Error, Result, Segment};

/// A block of bytes for each rank.
#[derive(Clone, Debug)]
pub struct Blocks(Shape);

#[derive(Clone, Debug)]
enum Shape {
    /// The first block. The others follow it.
    Even(Segment),
    Listed(SmallVec<Segment, 8>),
}

impl Blocks {
    /// In place of the blocks that only the root has.
    pub const NONE: Self = Self::even(std::ptr::null_mut(), 0);

    /// Blocks of `each` bytes, one after another.
    #[inline]
    pub const fn even(start: *mut u8, each: usize) -> Self {
        Self(Shape::Even(Segment { start, len: each }))
    }

    /// Blocks of these lengths, one after another.
    pub fn packed(mut start: *mut u8, lens: impl IntoIterator<Item = usize>) -> Self {
        Self::listed(lens.into_iter().map(|len| {
            let next = start.wrapping_add(len);
            Segment { start: std::mem::replace(&mut start, next), len }
        }))
    }

    /// Blocks that lie anywhere.
    pub fn listed(blocks: impl IntoIterator<Item = Segment>) -> Self {
        Self(Shape::Listed(blocks.into_iter().collect()))
    }

    /// The block of `rank`.
    ///
    /// # Panics
    /// If the blocks were listed, and this one was not.
    #[inline]
    pub fn get(&self, rank: usize) -> Segment {
        match &self.0 {
            Shape::Even(first) => Segment::at(first.start, rank * first.len, first.len),
            Shape::Listed(blocks) => blocks[rank],
        }
    }

    #[inline]
    pub(super) fn even_len(&self) -> Option<usize> {
        match self.0 {
            Shape::Even(first) => Some(first.len),
            Shape::Listed(_) => None,
        }
    }

    #[inline]
    pub(super) fn total(&self, ranks: usize) -> usize {
        match &self.0 {
            Shape::Even(first) => ranks * first.len,
            Shape::Listed(blocks) => blocks.iter().map(|block| block.len).sum(),
        }
    }

    #[inline]
    fn check(&self, ranks: usize) -> Result<()> {
        match &self.0 {
            Shape::Listed(blocks) if blocks.len() != ranks => Err(Error::invalid(format!(
                "there are {} counts for {ranks} ranks; give one for each",
                blocks.len()
            ))),
            _ => Ok(()),
        }
    }
}

impl Segment {
    pub(super) const EMPTY: Self = Self { start: std::ptr::null_mut(), len: 0 };

    #[inline]
    pub(super) fn at(base: *mut u8, offset: usize, len: usize) -> Self {
        Self { start: base.wrapping_add(offset), len }
    }

    /// What there is of the `most` bytes from `offset` on.
    #[inline]
    pub(super) fn piece(self, offset: usize, most: usize) -> Self {
        Self::at(self.start, offset, self.len.saturating_sub(offset).min(most))
    }

    #[inline]
    pub(super) fn part(self, range: &Range<usize>) -> Self {
        self.piece(range.start, range.len())
    }
}

/// One rank's part in a collective operation. Inputs are only read.
///
/// An output either lies apart from the input or is exactly in place: the same bytes as the input,
/// or as this rank's block of it.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Call {
    /// Ends once every rank has made the call.
    Barrier,
    /// Copies the root's `data` to all.
    Broadcast { root: usize, data: Segment },
    /// Combines all inputs into the root's `output`, which is as long. Others have none.
    Reduce { root: usize, reducer: Reducer, input: Segment, output: *mut u8 },
    /// Combines all inputs into every `output`, which is as long.
    AllReduce { reducer: Reducer, input: Segment, output: *mut u8 },
    /// Combines block `r` of all inputs into rank `r`'s `output`. The blocks follow one another.
    ReduceScatter { reducer: Reducer, input: Blocks, output: *mut u8 },
    /// Copies rank `r`'s `input` to block `r` of every `output`.
    AllGather { input: Segment, output: Blocks },
    /// Copies block `s` of rank `r`'s `input` to block `r` of rank `s`'s `output`. Either all ranks
    /// give [even](Blocks::even) blocks, or none does.
    AllToAll { input: Blocks, output: Blocks },
    /// Copies rank `r`'s `input` to block `r` of the root's `output`.
    Gather { root: usize, input: Segment, output: Blocks },
    /// Copies block `r` of the root's `input` to rank `r`'s `output`.
    Scatter { root: usize, input: Blocks, output: Segment },
}

// SAFETY: a call is inert; whoever starts one vouches for its memory on every thread.
unsafe impl Send for Call {}

impl Call {
    /// Checks what one rank can check alone.
    #[inline]
    pub(super) fn check(&self, rank: usize, ranks: usize, strict: bool) -> Result<()> {
        let fits = |sent: usize, room: usize| match sent == room || (sent < room && !strict) {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "rank {rank} sends itself {sent} bytes and expects {room}"
            ))),
        };
        let own = |blocks: &Blocks| blocks.check(ranks).map(|()| blocks.get(rank).len);
        match *self {
            Self::Broadcast { root, .. }
            | Self::Reduce { root, .. }
            | Self::Gather { root, .. }
            | Self::Scatter { root, .. }
                if root >= ranks =>
            {
                Err(Error::invalid(format!("there is no rank {root} in a group of {ranks}")))
            }
            Self::Reduce { reducer, input, .. } | Self::AllReduce { reducer, input, .. } => {
                whole_elements(reducer, input.len)
            }
            Self::ReduceScatter { reducer, ref input, .. } => {
                input.check(ranks)?;
                let mut next = input.get(0).start;
                (0..ranks).map(|rank| input.get(rank)).try_for_each(|block| {
                    if std::mem::replace(&mut next, block.start.wrapping_add(block.len))
                        != block.start
                    {
                        return Err(Error::invalid("a reduce-scatter takes blocks without gaps"));
                    }
                    whole_elements(reducer, block.len)
                })
            }
            // Its blocks are passed on, so a short one cannot be told from the rest.
            Self::AllGather { input, ref output } => {
                fits(input.len, own(output)?).and(fits(own(output)?, input.len))
            }
            Self::AllToAll { ref input, ref output } => fits(own(input)?, own(output)?),
            Self::Gather { root, input, ref output } if root == rank => {
                fits(input.len, own(output)?)
            }
            Self::Scatter { root, ref input, output } if root == rank => {
                fits(own(input)?, output.len)
            }
            _ => Ok(()),
        }
    }

    /// What all ranks know of the call: a digest of it, and its size in bytes.
    #[inline]
    pub(super) fn common(&self, ranks: usize) -> (u64, usize) {
        let lens = |blocks: &Blocks| digest_lens((0..ranks).map(|rank| blocks.get(rank).len));
        match *self {
            Self::Barrier => Plain::Barrier.common(ranks),
            Self::Broadcast { root, data } => digest(1, root, data.len),
            Self::Reduce { root, reducer, input, .. } => digest(2 | code(reducer), root, input.len),
            Self::AllReduce { reducer, input, output } => {
                Plain::AllReduce { reducer, input, output }.common(ranks)
            }
            Self::ReduceScatter { reducer, ref input, .. } => {
                digest(4 | code(reducer), lens(input), input.total(ranks))
            }
            Self::AllGather { ref output, .. } => {
                digest(ALL_GATHER, lens(output), output.total(ranks))
            }
            Self::AllToAll { ref input, .. } => {
                digest(ALL_TO_ALL, 0, ranks * input.even_len().unwrap_or(0))
            }
            Self::Gather { root, .. } => digest(7, root, 0),
            Self::Scatter { root, .. } => digest(8, root, 0),
        }
    }

    /// The same call, if it is a plain one.
    #[inline]
    pub fn plain(&self) -> Option<Plain> {
        let start =
            |blocks: &Blocks, each| (blocks.even_len()? == each).then(|| blocks.get(0).start);
        Some(match *self {
            Self::Barrier => Plain::Barrier,
            Self::AllReduce { reducer, input, output } => {
                Plain::AllReduce { reducer, input, output }
            }
            Self::AllGather { input, ref output } => {
                Plain::AllGather { input, output: start(output, input.len)? }
            }
            Self::AllToAll { ref input, ref output } => {
                let each = input.even_len()?;
                Plain::AllToAll { input: input.get(0).start, output: start(output, each)?, each }
            }
            _ => return None,
        })
    }
}

/// A [`Call`] in which all ranks do the same, and whose blocks are even. It fits in registers.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as in `Call`")]
pub enum Plain {
    Barrier,
    AllReduce { reducer: Reducer, input: Segment, output: *mut u8 },
    AllGather { input: Segment, output: *mut u8 },
    AllToAll { input: *mut u8, output: *mut u8, each: usize },
}

impl Plain {
    /// As [`Call::common`].
    #[inline(always)]
    pub(super) fn common(self, ranks: usize) -> (u64, usize) {
        match self {
            Self::Barrier => digest(0, 0, 0),
            Self::AllReduce { reducer, input, .. } => digest(3 | code(reducer), 0, input.len),
            Self::AllGather { input, .. } => {
                digest(ALL_GATHER, digest_lens((0..ranks).map(|_| input.len)), ranks * input.len)
            }
            Self::AllToAll { each, .. } => digest(ALL_TO_ALL, 0, ranks * each),
        }
    }
}

impl From<Plain> for Call {
    #[inline(always)]
    fn from(plain: Plain) -> Self {
        match plain {
            Plain::Barrier => Self::Barrier,
            Plain::AllReduce { reducer, input, output } => {
                Self::AllReduce { reducer, input, output }
            }
            Plain::AllGather { input, output } => {
                Self::AllGather { input, output: Blocks::even(output, input.len) }
            }
            Plain::AllToAll { input, output, each } => Self::AllToAll {
                input: Blocks::even(input, each),
                output: Blocks::even(output, each),
            },
        }
    }
}

const ALL_GATHER: usize = 5;
const ALL_TO_ALL: usize = 6;

#[inline(always)]
fn code(reducer: Reducer) -> usize {
    (reducer.ty as usize) << 4 | (reducer.reduction as usize) << 9
}

#[inline(always)]
fn mix(digest: u64, value: usize) -> u64 {
    (digest.rotate_left(29) ^ value as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[inline(always)]
fn digest_lens(lens: impl Iterator<Item = usize>) -> usize {
    lens.fold(0, mix) as usize
}

#[inline(always)]
fn digest(kind: usize, detail: usize, bytes: usize) -> (u64, usize) {
    (mix(mix(mix(0, kind), detail), bytes) >> 1, bytes)
}

#[inline]
fn whole_elements(reducer: Reducer, len: usize) -> Result<()> {
    if !reducer.divides(len) {
        let ty = reducer.ty;
        return Err(Error::invalid(format!("{len} bytes is not a whole number of {ty:?}")));
    }
    Ok(())
}
