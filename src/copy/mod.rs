//! Copying payloads: short ones without a call, and long ones clear of a processor's slow case.

#[cfg(target_arch = "x86_64")]
mod zen;

use std::ptr;

use crate::hint::rarely;

/// `memcpy`, without the call for the few bytes that most messages hold.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if len <= SHORT {
            copy_short(from, to, len);
        } else {
            rarely();
            copy_long(from, to, len);
        }
    }
}

/// Copies the piece of a transfer that lies `offset` bytes past `start`.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub(crate) unsafe fn copy_piece(from: *const u8, start: *mut u8, offset: usize, len: usize) {
    // SAFETY: the caller's promise, and a processor that prefers stretches has AVX.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if offset >= zen::WORTH_CACHING && zen::prefers_stretches(len) {
            return zen::copy_as_vectors::<true>(from, start.add(offset), len);
        }
        copy(from, start.add(offset), len);
    }
}

/// The most bytes that are copied without a call.
pub(crate) const SHORT: usize = 32;
/// Only longer copies than this are worth the string instruction's start.
pub(crate) const STRING: usize = 2048;

/// # Safety
/// As for [`copy`], and `len` is at most [`SHORT`].
#[inline(always)]
pub(crate) unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        type Bytes<const N: usize> = std::mem::MaybeUninit<[u8; N]>;
        // SAFETY: both moves lie within the `len` bytes.
        unsafe {
            *to.cast::<Bytes<N>>() = *from.cast();
            *to.add(len - N).cast::<Bytes<N>>() = *from.add(len - N).cast();
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            8..=16 => ends::<8>(from, to, len),
            4..=7 => ends::<4>(from, to, len),
            0 => {}
            1 => ends::<1>(from, to, len),
            2..=3 => ends::<2>(from, to, len),
            _ => ends::<16>(from, to, len),
        }
    }
}

/// # Safety
/// As for [`copy`].
#[inline]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and a processor that prefers vectors has AVX.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if zen::prefers_vectors(len) {
            return zen::copy_as_vectors::<false>(from, to, len);
        }
        ptr::copy_nonoverlapping(from, to, len);
    }
}

/// Whether the string instruction, which `memcpy` and the kernel use, crawls between these places.
#[inline]
pub(crate) fn is_awkward(from: *const u8, to: *const u8) -> bool {
    #[cfg(target_arch = "x86_64")]
    return zen::is_awkward(from, to);
    #[cfg(not(target_arch = "x86_64"))]
    {
        let _ = (from, to);
        false
    }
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

/// As `copy_from_slice`.
#[inline]
pub(crate) fn copy_slice(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: the slices are equally long, and apart.
    unsafe { copy_long(from.as_ptr(), to.as_mut_ptr(), from.len()) };
}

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

/// As `extend_from_slice`.
#[inline]
pub(crate) fn append(from: &[u8], to: &mut Vec<u8>) {
    to.reserve(from.len());
    // SAFETY: there is room, and the copy fills it.
    unsafe {
        copy_long(from.as_ptr(), to.as_mut_ptr().add(to.len()), from.len());
        to.set_len(to.len() + from.len());
    }
}
