//! Arithmetic on one element, free of branches so that loops over it vectorise.

use std::ops::{Add, Mul, Sub};

use super::{Complex, Op};

/// What the operations need of a type. Every bit pattern is a value.
pub(super) trait Number: Copy {
    /// Whether loops over the type are worth compiling for each vector width.
    const VECTORISES: bool = true;

    fn sum(self, other: Self) -> Self;
    fn diff(self, other: Self) -> Self;
    fn prod(self, other: Self) -> Self;
    fn less(self, other: Self) -> bool;
    fn equal(self, other: Self) -> bool;
    /// One or zero.
    fn from_truth(truth: bool) -> Self;

    #[inline(always)]
    fn truth(self) -> bool {
        !self.equal(Self::from_truth(false))
    }

    #[inline(always)]
    fn least(self, other: Self) -> Self {
        if other.less(self) { other } else { self }
    }

    #[inline(always)]
    fn greatest(self, other: Self) -> Self {
        if self.less(other) { other } else { self }
    }

    /// `op` is one of the logical operations. One loop serves all three.
    #[inline(always)]
    fn logical(self, op: Op, other: Self) -> Self {
        let (left, right) = (self.truth(), other.truth());
        let (one_will_do, both_will_do) = (!matches!(op, Op::Land), !matches!(op, Op::Lxor));
        Self::from_truth((one_will_do & (left ^ right)) | (both_will_do & left & right))
    }

    #[inline(always)]
    fn swap_if(self, condition: Condition, operand: Self, compare: Self) -> Self {
        let holds = (condition.less & compare.less(self))
            | (condition.equal & compare.equal(self))
            | (condition.greater & self.less(compare));
        if holds != condition.negated { operand } else { self }
    }
}

/// The test of a compare-swap, as data, so that one loop serves all six.
#[derive(Clone, Copy)]
pub(super) struct Condition {
    less: bool,
    equal: bool,
    greater: bool,
    negated: bool,
}

impl Condition {
    pub fn of(op: Op) -> Self {
        Self {
            less: matches!(op, Op::CswapLe | Op::CswapLt),
            equal: !matches!(op, Op::CswapLt | Op::CswapGt),
            greater: matches!(op, Op::CswapGe | Op::CswapGt),
            negated: op == Op::CswapNe,
        }
    }
}

macro_rules! primitives {
    ($sum:ident, $diff:ident, $prod:ident: $($ty:ty),*) => {$(
        impl Number for $ty {
            const VECTORISES: bool = size_of::<Self>() <= 8;

            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                self.$sum(other)
            }
            #[inline(always)]
            fn diff(self, other: Self) -> Self {
                self.$diff(other)
            }
            #[inline(always)]
            fn prod(self, other: Self) -> Self {
                self.$prod(other)
            }
            #[inline(always)]
            fn less(self, other: Self) -> bool {
                self < other
            }
            #[inline(always)]
            fn equal(self, other: Self) -> bool {
                self == other
            }
            #[inline(always)]
            fn from_truth(truth: bool) -> Self {
                truth.into()
            }
        }
    )*};
}

primitives!(wrapping_add, wrapping_sub, wrapping_mul: i8, i16, i32, i64, i128);
primitives!(wrapping_add, wrapping_sub, wrapping_mul: u8, u16, u32, u64, u128);
primitives!(add, sub, mul: f32, f64);

impl<T: Number> Number for Complex<T> {
    const VECTORISES: bool = T::VECTORISES;

    #[inline(always)]
    fn sum(self, other: Self) -> Self {
        Self::new(self.re.sum(other.re), self.im.sum(other.im))
    }
    #[inline(always)]
    fn diff(self, other: Self) -> Self {
        Self::new(self.re.diff(other.re), self.im.diff(other.im))
    }
    #[inline(always)]
    fn prod(self, other: Self) -> Self {
        Self::new(
            self.re.prod(other.re).diff(self.im.prod(other.im)),
            self.re.prod(other.im).sum(self.im.prod(other.re)),
        )
    }
    #[inline(always)]
    fn less(self, _: Self) -> bool {
        false
    }
    #[inline(always)]
    fn equal(self, other: Self) -> bool {
        self.re.equal(other.re) & self.im.equal(other.im)
    }
    #[inline(always)]
    fn from_truth(truth: bool) -> Self {
        Self::new(T::from_truth(truth), T::from_truth(false))
    }
}
