//! Copying payloads: short ones without a call, and long ones clear of a processor's slow case.

use std::ptr;

use crate::hint::rarely;

/// The C library copies up to this much with vector moves, and more with the string instruction.
const VECTOR_COPY: usize = 2048;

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

/// The most bytes that are copied without a call.
pub(crate) const SHORT: usize = 32;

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

/// Whether the string instruction may crawl. On Zen 3 it is up to 30 times slower when the target
/// lies just past the source within their pages, as a large block from `malloc` does past a ring.
#[inline]
pub(crate) fn is_awkward(from: *const u8, to: *const u8) -> bool {
    (1..256).contains(&(to.addr().wrapping_sub(from.addr()) % 4096))
}

/// # Safety
/// As for [`copy`].
#[inline]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if len > VECTOR_COPY && is_awkward(from, to) {
            return copy_as_vectors(from, to, len);
        }
        ptr::copy_nonoverlapping(from, to, len);
    }
}

/// The C library's own vector loop would run backwards here, which defeats prefetching.
///
/// # Safety
/// As for [`copy`].
#[cfg(target_arch = "x86_64")]
#[inline(never)]
unsafe fn copy_as_vectors(from: *const u8, to: *mut u8, len: usize) {
    use std::{
        arch::x86_64::{__m128i, _mm_loadu_si128, _mm_store_si128},
        sync::atomic::{Ordering, compiler_fence},
    };
    const STEP: usize = 8 * size_of::<__m128i>();
    let head = to.align_offset(size_of::<__m128i>()).min(len);
    let tail = len - (len - head) % STEP;
    // SAFETY: the head, the steps and the tail make up the `len` bytes, and the steps are aligned.
    unsafe {
        copy_short(from, to, head);
        for at in (head..tail).step_by(STEP) {
            let (from, to) = (from.add(at).cast::<__m128i>(), to.add(at).cast::<__m128i>());
            let step: [_; 8] = std::array::from_fn(|index| _mm_loadu_si128(from.add(index)));
            for (index, vector) in step.into_iter().enumerate() {
                _mm_store_si128(to.add(index), vector);
            }
            // Or the compiler would make a `memcpy` of the loop.
            compiler_fence(Ordering::SeqCst);
        }
        ptr::copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_whole_at_every_distance() {
        let source: Vec<u8> = (0..4 * 4096).map(|at| (at % 251) as u8).collect();
        let mut target = vec![0; 3 * 4096];
        let level = target.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) % 4096 + 4096;
        for len in (0..70).chain([2047, 2048, 2049, 4096, 6145]) {
            for from in [0, 1, 16, 255, 256].map(|distance| &source[level - distance..][..len]) {
                target.fill(0xff);
                // SAFETY: both hold `len` bytes.
                unsafe { copy(from.as_ptr(), target.as_mut_ptr(), len) };
                assert_eq!((&target[..len], target[len]), (from, 0xff));
                target.clear();
                append(from, &mut target);
                assert_eq!(target, from);
                target.resize(3 * 4096, 0);
            }
        }
    }
}
