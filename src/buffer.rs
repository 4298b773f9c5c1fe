//! The caller's memory, as an operation sees it.

use std::{ptr, ptr::NonNull, slice};

use crate::copy::{copy, copy_piece};

/// A payload that is produced or consumed piece by piece, such as an MPI datatype.
///
/// Pieces come in order, each starting where the last one ended, and may end at any byte. The
/// methods run inside the endpoint, so they must not call it.
pub trait Cursor {
    /// Fills `piece` with the payload's bytes from `offset` on.
    fn pack(&mut self, offset: usize, piece: &mut [u8]);

    /// Takes the payload's bytes from `offset` on.
    fn unpack(&mut self, offset: usize, piece: &[u8]);

    /// Whether the progress thread may run this cursor. If not, the transfer advances only
    /// inside the application's own calls.
    fn runs_on_any_thread(&self) -> bool {
        false
    }
}

/// One piece of a vectored buffer, laid out like C's `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Segment {
    /// The first byte.
    pub start: *mut u8,
    /// The length in bytes.
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
enum Layout {
    Contiguous(*mut u8),
    Vectored(NonNull<[Segment]>),
    Cursor(NonNull<dyn Cursor>),
}

/// Where an operation's payload comes from or goes to.
///
/// A `Buffer` is only pointers. The unsafe calls that take one say how long they must stay valid.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    layout: Layout,
    len: usize,
}

// SAFETY: a Buffer is inert; whoever posts one vouches for its memory on every thread.
unsafe impl Send for Buffer {}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self::new(ptr::null_mut(), 0);

    /// `len` bytes at `start`, which may be null when `len` is 0.
    #[inline]
    pub const fn new(start: *mut u8, len: usize) -> Self {
        let start = if start.is_null() { ptr::dangling_mut() } else { start };
        Self { layout: Layout::Contiguous(start), len }
    }

    /// The segments, concatenated. The list itself must stay valid as long as their memory.
    pub fn vectored(segments: &[Segment]) -> Self {
        let len = segments.iter().fold(0usize, |sum, segment| sum.saturating_add(segment.len));
        Self { layout: Layout::Vectored(segments.into()), len }
    }

    /// Up to `len` bytes through `cursor`, which the operation uses exclusively.
    #[inline]
    pub const fn cursor(cursor: NonNull<dyn Cursor>, len: usize) -> Self {
        Self { layout: Layout::Cursor(cursor), len }
    }

    /// The length in bytes.
    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte of a contiguous buffer.
    #[inline]
    pub(crate) fn start(&self) -> Option<*mut u8> {
        match self.layout {
            Layout::Contiguous(start) => Some(start),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn segment_count(&self) -> usize {
        match self.layout {
            Layout::Vectored(segments) => segments.len(),
            _ => 1,
        }
    }

    /// Whether the progress thread has to leave this buffer alone.
    ///
    /// # Safety
    /// The buffer is valid.
    pub(crate) unsafe fn needs_caller(&self) -> bool {
        // SAFETY: the caller's promise.
        matches!(self.layout, Layout::Cursor(c) if !unsafe { c.as_ref() }.runs_on_any_thread())
    }

    /// Copies the bytes from `offset` on into `piece`.
    ///
    /// # Safety
    /// The buffer is valid for reads and `offset + piece.len()` is within it.
    #[inline]
    pub(crate) unsafe fn read(&self, offset: usize, piece: &mut [u8]) {
        let to = piece.as_mut_ptr();
        // SAFETY: the caller's promise.
        unsafe {
            match self.layout {
                Layout::Contiguous(start) => copy(start.add(offset), to, piece.len()),
                Layout::Vectored(segments) => {
                    walk(segments.as_ref(), offset, piece.len(), |at, done, len| {
                        copy(at, to.add(done), len)
                    })
                }
                Layout::Cursor(mut cursor) if !piece.is_empty() => {
                    cursor.as_mut().pack(offset, piece)
                }
                Layout::Cursor(_) => {}
            }
        }
    }

    /// Copies `piece` to `offset`.
    ///
    /// # Safety
    /// The buffer is valid for writes and `offset + piece.len()` is within it.
    #[inline]
    pub(crate) unsafe fn write(&self, offset: usize, piece: &[u8]) {
        let from = piece.as_ptr();
        // SAFETY: the caller's promise.
        unsafe {
            match self.layout {
                Layout::Contiguous(start) => copy_piece(from, start, offset, piece.len()),
                Layout::Vectored(segments) => {
                    walk(segments.as_ref(), offset, piece.len(), |at, done, len| {
                        copy(from.add(done), at, len)
                    })
                }
                Layout::Cursor(mut cursor) if !piece.is_empty() => {
                    cursor.as_mut().unpack(offset, piece)
                }
                Layout::Cursor(_) => {}
            }
        }
    }

    /// The bytes of a contiguous buffer from `offset` on.
    ///
    /// # Safety
    /// As for [`Self::read`], for as long as the slice is used.
    #[inline]
    pub(crate) unsafe fn bytes<'a>(&self, offset: usize, len: usize) -> Option<&'a [u8]> {
        // SAFETY: the caller's promise.
        self.start().map(|start| unsafe { slice::from_raw_parts(start.add(offset), len) })
    }
}

impl From<&[u8]> for Buffer {
    /// A buffer to send from.
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self::new(bytes.as_ptr().cast_mut(), bytes.len())
    }
}

impl From<&mut [u8]> for Buffer {
    #[inline]
    fn from(bytes: &mut [u8]) -> Self {
        Self::new(bytes.as_mut_ptr(), bytes.len())
    }
}

/// Calls `visit(address, bytes before it, length)` for each run of the range.
fn walk(
    segments: &[Segment],
    mut skip: usize,
    len: usize,
    mut visit: impl FnMut(*mut u8, usize, usize),
) {
    let mut done = 0;
    for segment in segments {
        let run = segment.len.saturating_sub(skip).min(len - done);
        if run > 0 {
            visit(segment.start.wrapping_add(skip), done, run);
            done += run;
        }
        skip = skip.saturating_sub(segment.len);
    }
}
