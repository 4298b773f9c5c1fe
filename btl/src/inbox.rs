//! Receiving active messages.
//!
//! Each buffer takes one message and is posted again once Open MPI has read it, so its callbacks
//! may run on several threads, and may drive progress themselves.

use std::{
    ffi::{c_int, c_void},
    mem::{self, MaybeUninit},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tagwire::{Buffer, Completion, ErrorKind, Filter, Options, Tag};
use tagwire_ompi_host::{self as host, Handler, sys::*};

use crate::{MODULE, fragment};

/// The peer group of active messages. Being untagged, they meet no communicator's messages.
pub const GROUP: u32 = 0;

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
        let filter = Filter::new(Tag::UNTAGGED).group(GROUP);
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
    // SAFETY: the handler is a slot's first field; the callback only reads the descriptor.
    unsafe {
        host::explain(completion).unwrap_or_else(|error| fragment::fail(error));
        let tag = completion.data.filter(|&tag| tag < MCA_BTL_TAG_MAX as u64);
        let trigger = tag.map(|tag| (tag, mca_btl_base_active_message_trigger[tag as usize]));
        let Some((tag, mca_btl_active_message_callback_t { cbfunc: Some(function), cbdata })) =
            trigger
        else {
            host::fail_job("a peer sent an active message that Open MPI has no handler for");
        };
        let mut segment: mca_btl_base_segment_t = mem::zeroed();
        segment.seg_addr.pval = (&raw mut (*slot).bytes).cast();
        segment.seg_len = completion.len as u64;
        let mut descriptor = mca_btl_base_descriptor_t {
            des_segments: &mut segment,
            des_segment_count: 1,
            ..mem::zeroed()
        };
        function(&raw mut MODULE, tag as u8, &mut descriptor, cbdata);
        post(slot);
    }
}
