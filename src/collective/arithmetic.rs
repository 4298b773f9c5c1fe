//! How the ranks' elements are combined.

use std::{mem::MaybeUninit, slice};

use crate::{
    Error, ErrorKind, Result,
    atomic::{self, Op, Type},
    copy::copy,
};

/// How a reduction combines the ranks' elements.
///
/// Integers wrap. Floats of 16 bits or fewer are accumulated as `f32` and rounded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least. A NaN neither replaces a value nor is replaced.
    Min,
    /// The greatest. A NaN neither replaces a value nor is replaced.
    Max,
    /// The sum over the number of ranks. Integers are summed in 128 bits and rounded towards zero.
    Average,
    /// Bitwise and, of integers.
    BitAnd,
    /// Bitwise or, of integers.
    BitOr,
    /// Bitwise exclusive or, of integers.
    BitXor,
    /// Nonzero if all are.
    And,
    /// Nonzero if any is.
    Or,
    /// Nonzero if an odd number are.
    Xor,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: [Self; 11] = [
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::Average,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
        Self::And,
        Self::Or,
        Self::Xor,
    ];

    #[inline]
    pub(super) const fn op(self) -> Op {
        match self {
            Self::Sum | Self::Average => Op::Sum,
            Self::Product => Op::Prod,
            Self::Min => Op::Min,
            Self::Max => Op::Max,
            Self::BitAnd => Op::Band,
            Self::BitOr => Op::Bor,
            Self::BitXor => Op::Bxor,
            Self::And => Op::Land,
            Self::Or => Op::Lor,
            Self::Xor => Op::Lxor,
        }
    }
}

/// A reduction and an element type that it is defined on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reducer {
    pub(super) ty: Type,
    pub(super) reduction: Reduction,
}

/// One stretch of each of `count` vectors, which lie `stride` apart except for this rank's own.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub out: *mut u8,
    pub own: *const u8,
    pub first: *const u8,
    pub stride: usize,
    pub len: usize,
    pub count: u32,
    pub own_index: u32,
    pub reducer: Reducer,
}

/// Stays in the first-level cache while each rank's part is added to it.
const TILE: usize = 8 << 10;

#[repr(align(64))]
struct Tile(MaybeUninit<[u8; TILE]>);

impl Tile {
    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

const CHECKED: &str = "a reducer's type and lengths were checked";

impl Reducer {
    /// # Errors
    /// `Unsupported` for a bitwise reduction of floats, or an ordering of complex numbers.
    #[inline]
    pub fn new(ty: Type, reduction: Reduction) -> Result<Self> {
        if !atomic::supported(ty, reduction.op()) {
            let message = format!("{reduction:?} is not defined on {ty:?} elements");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self { ty, reduction })
    }

    pub(super) const BYTES: Self = Self { ty: Type::U8, reduction: Reduction::BitAnd };

    /// What makes partial results, which are neither rounded nor divided.
    #[inline]
    pub(super) fn partial(self) -> Self {
        match (self.ty, self.reduction) {
            (ty, reduction) if ty.is_small_float() => Self { ty: Type::F32, reduction }.partial(),
            (Type::U128, Reduction::Average) => Self { reduction: Reduction::Sum, ..self },
            (ty, Reduction::Average) => Self {
                ty: if ty.is_integer() { Type::I128 } else { ty },
                reduction: Reduction::Sum,
            },
            _ => self,
        }
    }

    /// Whether `len` bytes are a whole number of elements, whose sizes are powers of two.
    #[inline(always)]
    pub(super) fn divides(self, len: usize) -> bool {
        len & (self.ty.size() - 1) == 0
    }

    /// Whether partial results differ from final ones.
    #[inline(always)]
    fn has_to_finish(self) -> bool {
        self.ty.is_small_float() || self.reduction == Reduction::Average
    }

    /// How many times longer a partial result is than the elements.
    pub(super) fn growth(self) -> usize {
        self.partial().ty.size() / self.ty.size()
    }

    /// Converts `len` bytes of elements to a partial result.
    ///
    /// # Safety
    /// Both are valid and do not overlap, and `to` is aligned.
    pub(super) unsafe fn widen(self, from: *const u8, to: *mut u8, len: usize) {
        let (ty, count) = (self.ty, len / self.ty.size());
        // SAFETY: the caller's promise.
        unsafe {
            let from = slice::from_raw_parts(from, len);
            if self.growth() == 1 {
                copy(from.as_ptr(), to, len);
            } else if ty.is_small_float() {
                atomic::widen(ty, from, slice::from_raw_parts_mut(to.cast(), count))
                    .expect(CHECKED);
            } else {
                atomic::widen_integers(ty, from, slice::from_raw_parts_mut(to.cast(), count));
            }
        }
    }

    /// Turns the partial result of all `ranks`, which it spoils, into `len` bytes of elements.
    ///
    /// # Safety
    /// Both are valid, and `from` is aligned. They are apart, or the same if nothing was widened.
    pub(super) unsafe fn finish(self, from: *mut u8, to: *mut u8, len: usize, ranks: usize) {
        let (ty, count) = (self.ty, len / self.ty.size());
        // SAFETY: the caller's promise.
        unsafe {
            if self.reduction == Reduction::Average {
                let partial = slice::from_raw_parts_mut(from, len * self.growth());
                atomic::divide(self.partial().ty, partial, ranks as u32);
            }
            if self.growth() == 1 {
                return to.copy_from(from, len);
            }
            let to = slice::from_raw_parts_mut(to, len);
            if ty.is_small_float() {
                atomic::narrow(ty, slice::from_raw_parts(from.cast(), count), to).expect(CHECKED);
            } else {
                atomic::narrow_integers(ty, slice::from_raw_parts(from.cast(), count), to);
            }
        }
    }

    /// `out = left op right`, where `left` may be `out`.
    #[inline(always)]
    unsafe fn combine(self, out: *mut u8, left: *const u8, right: *const u8, len: usize) {
        // SAFETY: the caller vouches for all three, and a reducer's operation is defined on its type.
        unsafe { atomic::combine_unchecked(self.ty, self.reduction.op(), out, left, right, len) }
    }
}

impl Fold {
    #[inline(always)]
    fn source(&self, index: u32, at: usize) -> *const u8 {
        match index == self.own_index {
            true => self.own.wrapping_add(at),
            false => {
                self.first.wrapping_add((index as usize).wrapping_mul(self.stride)).wrapping_add(at)
            }
        }
    }

    /// Lets a pair's result replace the second vector without a tile. That can change which NaN's
    /// payload a sum has, so no other rank may fold the same stretch.
    pub fn by_one_rank(self) -> Self {
        let is_ordered = matches!(self.reducer.reduction, Reduction::Min | Reduction::Max);
        if self.count > 2 || self.source(1, 0) != self.out || is_ordered {
            return self;
        }
        Self { own: self.out, own_index: 0, first: self.source(0, 0), stride: 0, ..self }
    }

    /// Combines the vectors from the first to the last, so that whoever does it gets the same bits.
    ///
    /// # Safety
    /// There are two or more. All are valid, and `out` overlaps none, unless it is `own` or one of
    /// the first two.
    #[inline(always)]
    pub unsafe fn run(self) {
        let (left, right) = (self.source(0, 0), self.source(1, 0));
        // SAFETY: the caller's promise.
        unsafe {
            if self.reducer.has_to_finish() {
                self.run_widely();
            } else if self.count > 2 || right == self.out {
                self.run_in_tiles();
            } else {
                self.reducer.combine(self.out, left, right, self.len);
            }
        }
    }

    #[inline(never)]
    unsafe fn run_in_tiles(self) {
        let mut tile = Tile(MaybeUninit::uninit());
        let overwrites_input =
            self.source(1, 0) == self.out || (self.own == self.out && self.own_index > 0);
        for at in (0..self.len).step_by(TILE) {
            // SAFETY: as for `run`, and each tile is written before it is read.
            unsafe {
                let (out, len) = (self.out.add(at), TILE.min(self.len - at));
                let total = if overwrites_input { tile.start() } else { out };
                self.reducer.combine(total, self.source(0, at), self.source(1, at), len);
                for index in 2..self.count {
                    self.reducer.combine(total, total, self.source(index, at), len);
                }
                if overwrites_input {
                    copy(total, out, len);
                }
            }
        }
    }

    #[inline(never)]
    unsafe fn run_widely(self) {
        let (reducer, partial, growth) =
            (self.reducer, self.reducer.partial(), self.reducer.growth());
        let mut tiles = [Tile(MaybeUninit::uninit()), Tile(MaybeUninit::uninit())];
        let [total, widened] = tiles.each_mut().map(Tile::start);
        for at in (0..self.len).step_by(TILE / growth) {
            let len = (TILE / growth).min(self.len - at);
            // SAFETY: as for `run`.
            unsafe {
                reducer.widen(self.source(0, at), total, len);
                for index in 1..self.count {
                    let mut next = self.source(index, at);
                    if growth > 1 {
                        reducer.widen(next, widened, len);
                        next = widened;
                    }
                    partial.combine(total, total, next, len * growth);
                }
                reducer.finish(total, self.out.add(at), len, self.count as usize);
            }
        }
    }
}
