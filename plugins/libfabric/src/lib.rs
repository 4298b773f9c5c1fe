//! tagwire as an external libfabric provider, with reliable-datagram endpoints.
//!
//! Each `fid_ep` is one tagwire endpoint. Address vectors, queues, counters and regions belong to a
//! domain in libfabric, so the domain mirrors them onto its endpoints.

mod address_vector;
mod atomics;
mod counter;
mod domain;
mod endpoint;
mod errno;
mod fabric;
mod handle;
mod info;
mod messages;
mod objects;
mod queue;
mod region;
mod rma;
mod store;
mod wait;

use std::ffi::{CStr, c_char};

use tagwire::libfabric::{abi, fi};

const NAME: &CStr = c"tagwire";

/// `struct fi_provider`
#[repr(C)]
pub struct Provider {
    version: u32,
    interface_version: u32,
    /// libfabric writes here.
    context: [usize; 4],
    name: *const c_char,
    getinfo: *const (),
    fabric: *const (),
    cleanup: *const (),
}

/// What `fi_prov_ini` returns.
pub fn provider() -> *mut Provider {
    static mut PROVIDER: Provider = Provider {
        version: fi::version(0, 1),
        interface_version: fi::version(2, 6),
        context: [0; 4],
        name: NAME.as_ptr(),
        getinfo: info::getinfo as _,
        fabric: fabric::open as _,
        cleanup: std::ptr::null(),
    };
    &raw mut PROVIDER
}
