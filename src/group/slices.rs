//! Typed slices as the endpoint's buffers, and back.

use bytemuck::Pod;

use crate::{Buffer, Error, Result};

/// `data` as the source of an operation, which only reads it.
#[inline(always)]
pub(super) fn source<T: Pod>(data: &[T]) -> Buffer {
    Buffer::new(data.as_ptr().cast_mut().cast(), size_of_val(data))
}

/// `data` as the destination of an operation. Any bytes make a valid `T`.
#[inline(always)]
pub(super) fn destination<T: Pod>(data: &mut [T]) -> Buffer {
    Buffer::new(data.as_mut_ptr().cast(), size_of_val(data))
}

/// The slice that [`destination`] was given.
///
/// # Safety
/// It was a `&'a mut [T]`, and its operation has ended.
#[inline(always)]
pub(super) unsafe fn filled<'a, T>(buffer: Buffer) -> &'a mut [T] {
    let start = buffer.start().expect("a slice is contiguous").cast();
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(start, buffer.len() / element_size::<T>()) }
}

pub(super) const fn element_size<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "elements of no size cannot be counted; use an empty [u8]") };
    size_of::<T>()
}

/// How many elements a message of `len` bytes holds.
#[inline(always)]
pub(super) fn count<T>(len: usize) -> Result<usize> {
    #[cold]
    fn ragged(len: usize, name: &str) -> Error {
        Error::invalid(format!("a message of {len} bytes is not a whole number of {name}"))
    }

    if !len.is_multiple_of(element_size::<T>()) {
        return Err(ragged(len, std::any::type_name::<T>()));
    }
    Ok(len / element_size::<T>())
}
