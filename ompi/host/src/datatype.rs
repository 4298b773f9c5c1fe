//! MPI's (address, count, datatype).

use std::ffi::c_void;

use tagwire::Buffer;

use crate::sys;

const CONTIGUOUS: u16 = sys::OPAL_DATATYPE_FLAG_CONTIGUOUS as u16;
const DENSE: u16 = CONTIGUOUS | sys::OPAL_DATATYPE_FLAG_NO_GAPS as u16;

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
        // SAFETY: the caller's promise.
        let (flags, first, size) =
            unsafe { ((*self.datatype).flags, (*self.datatype).true_lb, self.size()) };
        (flags & DENSE == DENSE || (flags & CONTIGUOUS != 0 && self.count == 1) || size == 0)
            .then(|| self.origin.wrapping_offset(first))
    }

    /// The bytes, if their type is predefined and has no gaps, as most are.
    ///
    /// # Safety
    /// The datatype is valid.
    #[inline(always)]
    pub unsafe fn predefined(self) -> Option<Buffer> {
        const PLAIN: u16 = DENSE | sys::OMPI_DATATYPE_FLAG_PREDEFINED as u16;
        // SAFETY: the caller's promise.
        unsafe {
            ((*self.datatype).flags & PLAIN == PLAIN).then(|| Buffer::new(self.origin, self.size()))
        }
    }
}
