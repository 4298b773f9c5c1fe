//! Receiving active messages.
//!
//! Each buffer takes one message and is posted again once Open MPI has read it, so its callbacks
//! may run on several threads, and may drive progress themselves.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tagwire::{Buffer, Completion, ErrorKind, Filter, Options, Tag};
use tagwire_ompi_host::{self as host, Handler, sys::*};

use crate::{MODULE, fragment};

/// Messages beyond these wait inside the endpoint, at the cost of a copy.
const SLOTS: usize = 32;

#[repr(C)]
struct Slot {
    handler: Handler,
    bytes: [u8; fragment::MAX_SIZE],
}

/// Static, because the endpoint may outlive this component with the receives still posted.
static mut INBOX: MaybeUninit<[Slot; SLOTS]> = MaybeUninit::uninit();
static OPEN: AtomicBool = AtomicBool::new(false);

/// Open MPI registers a callback only if a PML will send through the BTL.
pub unsafe extern "C" fn open(
    _: *mut mca_btl_base_module_t,
    _tag: mca_btl_base_tag_t,
    _function: mca_btl_base_module_recv_cb_fn_t,
    _data: *mut c_void,
) -> c_int {
    if !OPEN.swap(true, Relaxed) {
        for index in 0..SLOTS {
            // SAFETY: no slot is in use yet.
            unsafe {
                let slot = (&raw mut INBOX).cast::<Slot>().add(index);
                (&raw mut (*slot).handler).write(Handler(arrived));
                post(slot);
            }
        }
    }
    OPAL_SUCCESS
}

/// Drops what still arrives.
pub fn close() {
    OPEN.store(false, Relaxed);
}

unsafe fn post(slot: *mut Slot) {
    // Not `Handler::options`: a message that is already here goes through the queue too, behind
    // those that came before it.
    let options = Options::new(slot.expose_provenance() as u64);
    // SAFETY: the slot is static, and nothing is reading it.
    unsafe {
        let buffer = Buffer::new((&raw mut (*slot).bytes).cast(), fragment::MAX_SIZE);
        let filter = Filter::new(Tag::UNTAGGED).group(fragment::GROUP);
        while let Err(error) = host::endpoint().recv(filter, buffer, options) {
            if error.kind() != ErrorKind::Again {
                fragment::fail(error);
            }
            host::endpoint().progress();
        }
    }
}

unsafe fn arrived(handler: *mut Handler, completion: &Completion) {
    if !OPEN.load(Relaxed) {
        return;
    }
    let slot = handler.cast::<Slot>();
    // SAFETY: the handler is a slot's first field; Open MPI only reads the bytes.
    unsafe {
        host::explain(completion).unwrap_or_else(|error| fragment::fail(error));
        let tag = completion.data.and_then(|tag| u8::try_from(tag).ok());
        let bytes = (&raw mut (*slot).bytes).cast();
        if !tag.is_some_and(|tag| tagwire_deliver(&raw mut MODULE, tag, bytes, completion.len)) {
            host::fail_job("a peer sent an active message that Open MPI has no handler for");
        }
        post(slot);
    }
}
