//! Ways to write, and to let go of, cache lines that another core uses too.

use super::copy_slice;
#[cfg(target_arch = "x86_64")]
use super::{is_awkward, zen};

/// As [`copy_slice`], without fetching the lines of `to` where the processor can: its string
/// instruction does that, but `memcpy` keeps it for longer copies.
#[inline]
pub(crate) fn overwrite(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if from.len() == to.len() && !is_awkward(from.as_ptr(), to.as_ptr()) {
        // SAFETY: the slices are equally long and apart. A later store is not seen before these.
        return unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from.as_ptr() => _,
                inout("rdi") to.as_mut_ptr() => _,
                inout("rcx") from.len() => _,
                options(nostack, preserves_flags),
            )
        };
    }
    copy_slice(from, to);
}

/// As [`copy_slice`], past the cache where the processor can. `to` starts a cache line.
pub(crate) fn stream(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    let (from, to) = {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let (len, source, target) = (from.len(), from.as_ptr(), to.as_mut_ptr());
        assert!(len == to.len() && target.cast::<__m128i>().is_aligned());
        if zen::prefers_stretches(len) {
            // SAFETY: the slices are equally long and apart, and such a processor has AVX.
            return unsafe { zen::copy_as_vectors::<true>(source, target, len) };
        }
        let lines = len / 64 * 64;
        // SAFETY: both slices hold the lines, `to` is aligned, and the fence follows the stores.
        unsafe {
            for at in (0..lines).step_by(size_of::<__m128i>()) {
                _mm_stream_si128(target.add(at).cast(), _mm_loadu_si128(source.add(at).cast()));
            }
            _mm_sfence();
        }
        (&from[lines..], &mut to[lines..])
    };
    copy_slice(from, to);
}

/// Whether this is a processor on which [`evict`] is known to pay at times.
#[inline]
pub(crate) fn can_evict() -> bool {
    #[cfg(target_arch = "x86_64")]
    return *zen::EVICTS;
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Drops the lines of `bytes` from the caches, if [`can_evict`].
pub(crate) fn evict(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if can_evict() {
        for line in bytes.chunks(64) {
            // SAFETY: such a processor has the instruction, and it changes no byte.
            unsafe {
                std::arch::asm!("clflushopt [{}]", in(reg) line.as_ptr(), options(nostack, preserves_flags))
            };
        }
    }
    let _ = bytes;
}
