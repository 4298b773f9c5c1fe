//! The loops: one operation over arrays of one type.
//!
//! They use raw pointers throughout, since a peer may write to a target at any time. Operations
//! that do not depend on the sign or the size of an integer share a loop, to keep the code small.

use super::{
    Complex, F8E4M3, F8E5M2, Op, Type,
    arrays::Arrays,
    bf16, f16,
    long_double::LongDouble,
    number::{Condition, Number},
    simd::{self, Simd},
};
use crate::copy::copy;

/// Small enough to stay in the first-level cache between two passes.
const PIECE: usize = 4096;

/// Computes a supported pair. `Read` in place writes nothing.
///
/// # Safety
/// `arrays` is valid.
#[inline]
pub(super) unsafe fn run(simd: Simd, ty: Type, op: Op, arrays: Arrays) {
    // SAFETY: the arrays are valid, and so is any part of them in whole elements.
    unsafe {
        if arrays.left == arrays.out || op == Op::Sum {
            return select(simd, ty, op, arrays);
        }
        // Only sums are common enough to have a second loop, for a separate output.
        for offset in (0..arrays.bytes).step_by(PIECE) {
            let piece = arrays.part(offset, PIECE.min(arrays.bytes - offset));
            copy(piece.left, piece.out, piece.bytes);
            select(simd, ty, op, Arrays { left: piece.out, ..piece });
        }
    }
}

/// # Safety
/// `arrays` is valid, and is in place unless `op` is `Sum`.
unsafe fn select(simd: Simd, ty: Type, op: Op, arrays: Arrays) {
    // SAFETY: passed on from the caller; each Rust type has the size of its `Type`.
    unsafe {
        let typed = match op {
            Op::Read => return,
            Op::Write => return arrays.out.copy_from_nonoverlapping(arrays.right, arrays.bytes),
            Op::Bor => return binary(simd, arrays, |t: u8, b| t | b),
            Op::Band => return binary(simd, arrays, |t: u8, b| t & b),
            Op::Bxor => return binary(simd, arrays, |t: u8, b| t ^ b),
            Op::Mswap => return ternary(simd, arrays, |t: u8, b, c| (b & c) | (t & !c)),
            Op::Sum | Op::Diff | Op::Prod | Op::Lor | Op::Land | Op::Lxor => match ty {
                Type::I8 | Type::U8 => compute::<u8>,
                Type::I16 | Type::U16 => compute::<u16>,
                Type::I32 | Type::U32 => compute::<u32>,
                Type::I64 | Type::U64 => compute::<u64>,
                Type::I128 | Type::U128 => compute::<u128>,
                Type::F16 => compute_f16,
                Type::Bf16 => compute::<bf16>,
                Type::F8E4M3 => compute::<F8E4M3>,
                Type::F8E5M2 => compute::<F8E5M2>,
                Type::F32 => compute::<f32>,
                Type::F64 => compute::<f64>,
                Type::LongDouble => compute::<LongDouble>,
                Type::ComplexF32 => compute::<Complex<f32>>,
                Type::ComplexF64 => compute::<Complex<f64>>,
                Type::ComplexLongDouble => compute::<Complex<LongDouble>>,
            },
            _ => match ty {
                Type::I8 => choose::<i8>,
                Type::U8 => choose::<u8>,
                Type::I16 => choose::<i16>,
                Type::U16 => choose::<u16>,
                Type::I32 => choose::<i32>,
                Type::U32 => choose::<u32>,
                Type::I64 => choose::<i64>,
                Type::U64 => choose::<u64>,
                Type::I128 => choose::<i128>,
                Type::U128 => choose::<u128>,
                Type::F16 => choose::<f16>,
                Type::Bf16 => choose::<bf16>,
                Type::F8E4M3 => choose::<F8E4M3>,
                Type::F8E5M2 => choose::<F8E5M2>,
                Type::F32 => choose::<f32>,
                Type::F64 => choose::<f64>,
                Type::LongDouble => choose::<LongDouble>,
                Type::ComplexF32 => swap::<Complex<f32>>,
                Type::ComplexF64 => swap::<Complex<f64>>,
                Type::ComplexLongDouble => swap::<Complex<LongDouble>>,
            },
        };
        typed(simd, op, arrays);
    }
}

/// The arithmetic and logical operations. Safety: as for [`select`].
unsafe fn compute<T: Number>(simd: Simd, op: Op, arrays: Arrays) {
    // SAFETY: passed on from the caller.
    unsafe {
        match op {
            Op::Sum if arrays.left != arrays.out => each::<T, false, false>(
                simd,
                arrays,
                #[inline(always)]
                |t, b, _| t.sum(b),
            ),
            Op::Sum => binary(simd, arrays, T::sum),
            Op::Diff => binary(simd, arrays, T::diff),
            Op::Prod => binary(simd, arrays, T::prod),
            _ => binary(
                simd,
                arrays,
                #[inline(always)]
                move |t: T, b| t.logical(op, b),
            ),
        }
    }
}

/// Safety: as for [`select`].
unsafe fn compute_f16(simd: Simd, op: Op, arrays: Arrays) {
    // SAFETY: the arrays are valid, and the instruction set is checked.
    #[cfg(target_arch = "x86_64")]
    let arrays = unsafe {
        let done = match op {
            Op::Sum if simd.has_f16c() => super::f16c::compute(arrays, f32::sum),
            Op::Diff if simd.has_f16c() => super::f16c::compute(arrays, f32::diff),
            Op::Prod if simd.has_f16c() => super::f16c::compute(arrays, f32::prod),
            _ => 0,
        } * size_of::<f16>();
        arrays.part(done, arrays.bytes - done)
    };
    // SAFETY: what is left of valid arrays is valid.
    unsafe { compute::<f16>(simd, op, arrays) }
}

/// The operations that keep the target or take the operand. Safety: as for [`select`].
unsafe fn choose<T: Number>(simd: Simd, op: Op, arrays: Arrays) {
    // SAFETY: passed on from the caller.
    unsafe {
        match op {
            Op::Min => binary(simd, arrays, T::least),
            Op::Max => binary(simd, arrays, T::greatest),
            _ => swap::<T>(simd, op, arrays),
        }
    }
}

/// The compare-swaps. Safety: as for [`select`].
unsafe fn swap<T: Number>(simd: Simd, op: Op, arrays: Arrays) {
    let condition = Condition::of(op);
    // SAFETY: passed on from the caller.
    unsafe {
        ternary(
            simd,
            arrays,
            #[inline(always)]
            move |t: T, b, c| t.swap_if(condition, b, c),
        )
    }
}

/// Safety: `arrays` is valid and in place.
#[inline]
unsafe fn binary<T: Number>(simd: Simd, arrays: Arrays, operation: impl Fn(T, T) -> T) {
    // SAFETY: passed on from the caller.
    unsafe {
        each::<T, true, false>(
            simd,
            arrays,
            #[inline(always)]
            move |t, b, _| operation(t, b),
        )
    }
}

/// Safety: `arrays` is valid and in place.
#[inline]
unsafe fn ternary<T: Number>(simd: Simd, arrays: Arrays, operation: impl Fn(T, T, T) -> T) {
    // SAFETY: passed on from the caller.
    unsafe { each::<T, true, true>(simd, arrays, operation) }
}

/// The loop itself. It vectorises in place only if the compiler can see that it is in place.
///
/// Safety: `arrays` is valid, in place if `IN_PLACE`, and has compare values if `COMPARES`.
#[inline]
unsafe fn each<T: Number, const IN_PLACE: bool, const COMPARES: bool>(
    simd: Simd,
    arrays: Arrays,
    operation: impl Fn(T, T, T) -> T,
) {
    dispatch::<T>(
        simd,
        #[inline(always)]
        move || {
            let (out, right) = (arrays.out.cast::<T>(), arrays.right.cast::<T>());
            let left = if IN_PLACE { out } else { arrays.left.cast::<T>() };
            let compare = if COMPARES { arrays.compare.cast::<T>() } else { right };
            for n in 0..arrays.bytes / size_of::<T>() {
                // SAFETY: element `n` lies within each array, and any bits are a `Number`.
                unsafe {
                    let (t, b) = (left.add(n).read_unaligned(), right.add(n).read_unaligned());
                    out.add(n).write_unaligned(operation(t, b, compare.add(n).read_unaligned()));
                }
            }
        },
    );
}

#[inline]
fn dispatch<T: Number>(simd: Simd, body: impl FnOnce()) {
    if const { T::VECTORISES } { simd.run(body) } else { simd::baseline(body) }
}
