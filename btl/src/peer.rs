//! A BTL endpoint is an opaque pointer, so ours is the peer's index plus 1.

use std::{ffi::c_int, ptr};

use tagwire::Peer;
use tagwire_ompi_host::{self as host, sys::*};

#[inline]
pub fn of(endpoint: *mut mca_btl_base_endpoint_t) -> Peer {
    Peer(endpoint.addr() as u32 - 1)
}

pub unsafe extern "C" fn add_procs(
    _: *mut mca_btl_base_module_t,
    count: usize,
    procs: *mut *mut opal_proc_t,
    endpoints: *mut *mut mca_btl_base_endpoint_t,
    reachable: *mut opal_bitmap_t,
) -> c_int {
    // SAFETY: under pml/ob1 the first call is in MPI_Init, and under pml/cm the MTL has made one.
    unsafe { host::prepare_osc_rdma() };
    for index in 0..count {
        // SAFETY: both lists have `count` entries; the bitmap is optional.
        unsafe {
            match host::peer_named((**procs.add(index)).proc_name) {
                Ok(peer) => {
                    *endpoints.add(index) = ptr::without_provenance_mut(peer.0 as usize + 1);
                    if !reachable.is_null() {
                        opal_bitmap_set_bit(reachable, index as c_int);
                    }
                }
                Err(error) => host::report(error),
            }
        }
    }
    OPAL_SUCCESS
}

/// The peers stay, as the MTL may be using them.
pub unsafe extern "C" fn del_procs(
    _: *mut mca_btl_base_module_t,
    _count: usize,
    _procs: *mut *mut opal_proc_t,
    _endpoints: *mut *mut mca_btl_base_endpoint_t,
) -> c_int {
    OPAL_SUCCESS
}
