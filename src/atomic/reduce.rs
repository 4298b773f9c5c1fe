//! The arithmetic on slices, for reductions.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    F8E4M3, F8E5M2, Op, Type, arrays::Arrays, bf16, convert::convert, f16, kernel, simd::Simd,
    small_float::SmallFloat, supported,
};
use crate::error::{Error, ErrorKind, Result};

/// Sets each element of `out` to `left op right`, where `left` plays the target's part. The slices
/// need no alignment.
///
/// # Errors
/// `Unsupported` if `op` is not defined on `ty` or takes compare values; `Invalid` unless the
/// slices have one length, in whole elements.
pub fn combine(ty: Type, op: Op, out: &mut [u8], left: &[u8], right: &[u8]) -> Result<()> {
    reduce(ty, op, out, Some(left), right)
}

/// Sets each element of `accumulator` to `accumulator op right`.
///
/// # Errors
/// As for [`combine`].
pub fn combine_into(ty: Type, op: Op, accumulator: &mut [u8], right: &[u8]) -> Result<()> {
    reduce(ty, op, accumulator, None, right)
}

fn reduce(ty: Type, op: Op, out: &mut [u8], left: Option<&[u8]>, right: &[u8]) -> Result<()> {
    if !supported(ty, op) || op.compares() {
        return Err(unsupported(format!("{op:?} is not a reduction of {ty:?} elements")));
    }
    let (bytes, size) = (out.len(), ty.size());
    let left_bytes = left.map_or(bytes, <[u8]>::len);
    // Sizes are powers of two.
    if left_bytes != bytes || right.len() != bytes || bytes & (size - 1) != 0 {
        return Err(Error::invalid(format!(
            "cannot combine {left_bytes} and {} bytes into {bytes}: the lengths must be equal, \
             and a multiple of {ty:?}'s {size}",
            right.len()
        )));
    }
    let out = out.as_mut_ptr();
    let left = left.map_or(out.cast_const(), <[u8]>::as_ptr);
    // SAFETY: the lengths are checked, `out` was borrowed exclusively, and `op` does not compare.
    unsafe { combine_unchecked(ty, op, out, left, right.as_ptr(), bytes) };
    Ok(())
}

/// # Safety
/// [`combine`] would accept these, except that `left` may be `out`.
#[inline(always)]
pub(crate) unsafe fn combine_unchecked(
    ty: Type,
    op: Op,
    out: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    let arrays = Arrays { out, left, right, compare: std::ptr::null(), bytes };
    // SAFETY: the caller's promise.
    unsafe { kernel::run(Simd::widest(), ty, op, arrays) };
}

/// Converts small floats, which need no alignment, to `f32`, exactly.
///
/// # Errors
/// `Unsupported` unless `ty` [is a small float](Type::is_small_float); `Invalid` unless both slices
/// hold the same number of elements.
pub fn widen(ty: Type, from: &[u8], to: &mut [f32]) -> Result<()> {
    check_conversion(ty, from.len(), to.len())?;
    widen_with(Simd::widest(), ty, from, to);
    Ok(())
}

/// Rounds `f32`s to small floats: to nearest, ties to even, with the type's rule for overflow.
///
/// # Errors
/// As for [`widen`].
pub fn narrow(ty: Type, from: &[f32], to: &mut [u8]) -> Result<()> {
    check_conversion(ty, to.len(), from.len())?;
    narrow_with(Simd::widest(), ty, from, to);
    Ok(())
}

fn check_conversion(ty: Type, bytes: usize, count: usize) -> Result<()> {
    if !ty.is_small_float() {
        return Err(unsupported(format!("{ty:?} is not one of F16, Bf16, F8E4M3 and F8E5M2")));
    }
    if bytes != count * ty.size() {
        let needed = count * ty.size();
        return Err(Error::invalid(format!("{count} {ty:?} take {needed} bytes, not {bytes}")));
    }
    Ok(())
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

pub(super) fn widen_with(simd: Simd, ty: Type, from: &[u8], to: &mut [f32]) {
    fn each<T: SmallFloat>(simd: Simd, from: &[u8], to: &mut [f32]) {
        convert(simd, from, cast_slice_mut(to), T::widen);
    }
    match ty {
        Type::F8E4M3 => each::<F8E4M3>(simd, from, to),
        Type::F8E5M2 => each::<F8E5M2>(simd, from, to),
        Type::Bf16 => each::<bf16>(simd, from, to),
        _ => {
            #[cfg(target_arch = "x86_64")]
            let (from, to) = {
                let done = super::f16c::widen(simd, from, to);
                (&from[2 * done..], &mut to[done..])
            };
            each::<f16>(simd, from, to);
        }
    }
}

pub(super) fn narrow_with(simd: Simd, ty: Type, from: &[f32], to: &mut [u8]) {
    fn each<T: SmallFloat>(simd: Simd, from: &[f32], to: &mut [u8]) {
        convert(simd, cast_slice(from), to, T::narrow);
    }
    match ty {
        Type::F8E4M3 => each::<F8E4M3>(simd, from, to),
        Type::F8E5M2 => each::<F8E5M2>(simd, from, to),
        Type::Bf16 => each::<bf16>(simd, from, to),
        _ => {
            #[cfg(target_arch = "x86_64")]
            let (from, to) = {
                let done = super::f16c::narrow(simd, from, to);
                (&from[done..], &mut to[2 * done..])
            };
            each::<f16>(simd, from, to);
        }
    }
}
