//! Copying payloads: short ones without a call, and long ones clear of a processor's slow case.

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only shm uses it"))]
pub(crate) mod lines;
#[cfg(target_arch = "x86_64")]
mod zen;

use std::{hint::cold_path, ptr};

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
            cold_path();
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

/// As `copy_from_slice`.
#[inline]
pub(crate) fn copy_slice(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: the slices are equally long, and apart.
    unsafe { copy_long(from.as_ptr(), to.as_mut_ptr(), from.len()) };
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
