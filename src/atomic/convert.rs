//! The loop of every conversion.
//!
//! It counts, as the standard iterators over chunks are not inlined into a build without link-time
//! optimisation, and so not vectorised.

use bytemuck::Pod;

use super::simd::Simd;

/// Converts as many elements as both slices hold. They need no alignment.
#[inline]
pub(super) fn convert<A: Pod, B: Pod>(
    simd: Simd,
    from: &[u8],
    to: &mut [u8],
    one: impl Fn(A) -> B,
) {
    let count = (from.len() / size_of::<A>()).min(to.len() / size_of::<B>());
    let (from, to) = (from.as_ptr().cast::<A>(), to.as_mut_ptr().cast::<B>());
    simd.run(
        #[inline(always)]
        move || {
            for n in 0..count {
                // SAFETY: element `n` lies within both slices, and any bits are a `Pod`.
                unsafe { to.add(n).write_unaligned(one(from.add(n).read_unaligned())) };
            }
        },
    );
}

/// Replaces each element, which needs no alignment.
#[inline]
pub(super) fn replace<T: Pod>(simd: Simd, elements: &mut [u8], one: impl Fn(T) -> T) {
    let (count, elements) = (elements.len() / size_of::<T>(), elements.as_mut_ptr().cast::<T>());
    simd.run(
        #[inline(always)]
        move || {
            for n in 0..count {
                // SAFETY: as in `convert`.
                unsafe { elements.add(n).write_unaligned(one(elements.add(n).read_unaligned())) };
            }
        },
    );
}
