//! Answers that go into a buffer of the program's.

/// Stores as much of `bytes` as there is room for, and their full length. Returns whether all fit.
///
/// # Safety
/// `to` has `len` bytes.
pub unsafe fn store(bytes: &[u8], to: *mut u8, len: &mut usize) -> bool {
    let room = std::mem::replace(len, bytes.len());
    if !to.is_null() {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), room.min(bytes.len())) };
    }
    room >= bytes.len()
}

/// As [`store`], for a C string that always ends in its NUL.
///
/// # Safety
/// `to` has `len` bytes.
pub unsafe fn store_text(text: &str, to: *mut u8, len: &mut usize) {
    let room = *len;
    // SAFETY: the caller's promise.
    unsafe {
        if !store(&[text.as_bytes(), &[0]].concat(), to, len) && room > 0 && !to.is_null() {
            to.add(room - 1).write(0);
        }
    }
}
