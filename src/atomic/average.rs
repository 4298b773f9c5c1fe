//! What an average needs besides a sum.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{
    Type,
    convert::{convert, replace},
    long_double::{LongDouble, divide_long_double},
    simd::Simd,
};

/// Divides each element of a sum, which is of a type that sums are accumulated in.
pub(crate) fn divide(ty: Type, elements: &mut [u8], by: u32) {
    fn each<T: Pod>(elements: &mut [u8], quotient: impl Fn(T) -> T) {
        replace(Simd::widest(), elements, quotient);
    }
    match ty {
        Type::I128 => each(elements, move |sum: i128| sum / i128::from(by)),
        Type::U128 => each(elements, move |sum: u128| sum / u128::from(by)),
        Type::F32 | Type::ComplexF32 => each(elements, move |sum: f32| sum / by as f32),
        Type::LongDouble | Type::ComplexLongDouble if size_of::<LongDouble>() == 16 => {
            each(elements, move |sum| divide_long_double(sum, by))
        }
        Type::F64 | Type::ComplexF64 | Type::LongDouble | Type::ComplexLongDouble => {
            each(elements, move |sum: f64| sum / f64::from(by))
        }
        _ => unreachable!("{ty:?} is widened first"),
    }
}

/// Calls `$each::<T>` for an integer type of up to 64 bits.
macro_rules! for_integer {
    ($ty:expr, $each:ident $arguments:tt) => {
        match $ty {
            Type::I8 => $each::<i8> $arguments,
            Type::U8 => $each::<u8> $arguments,
            Type::I16 => $each::<i16> $arguments,
            Type::U16 => $each::<u16> $arguments,
            Type::I32 => $each::<i32> $arguments,
            Type::U32 => $each::<u32> $arguments,
            Type::I64 => $each::<i64> $arguments,
            Type::U64 => $each::<u64> $arguments,
            other => unreachable!("{other:?} is not a narrow integer"),
        }
    };
}

pub(crate) fn widen_integers(ty: Type, from: &[u8], to: &mut [i128]) {
    fn each<T: Pod + Into<i128>>(from: &[u8], to: &mut [i128]) {
        convert::<T, i128>(Simd::BASELINE, from, cast_slice_mut(to), T::into);
    }
    for_integer!(ty, each(from, to));
}

/// An average always fits the type that it is an average of.
pub(crate) fn narrow_integers(ty: Type, from: &[i128], to: &mut [u8]) {
    fn each<T: Pod + TryFrom<i128>>(from: &[i128], to: &mut [u8]) {
        convert(Simd::BASELINE, cast_slice(from), to, |sum: i128| {
            T::try_from(sum).unwrap_or(T::zeroed())
        });
    }
    for_integer!(ty, each(from, to));
}
