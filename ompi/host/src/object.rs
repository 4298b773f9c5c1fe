//! Open MPI's objects.

use std::sync::atomic::AtomicI32;

use crate::{count, sys, threaded};

/// Whether [`context_id`] is the same on all ranks, as it always is under `pml/cm`.
///
/// # Safety
/// The communicator is valid.
pub unsafe fn has_context_id(comm: *const sys::ompi_communicator_t) -> bool {
    let needed = sys::TAGWIRE_CONTEXT_ID_FLAGS;
    // SAFETY: the caller's promise.
    needed & unsafe { (*comm).c_flags } == needed
}

/// The number that all ranks of a communicator know it by.
///
/// # Safety
/// The communicator is valid.
#[inline(always)]
pub unsafe fn context_id(comm: *const sys::ompi_communicator_t) -> u32 {
    // SAFETY: the caller's promise; the field at this offset is a `uint32_t`.
    unsafe { comm.byte_add(sys::TAGWIRE_CONTEXT_ID_OFFSET as usize).cast::<u32>().read() }
}

/// Its C type depends on the atomics that Open MPI was configured with.
#[inline(always)]
unsafe fn references(object: *mut sys::opal_object_t) -> *mut i32 {
    // SAFETY: the caller passes a live object.
    unsafe { (&raw mut (*object).obj_reference_count).cast() }
}

/// Keeps `object` alive until [`release_object`].
///
/// # Safety
/// `object` is a live Open MPI object: a struct that starts with `opal_object_t`.
#[inline]
pub unsafe fn retain_object<T>(object: *mut T) {
    let object = object.cast::<sys::opal_object_t>();
    // SAFETY: the caller's promise.
    count(unsafe { AtomicI32::from_ptr(references(object)) }, 1);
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
        if !threaded() && *references(object) > 1 {
            *references(object) -= 1;
        } else {
            sys::tagwire_release(object);
        }
    }
}
