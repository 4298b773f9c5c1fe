//! Zen 3 and its family, on which the string instruction is a poor way to copy.
//!
//! It is up to 30 times slower when the target lies just past the source within their pages, as a
//! large block from `malloc` does past a ring. It also falls behind on lines that are not in the
//! core's own cache. The C library's vector loop is no way out: in the first case it runs
//! backwards, which defeats prefetching.

use std::{
    arch::x86_64::{
        __cpuid, __cpuid_count, __m256i, _mm_sfence, _mm256_loadu_si256, _mm256_store_si256,
        _mm256_stream_si256,
    },
    ptr,
    sync::{
        LazyLock,
        atomic::{Ordering, compiler_fence},
    },
};

use super::{STRING, copy};

/// The processor fetches only so far ahead of each place that is read, so a long copy works on several.
const STRETCHES: usize = 3;
const WORTH_SPLITTING: usize = 8 << 10;
/// More of a transfer than this would only push its start, which is read first, out of the cache.
pub const WORTH_CACHING: usize = 4 << 20;
const LINE: usize = 2 * size_of::<__m256i>();

static IS_ZEN_3: LazyLock<bool> = LazyLock::new(|| {
    let (vendor, signature) = (__cpuid(0).ebx, __cpuid(1).eax);
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    vendor.to_le_bytes() == *b"Auth" && family == 0x19 && is_x86_feature_detected!("avx")
});

/// A virtual machine may hide `clflushopt`.
pub static EVICTS: LazyLock<bool> =
    LazyLock::new(|| *IS_ZEN_3 && __cpuid_count(7, 0).ebx & 1 << 23 != 0);

#[inline]
pub fn is_awkward(from: *const u8, to: *const u8) -> bool {
    (1..256).contains(&(to.addr().wrapping_sub(from.addr()) % 4096)) && *IS_ZEN_3
}

#[inline]
pub fn prefers_vectors(len: usize) -> bool {
    len > STRING && *IS_ZEN_3
}

#[inline]
pub fn prefers_stretches(len: usize) -> bool {
    len > WORTH_SPLITTING && *IS_ZEN_3
}

/// The stores go past the cache if `STREAMING`.
///
/// # Safety
/// As for [`super::copy`], and the processor has AVX.
#[target_feature(enable = "avx")]
pub unsafe fn copy_as_vectors<const STREAMING: bool>(from: *const u8, to: *mut u8, len: usize) {
    let head = to.align_offset(if STREAMING { LINE } else { LINE / 2 }).min(len);
    // SAFETY: each part starts where the last ended, within `len`, and the head aligns the rest.
    unsafe {
        copy(from, to, head);
        let (from, to, len) = (from.add(head), to.add(head), len - head);
        let done = match len > WORTH_SPLITTING {
            true => copy_lines::<STRETCHES, STREAMING>(from, to, len),
            false => copy_lines::<1, STREAMING>(from, to, len),
        };
        ptr::copy_nonoverlapping(from.add(done), to.add(done), len - done);
    }
}

/// Copies `N` equal stretches of whole lines side by side, and returns their length.
///
/// # Safety
/// As for [`copy_as_vectors`], and `to` is aligned for a vector.
#[inline]
#[target_feature(enable = "avx")]
unsafe fn copy_lines<const N: usize, const STREAMING: bool>(
    from: *const u8,
    to: *mut u8,
    len: usize,
) -> usize {
    let stretch = len / (N * LINE) * LINE;
    for line in (0..stretch).step_by(LINE) {
        for at in (0..N).map(|index| index * stretch + line) {
            // SAFETY: the line lies within `len`, its target is aligned, and a fence follows.
            unsafe {
                let (from, to) = (from.add(at).cast::<__m256i>(), to.add(at).cast::<__m256i>());
                let halves = [_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1))];
                for (index, half) in halves.into_iter().enumerate() {
                    match STREAMING {
                        true => _mm256_stream_si256(to.add(index), half),
                        false => _mm256_store_si256(to.add(index), half),
                    }
                }
            }
            // Or the compiler would make a `memcpy` of the loop.
            compiler_fence(Ordering::SeqCst);
        }
    }
    if STREAMING {
        _mm_sfence();
    }
    N * stretch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_copy_every_length_whole_at_every_alignment() {
        assert!(is_x86_feature_detected!("avx"), "this test needs AVX");
        let source: Vec<u8> = (0..WORTH_SPLITTING + 400).map(|at| (at % 251) as u8).collect();
        let lengths = (0..300).chain(WORTH_SPLITTING..WORTH_SPLITTING + 300);
        for (len, skip) in lengths.flat_map(|len| (1..34).map(move |skip| (len, skip))) {
            for vectors in [copy_as_vectors::<false>, copy_as_vectors::<true>] {
                let (from, mut target) = (&source[len % 7..][..len], vec![0xff; len + 40]);
                // SAFETY: both hold `len` bytes, and the processor has AVX.
                unsafe { vectors(from.as_ptr(), target[skip..].as_mut_ptr(), len) };
                assert_eq!(target[skip - 1..=skip + len], [&[0xff], from, &[0xff]].concat());
            }
        }
    }
}
