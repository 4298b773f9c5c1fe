//! `f16` through x86's conversion instructions, which the compiler never picks by itself.
//!
//! Each function handles whole vectors only, and returns how many elements that was.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{arrays::Arrays, simd::Simd};

const LANES: usize = 8;
type Halves = [u8; 2 * LANES];
type Singles = [f32; LANES];

#[inline]
#[target_feature(enable = "f16c")]
fn widen_vector(halves: Halves) -> Singles {
    cast(_mm256_cvtph_ps(cast(halves)))
}

#[inline]
#[target_feature(enable = "f16c")]
fn narrow_vector(singles: Singles) -> Halves {
    cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(singles)))
}

pub(super) fn widen(simd: Simd, from: &[u8], to: &mut [f32]) -> usize {
    #[target_feature(enable = "f16c")]
    fn run(from: &[Halves], to: &mut [Singles]) -> usize {
        for (to, from) in to.iter_mut().zip(from) {
            *to = widen_vector(*from);
        }
        to.len() * LANES
    }
    // SAFETY: the CPU has F16C.
    if simd.has_f16c() { unsafe { run(from.as_chunks().0, to.as_chunks_mut().0) } } else { 0 }
}

pub(super) fn narrow(simd: Simd, from: &[f32], to: &mut [u8]) -> usize {
    #[target_feature(enable = "f16c")]
    fn run(from: &[Singles], to: &mut [Halves]) -> usize {
        for (to, from) in to.iter_mut().zip(from) {
            *to = narrow_vector(*from);
        }
        to.len() * LANES
    }
    // SAFETY: the CPU has F16C.
    if simd.has_f16c() { unsafe { run(from.as_chunks().0, to.as_chunks_mut().0) } } else { 0 }
}

/// # Safety
/// The CPU has F16C, and `arrays` is valid.
#[target_feature(enable = "f16c")]
pub(super) unsafe fn compute(arrays: Arrays, operation: impl Fn(f32, f32) -> f32) -> usize {
    let vectors = arrays.bytes / size_of::<Halves>();
    for n in 0..vectors {
        // SAFETY: vector `n` lies within each array, and `Halves` needs no alignment.
        unsafe {
            let mut left = widen_vector(arrays.left.cast::<Halves>().add(n).read());
            let right = widen_vector(arrays.right.cast::<Halves>().add(n).read());
            for lane in 0..LANES {
                left[lane] = operation(left[lane], right[lane]);
            }
            arrays.out.cast::<Halves>().add(n).write(narrow_vector(left));
        }
    }
    vectors * LANES
}
