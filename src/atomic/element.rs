//! The Rust types that stand for element types.

use super::{Complex, F8E4M3, F8E5M2, Type, bf16, f16};

/// A Rust type with the size and the meaning of a [`Type`].
///
/// The trait is sealed, so unsafe code may rely on `size_of::<T>() == T::TYPE.size()`.
pub trait Element: bytemuck::Pod + Send + Sync + Sealed {
    /// The element type that this stands for.
    const TYPE: Type;
}

pub trait Sealed {}

macro_rules! elements {
    ($($rust:ty => $ty:expr),* $(,)?) => {$(
        impl Sealed for $rust {}
        impl Element for $rust {
            const TYPE: Type = $ty;
        }
        const _: () = assert!(size_of::<$rust>() == <$rust>::TYPE.size());
    )*};
}

elements! {
    i8 => Type::I8, u8 => Type::U8,
    i16 => Type::I16, u16 => Type::U16,
    i32 => Type::I32, u32 => Type::U32,
    i64 => Type::I64, u64 => Type::U64,
    i128 => Type::I128, u128 => Type::U128,
    isize => if isize::BITS == 64 { Type::I64 } else { Type::I32 },
    usize => if usize::BITS == 64 { Type::U64 } else { Type::U32 },
    f16 => Type::F16, bf16 => Type::Bf16,
    F8E4M3 => Type::F8E4M3, F8E5M2 => Type::F8E5M2,
    f32 => Type::F32, f64 => Type::F64,
    Complex<f32> => Type::ComplexF32, Complex<f64> => Type::ComplexF64,
}
