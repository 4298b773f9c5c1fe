//! Reference counts of Open MPI's objects.

use std::sync::atomic::AtomicI32;

use crate::{count, sys, threaded};

/// Keeps `object` alive until [`release_object`].
///
/// # Safety
/// `object` is a live Open MPI object: a struct that starts with `opal_object_t`.
#[inline]
pub unsafe fn retain_object<T>(object: *mut T) {
    let object = object.cast::<sys::opal_object_t>();
    // SAFETY: the caller's promise.
    count(unsafe { AtomicI32::from_ptr(&raw mut (*object).obj_reference_count) }, 1);
}

/// Gives up one reference, and destroys the object with the last.
///
/// # Safety
/// The caller holds a reference from [`retain_object`].
#[inline]
pub unsafe fn release_object<T>(object: *mut T) {
    let object = object.cast::<sys::opal_object_t>();
    // SAFETY: the caller's promise.
    unsafe {
        if !threaded() && (*object).obj_reference_count > 1 {
            (*object).obj_reference_count -= 1;
        } else {
            sys::tagwire_release(object);
        }
    }
}
