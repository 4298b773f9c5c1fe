//! Memory that shows whether it was touched where or when it should not be.

use std::ptr::NonNull;

use crate::buffer::Buffer;

/// What all memory holds that a peer may not read.
pub const SECRET: u8 = 0xA5;
const GUARD: usize = 64;

/// Bytes between two guards, aligned for any atomic operation.
pub struct Guarded {
    whole: NonNull<[u128]>,
    len: usize,
    /// What every byte must stay, if nothing may write here.
    fixed: Option<u8>,
}

impl Guarded {
    pub fn writable(len: usize, fill: u8) -> Self {
        let words = vec![u128::from_ne_bytes([SECRET; 16]); (len + 2 * GUARD).div_ceil(16)];
        let mut this = Self { whole: Box::leak(words.into_boxed_slice()).into(), len, fixed: None };
        this.fill(fill);
        this
    }

    pub fn fixed(len: usize, fill: u8) -> Self {
        let mut this = Self::writable(len, fill);
        this.fixed = Some(fill);
        this
    }

    pub fn start(&self) -> *mut u8 {
        self.whole.as_ptr().cast::<u8>().wrapping_add(GUARD)
    }

    pub fn buffer(&self) -> Buffer {
        Buffer::new(self.start(), self.len)
    }

    fn fill(&mut self, byte: u8) {
        // SAFETY: the bytes are this value's, and scripts run on one thread.
        unsafe { self.start().write_bytes(byte, self.len) };
    }

    /// From now on nothing may read or write it.
    pub fn withdraw(&mut self) {
        self.checked();
        self.fill(SECRET);
        self.fixed = Some(SECRET);
    }

    /// The bytes, after checking that nothing forbidden was written.
    pub fn checked(&self) -> &[u8] {
        // SAFETY: as in `fill`; no script calls an endpoint while it holds the slice.
        let whole: &[u8] = bytemuck::cast_slice(unsafe { self.whole.as_ref() });
        let (before, rest) = whole.split_at(GUARD);
        let (bytes, after) = rest.split_at(self.len);
        assert!(is_all(before, SECRET) && is_all(after, SECRET), "memory was overrun");
        assert!(self.fixed.is_none_or(|fill| is_all(bytes, fill)), "forbidden memory was written");
        bytes
    }
}

/// By `memcmp`, as a loop would be instrumented byte by byte.
fn is_all(bytes: &[u8], byte: u8) -> bool {
    bytes.is_empty() || (bytes[0] == byte && bytes[1..] == bytes[..bytes.len() - 1])
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.checked();
        }
        // SAFETY: it is the box that `writable` leaked.
        drop(unsafe { Box::from_raw(self.whole.as_ptr()) });
    }
}
