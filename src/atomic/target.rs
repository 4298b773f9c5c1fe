//! Applying an atomic operation to the memory of a region.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use super::{Op, Type, arrays::Arrays, kernel, simd::Simd, supported};
use crate::copy::copy;

/// Applies `op` to `count` elements with plain loads and stores, after copying them to `old`.
///
/// The pair is supported. `operands` (but for `Read`), `compare` (if the operation compares) and
/// `old` hold at least `count` elements, or this panics; they need no alignment.
///
/// # Safety
/// `target` is valid for `count` elements, for writes too unless `op` is `Read`, and overlaps none
/// of the slices.
#[inline]
pub(crate) unsafe fn apply(
    ty: Type,
    op: Op,
    target: *mut u8,
    count: usize,
    operands: &[u8],
    compare: &[u8],
    old: Option<&mut [u8]>,
) {
    let arrays = arrays(ty, op, target, count, operands, compare);
    // SAFETY: the caller vouches for the target, and the slices' lengths are checked.
    unsafe {
        if let Some(old) = old {
            copy(target, old[..arrays.bytes].as_mut_ptr(), arrays.bytes);
        }
        kernel::run(if count == 1 { Simd::BASELINE } else { Simd::widest() }, ty, op, arrays);
    }
}

/// As [`apply`], for memory on which other threads or processes apply atomics too. Aligned elements
/// of up to 8 bytes use CPU atomics; for larger ones the caller must be alone.
///
/// # Safety
/// As for [`apply`].
#[inline]
pub(crate) unsafe fn apply_shared(
    ty: Type,
    op: Op,
    target: *mut u8,
    count: usize,
    operands: &[u8],
    compare: &[u8],
    old: Option<&mut [u8]>,
) {
    let size = ty.size();
    if size > 8 || target.addr() & (size - 1) != 0 {
        // SAFETY: passed on from the caller.
        return unsafe { apply(ty, op, target, count, operands, compare, old) };
    }
    let arrays = arrays(ty, op, target, count, operands, compare);
    let old = old.map(|old| &mut old[..arrays.bytes]);
    // SAFETY: the arrays are valid, and the target is aligned to the size of its elements.
    unsafe {
        match size {
            8 => update_64(ty, op, arrays, old),
            4 => update_32(ty, op, arrays, old),
            2 => update_16(ty, op, arrays, old),
            _ => update_8(ty, op, arrays, old),
        }
    }
}

#[inline]
fn arrays(
    ty: Type,
    op: Op,
    target: *mut u8,
    count: usize,
    operands: &[u8],
    compare: &[u8],
) -> Arrays {
    debug_assert!(supported(ty, op));
    let bytes = count * ty.size();
    assert!(op == Op::Read || operands.len() >= bytes, "an operand for each element");
    assert!(!op.compares() || compare.len() >= bytes, "a compare value for each element");
    Arrays { out: target, left: target, right: operands.as_ptr(), compare: compare.as_ptr(), bytes }
}

macro_rules! update {
    ($name:ident, $word:ty, $atomic:ty) => {
        /// Safety: `arrays` is valid and in place, with aligned elements of this size at `out`.
        unsafe fn $name(ty: Type, op: Op, arrays: Arrays, mut old: Option<&mut [u8]>) {
            const SIZE: usize = size_of::<$word>();
            for offset in (0..arrays.bytes / SIZE).map(|n| n * SIZE) {
                let element = arrays.part(offset, SIZE);
                // SAFETY: the element is in range and aligned.
                let cell = unsafe { <$atomic>::from_ptr(element.out.cast()) };
                // SAFETY: it is called only on the arrays that the operation uses.
                let read = |array: *const u8| unsafe { array.cast::<$word>().read_unaligned() };
                let before = match (op, ty.is_integer()) {
                    (Op::Sum, true) => cell.fetch_add(read(element.right), SeqCst),
                    (Op::Diff, true) => cell.fetch_sub(read(element.right), SeqCst),
                    (Op::Read, _) => cell.load(SeqCst),
                    (Op::Write, _) => cell.swap(read(element.right), SeqCst),
                    (Op::Cswap, true) => cell
                        .compare_exchange(
                            read(element.compare),
                            read(element.right),
                            SeqCst,
                            SeqCst,
                        )
                        .unwrap_or_else(|seen| seen),
                    _ => cell
                        .try_update(SeqCst, SeqCst, |seen| {
                            let mut next = seen;
                            let out = (&raw mut next).cast::<u8>();
                            let copy = Arrays { out, left: out, ..element };
                            // SAFETY: `next` stands in for the one element of the target.
                            unsafe { kernel::run(Simd::BASELINE, ty, op, copy) };
                            (next != seen).then_some(next)
                        })
                        .unwrap_or_else(|seen| seen),
                };
                if let Some(old) = &mut old {
                    old[offset..][..SIZE].copy_from_slice(&before.to_ne_bytes());
                }
            }
        }
    };
}

update!(update_8, u8, AtomicU8);
update!(update_16, u16, AtomicU16);
update!(update_32, u32, AtomicU32);
update!(update_64, u64, AtomicU64);
