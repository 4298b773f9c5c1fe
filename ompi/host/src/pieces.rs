//! A payload's bytes, whether or not they lie in one piece.

use std::{ptr::NonNull, slice};

use tagwire::{Buffer, Cursor};

use crate::{Payload, Walk, sys};

impl Payload {
    /// The bytes themselves if they lie in one piece, else a cursor over them, kept in `walk`.
    ///
    /// # Safety
    /// The datatype and `walk` stay valid, and `walk` otherwise unused, while the buffer is used.
    #[inline]
    pub unsafe fn buffer(self, walk: &mut Option<Walk>) -> Buffer {
        // SAFETY: the caller's promise.
        unsafe {
            match self.contiguous() {
                Some(start) => Buffer::new(start, self.size()),
                None => Buffer::cursor(
                    start_walk(self.origin, self.count, self.datatype, walk),
                    self.size(),
                ),
            }
        }
    }

    /// Copies all the bytes to `packed`.
    ///
    /// # Safety
    /// The payload is valid and not empty, and `packed` has room for it.
    pub unsafe fn pack(self, packed: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.contiguous() {
                Some(start) => packed.copy_from(start, self.size()),
                None => Walk::new(self).pack(0, slice::from_raw_parts_mut(packed, self.size())),
            }
        }
    }

    /// Calls `visit(address, length)` for each piece, in order. The memory is not touched.
    ///
    /// # Safety
    /// The datatype is valid.
    #[inline(always)]
    pub unsafe fn for_each_piece(self, mut visit: impl FnMut(*mut u8, usize)) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.contiguous() {
                Some(start) => visit(start, self.size()),
                None => self.for_each_block(&mut visit),
            }
        }
    }

    #[cold]
    unsafe fn for_each_block(self, visit: &mut dyn FnMut(*mut u8, usize)) {
        // SAFETY: as for `for_each_piece`.
        unsafe { Walk::new(self).for_each_block(self.size(), visit) }
    }
}

/// Takes the fields one by one, in registers: a struct would be laid out in memory on every path.
#[inline(never)]
unsafe fn start_walk(
    origin: *mut u8,
    count: usize,
    datatype: *const sys::opal_datatype_t,
    walk: &mut Option<Walk>,
) -> NonNull<Walk> {
    // SAFETY: as for `Payload::buffer`.
    walk.insert(unsafe { Walk::new(Payload { origin, count, datatype }) }).into()
}
