//! Registered memory.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use tagwire::{Access, Key, Region, Target};
use tagwire_ompi_host::{self as host, sys::*};

use crate::peer;

/// What Open MPI copies to the peers. They name memory by address, and tagwire by offset.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Handle {
    key: u64,
    start: u64,
}

#[repr(C)]
struct Registration {
    handle: Handle,
    _region: Region,
}

/// The handle of all memory that only this process uses.
static LOCAL: Handle = Handle { key: 0, start: 0 };

/// The place that `address` is in a peer's registered memory.
///
/// # Safety
/// `handle` points to a copy of a [`Handle`].
#[inline]
pub unsafe fn target(
    endpoint: *mut mca_btl_base_endpoint_t,
    address: u64,
    handle: *mut mca_btl_base_registration_handle_t,
) -> Target {
    // SAFETY: the caller's promise.
    let Handle { key, start } = unsafe { handle.cast::<Handle>().read_unaligned() };
    Target { peer: peer::of(endpoint), key: Key(key), offset: address.wrapping_sub(start) }
}

pub unsafe extern "C" fn register(
    _: *mut mca_btl_base_module_t,
    _peer: *mut mca_btl_base_endpoint_t,
    start: *mut c_void,
    len: usize,
    flags: u32,
) -> *mut mca_btl_base_registration_handle_t {
    let rights = [
        (MCA_BTL_REG_FLAG_REMOTE_READ, Access::READ),
        (MCA_BTL_REG_FLAG_REMOTE_WRITE, Access::WRITE),
        (MCA_BTL_REG_FLAG_REMOTE_ATOMIC, Access::READ | Access::WRITE | Access::CPU_ATOMICS),
    ];
    let access: Access =
        rights.into_iter().filter(|(flag, _)| flags & flag != 0).map(|(_, right)| right).collect();
    if access.is_empty() {
        return (&raw const LOCAL).cast_mut().cast();
    }
    // Messages are registered without atomics.
    if flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC != 0 {
        host::note_window_memory(start.cast());
    }
    // SAFETY: Open MPI keeps the memory until it deregisters it.
    match unsafe { host::endpoint().register(start.cast(), len, access, None) } {
        Ok(region) => {
            let handle = Handle { key: region.key().0, start: start.addr() as u64 };
            Box::into_raw(Box::new(Registration { handle, _region: region })).cast()
        }
        Err(error) => {
            host::report(error);
            ptr::null_mut()
        }
    }
}

pub unsafe extern "C" fn deregister(
    _: *mut mca_btl_base_module_t,
    handle: *mut mca_btl_base_registration_handle_t,
) -> c_int {
    if !ptr::addr_eq(handle, &LOCAL) {
        // SAFETY: `register` made the box.
        drop(unsafe { Box::from_raw(handle.cast::<Registration>()) });
    }
    OPAL_SUCCESS
}
