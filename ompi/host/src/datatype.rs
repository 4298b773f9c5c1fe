//! MPI's (address, count, datatype), as a buffer for the endpoint.

use std::{ffi::c_void, ptr::NonNull, slice};

use tagwire::{Buffer, Cursor};

use crate::{Walk, sys};

/// `count` instances of a committed datatype, from `origin` on.
#[derive(Clone, Copy)]
pub struct Payload {
    /// The address that the datatype's displacements count from. It may be null: `MPI_BOTTOM`.
    pub origin: *mut u8,
    /// The number of instances.
    pub count: usize,
    /// The datatype.
    pub datatype: *const sys::opal_datatype_t,
}

impl Payload {
    /// From the arguments of an MPI call.
    #[inline]
    pub fn new(origin: *const c_void, count: usize, datatype: *mut sys::ompi_datatype_t) -> Self {
        Self { origin: origin.cast_mut().cast(), count, datatype: datatype.cast() }
    }

    /// The number of bytes, gaps left out.
    ///
    /// # Safety
    /// The datatype is valid.
    #[inline]
    pub unsafe fn size(self) -> usize {
        // SAFETY: the caller's promise.
        self.count * unsafe { (*self.datatype).size }
    }

    /// The first byte, if all lie in one piece.
    ///
    /// # Safety
    /// The datatype is valid.
    #[inline]
    pub unsafe fn contiguous(self) -> Option<*mut u8> {
        const CONTIGUOUS: u16 = sys::OPAL_DATATYPE_FLAG_CONTIGUOUS as u16;
        const DENSE: u16 = CONTIGUOUS | sys::OPAL_DATATYPE_FLAG_NO_GAPS as u16;
        // SAFETY: the caller's promise.
        let (flags, first, size) =
            unsafe { ((*self.datatype).flags, (*self.datatype).true_lb, self.size()) };
        (flags & DENSE == DENSE || (flags & CONTIGUOUS != 0 && self.count == 1) || size == 0)
            .then(|| self.origin.wrapping_offset(first))
    }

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
    #[inline]
    pub unsafe fn for_each_piece(self, mut visit: impl FnMut(*mut u8, usize)) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.contiguous() {
                Some(start) => visit(start, self.size()),
                None => Walk::new(self).for_each_block(self.size(), &mut visit),
            }
        }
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
