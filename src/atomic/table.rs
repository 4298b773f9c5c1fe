//! The types, and which operations each has.

use super::{
    long_double::{self, LongDouble},
    op::Op,
};

/// The type of the elements that an operation works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Type {
    /// A signed 8-bit integer.
    I8,
    /// An unsigned 8-bit integer.
    U8,
    /// A signed 16-bit integer.
    I16,
    /// An unsigned 16-bit integer.
    U16,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 64-bit integer.
    U64,
    /// A signed 128-bit integer.
    I128,
    /// An unsigned 128-bit integer.
    U128,
    /// IEEE 754 binary16.
    F16,
    /// bfloat16: 8 exponent and 7 fraction bits.
    Bf16,
    /// OCP FP8 with 4 exponent and 3 fraction bits. It has no infinity, and saturates at ±448.
    F8E4M3,
    /// OCP FP8 with 5 exponent and 2 fraction bits.
    F8E5M2,
    /// IEEE 754 binary32.
    F32,
    /// IEEE 754 binary64.
    F64,
    /// The platform's C `long double`.
    LongDouble,
    /// Two `f32`: real, then imaginary.
    ComplexF32,
    /// Two `f64`: real, then imaginary.
    ComplexF64,
    /// Two `long double`: real, then imaginary.
    ComplexLongDouble,
}

impl Type {
    /// Every type, in the order of their codes.
    pub const ALL: [Self; 20] = [
        Self::I8,
        Self::U8,
        Self::I16,
        Self::U16,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U64,
        Self::I128,
        Self::U128,
        Self::F16,
        Self::Bf16,
        Self::F8E4M3,
        Self::F8E5M2,
        Self::F32,
        Self::F64,
        Self::LongDouble,
        Self::ComplexF32,
        Self::ComplexF64,
        Self::ComplexLongDouble,
    ];

    /// The type whose `as u8` is `code`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// The bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::I128 | Self::U128 | Self::ComplexF64 => 16,
            Self::LongDouble => size_of::<LongDouble>(),
            Self::ComplexLongDouble => 2 * size_of::<LongDouble>(),
        }
    }

    /// The alignment that the target of an atomic needs. Up to 8 bytes it is the size, as CPU
    /// atomics demand; that is more than C gives a complex `f32`.
    #[inline]
    pub const fn align(self) -> usize {
        match self {
            Self::ComplexF64 | Self::ComplexLongDouble => self.size() / 2,
            _ => self.size(),
        }
    }

    /// Whether this is one of the integer types.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self as u8 <= Self::U128 as u8
    }

    /// Whether this is a float of 16 bits or fewer.
    #[inline]
    pub const fn is_small_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F8E4M3 | Self::F8E5M2)
    }

    /// Whether this is one of the complex types.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::ComplexF32 | Self::ComplexF64 | Self::ComplexLongDouble)
    }
}

/// Whether `op` is defined on `ty`: bitwise operations need integers, and ordered ones real numbers.
#[inline]
pub const fn supported(ty: Type, op: Op) -> bool {
    if matches!(ty, Type::LongDouble | Type::ComplexLongDouble) && !long_double::KNOWN {
        return false;
    }
    match op {
        Op::Bor | Op::Band | Op::Bxor | Op::Mswap => ty.is_integer(),
        Op::Min | Op::Max | Op::CswapLe | Op::CswapLt | Op::CswapGe | Op::CswapGt => {
            !ty.is_complex()
        }
        _ => true,
    }
}
