//! Floats of 16 and 8 bits, which compute in `f32`.
//!
//! That equals rounding the exact result once. Rounding a sum twice is harmless when the first
//! format has at least 2p + 2 bits for the second's p, and `f32` has 24 for at most 11. Products
//! are exact in `f32`, except for `bf16` products that become zero or infinity either way.

use std::{cmp::Ordering, fmt};

use bytemuck::{Pod, Zeroable};

use super::{bf16, f16, number::Number};

/// Conversions free of branches, so that they vectorise, which those of `half` do not.
pub(super) trait SmallFloat: Pod {
    fn widen(self) -> f32;
    /// Rounds to nearest, ties to even.
    fn narrow(value: f32) -> Self;
}

impl<T: SmallFloat> Number for T {
    #[inline(always)]
    fn sum(self, other: Self) -> Self {
        Self::narrow(self.widen() + other.widen())
    }
    #[inline(always)]
    fn diff(self, other: Self) -> Self {
        Self::narrow(self.widen() - other.widen())
    }
    #[inline(always)]
    fn prod(self, other: Self) -> Self {
        Self::narrow(self.widen() * other.widen())
    }
    #[inline(always)]
    fn less(self, other: Self) -> bool {
        self.widen() < other.widen()
    }
    #[inline(always)]
    fn equal(self, other: Self) -> bool {
        self.widen() == other.widen()
    }
    #[inline(always)]
    fn from_truth(truth: bool) -> Self {
        if truth { Self::narrow(1.0) } else { Self::zeroed() }
    }
}

const F32_FRACTION: u32 = 23;
const F32_BIAS: u32 = 127;
const F32_INFINITY: u32 = 0x7F80_0000;

/// `bits >> shift`, rounded to nearest, ties to even.
#[inline(always)]
fn shift_rounding(bits: u32, shift: u32) -> u32 {
    bits.wrapping_add((1 << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift
}

impl SmallFloat for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        let quiet_nan = bits >> 16 | 0x40;
        Self::from_bits(if value.is_nan() { quiet_nan } else { shift_rounding(bits, 16) } as u16)
    }
}

/// A format whose values are all normal in `f32`.
struct Layout<const EXPONENT: u32, const FRACTION: u32, const HAS_INFINITY: bool>;

impl<const EXPONENT: u32, const FRACTION: u32, const HAS_INFINITY: bool>
    Layout<EXPONENT, FRACTION, HAS_INFINITY>
{
    const SIGN_BIT: u32 = EXPONENT + FRACTION;
    const SHIFT: u32 = F32_FRACTION - FRACTION;
    /// What the exponent field of an `f32` exceeds this format's by, in place.
    const REBIAS: u32 = (F32_BIAS + 1 - (1 << (EXPONENT - 1))) << F32_FRACTION;
    const LEAST_NORMAL: u32 = Self::REBIAS + (1 << F32_FRACTION);
    /// The `f32` whose last bit is worth this format's least subnormal. Adding to it rounds.
    const SUBNORMAL_BASE: u32 = Self::LEAST_NORMAL + (Self::SHIFT << F32_FRACTION);
    const NAN: u32 = (1 << Self::SIGN_BIT) - 1;
    /// What overflow gives: infinity, or else the largest finite value.
    const OVERFLOW: u32 =
        if HAS_INFINITY { Self::NAN >> FRACTION << FRACTION } else { Self::NAN - 1 };

    #[inline(always)]
    fn widen(code: u32) -> f32 {
        let magnitude = code & Self::NAN;
        let base = f32::from_bits(Self::SUBNORMAL_BASE);
        let subnormal = (f32::from_bits(Self::SUBNORMAL_BASE | magnitude) - base).to_bits();
        let normal = (magnitude << Self::SHIFT).wrapping_add(Self::REBIAS);
        let special = magnitude << Self::SHIFT | F32_INFINITY;
        let finite = if magnitude < 1 << FRACTION { subnormal } else { normal };
        let least_special = if HAS_INFINITY { Self::OVERFLOW } else { Self::NAN };
        let bits = if magnitude >= least_special { special } else { finite };
        f32::from_bits(code >> Self::SIGN_BIT << 31 | bits)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u32 {
        let magnitude = value.abs().to_bits();
        let based = value.abs() + f32::from_bits(Self::SUBNORMAL_BASE);
        let subnormal = based.to_bits().wrapping_sub(Self::SUBNORMAL_BASE);
        let normal = shift_rounding(magnitude.wrapping_sub(Self::REBIAS), Self::SHIFT);
        let rounded = if magnitude < Self::LEAST_NORMAL { subnormal } else { normal };
        let code = if value.is_nan() { Self::NAN } else { rounded.min(Self::OVERFLOW) };
        value.to_bits() >> 31 << Self::SIGN_BIT | code
    }
}

macro_rules! layouts {
    ($($ty:ty => $layout:ty),* $(,)?) => {$(
        impl SmallFloat for $ty {
            #[inline(always)]
            fn widen(self) -> f32 {
                <$layout>::widen(self.to_bits().into())
            }
            #[inline(always)]
            fn narrow(value: f32) -> Self {
                Self::from_bits(<$layout>::narrow(value) as _)
            }
        }
    )*};
}

layouts! {
    f16 => Layout<5, 10, true>,
    F8E5M2 => Layout<5, 2, true>,
    F8E4M3 => Layout<4, 3, false>,
}

macro_rules! fp8 {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The value with this encoding.
            #[inline]
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The encoding.
            #[inline]
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest value, ties to even.
            #[inline]
            pub fn from_f32(value: f32) -> Self {
                Self::narrow(value)
            }

            /// The value, exactly.
            #[inline]
            pub fn to_f32(self) -> f32 {
                self.widen()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.equal(*other)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }
    };
}

fp8! {
    /// An OCP FP8 number with 4 exponent and 3 fraction bits. It has NaN but no infinity: whatever
    /// is too large becomes ±448.
    F8E4M3
}

fp8! {
    /// An OCP FP8 number with 5 exponent and 2 fraction bits. Past ±57344 it overflows to infinity.
    F8E5M2
}
