//! Sending active messages: untagged messages with the BTL's tag as completion data.

use std::{ffi::c_int, mem, ptr};

use tagwire::{Buffer, Completion, Error, ErrorKind, Flags, Posted, Tag};
use tagwire_ompi_host::{self as host, Handler, Pool, sys::*};

use crate::{MODULE, peer};

/// The peer group of active messages. Being untagged, they meet no communicator's messages.
pub const GROUP: u32 = 0;

/// The longest active message. `pml/ob1` moves more than this by get, or in several.
pub const MAX_SIZE: usize = 32 << 10;

#[repr(C)]
pub struct Fragment {
    descriptor: mca_btl_base_descriptor_t,
    handler: Handler,
    segment: mca_btl_base_segment_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    /// `FENCE` on a piece of a message. A short piece could otherwise overtake a long one, and Open
    /// MPI's convertor unpacks some datatypes wrongly when they come out of order.
    flags: Flags,
    /// Only the capacity is used. Words, because Open MPI lays its headers out in it.
    room: Vec<u64>,
}

pub static FRAGMENTS: Pool<Fragment> = Pool::new();

impl Fragment {
    fn new() -> Box<Self> {
        // SAFETY: zero is valid for C structs.
        let (descriptor, segment) = unsafe { mem::zeroed() };
        let (handler, endpoint, room) = (Handler(completed), ptr::null_mut(), Vec::new());
        Box::new(Self { descriptor, handler, segment, endpoint, flags: Flags::empty(), room })
    }

    /// Hands a sent fragment back to whichever side owns it.
    unsafe fn sent(this: *mut Self, call_back: bool) {
        // SAFETY: the fragment is ours until the callback, and after it if the flags say so.
        unsafe {
            let descriptor = &raw mut (*this).descriptor;
            let flags = (*descriptor).des_flags as i32;
            if let Some(function) = (*descriptor).des_cbfunc
                && (call_back || flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK != 0)
            {
                function(&raw mut MODULE, (*this).endpoint, descriptor, OPAL_SUCCESS);
            }
            if flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP != 0 {
                FRAGMENTS.give(this);
            }
        }
    }
}

pub unsafe extern "C" fn alloc(
    _: *mut mca_btl_base_module_t,
    _peer: *mut mca_btl_base_endpoint_t,
    _order: u8,
    len: usize,
    flags: u32,
) -> *mut mca_btl_base_descriptor_t {
    if len > MAX_SIZE {
        return ptr::null_mut();
    }
    // SAFETY: nothing else uses a fragment from the pool.
    unsafe {
        let fragment = FRAGMENTS.take(Fragment::new);
        (*fragment).room.reserve(len.div_ceil(size_of::<u64>()));
        (*fragment).segment.seg_addr.pval = (*fragment).room.as_mut_ptr().cast();
        (*fragment).segment.seg_len = len as u64;
        (*fragment).flags = Flags::empty();
        let descriptor = &raw mut (*fragment).descriptor;
        (*descriptor).des_segments = &raw mut (*fragment).segment;
        (*descriptor).des_segment_count = 1;
        (*descriptor).des_cbfunc = None;
        (*descriptor).des_flags = flags;
        (*descriptor).order = MCA_BTL_NO_ORDER as u8;
        descriptor
    }
}

pub unsafe extern "C" fn free(
    _: *mut mca_btl_base_module_t,
    descriptor: *mut mca_btl_base_descriptor_t,
) -> c_int {
    // SAFETY: the descriptor is the first field of a fragment from `alloc`.
    unsafe { FRAGMENTS.give(descriptor.cast()) };
    OPAL_SUCCESS
}

/// A fragment with `reserve` bytes for a header, then up to `*len` from the convertor.
pub unsafe extern "C" fn prepare_src(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    convertor: *mut opal_convertor_t,
    order: u8,
    reserve: usize,
    len: *mut usize,
    flags: u32,
) -> *mut mca_btl_base_descriptor_t {
    // SAFETY: the convertor is prepared, and packs no more than the fragment has room for.
    unsafe {
        *len = (*len).min(MAX_SIZE.saturating_sub(reserve));
        let descriptor = alloc(module, endpoint, order, reserve + *len, flags);
        if descriptor.is_null() || *len == 0 {
            return descriptor;
        }
        let segment = (*descriptor).des_segments;
        let mut room = iovec { iov_base: (*segment).seg_addr.pval.add(reserve), iov_len: *len };
        if opal_convertor_pack(convertor, &mut room, &mut 1, len) < 0 {
            free(module, descriptor);
            return ptr::null_mut();
        }
        (*segment).seg_len = (reserve + *len) as u64;
        (*descriptor.cast::<Fragment>()).flags = Flags::FENCE;
        descriptor
    }
}

pub unsafe extern "C" fn send(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    descriptor: *mut mca_btl_base_descriptor_t,
    tag: mca_btl_base_tag_t,
) -> c_int {
    const SENT_ALREADY: c_int = 1;
    let fragment = descriptor.cast::<Fragment>();
    // SAFETY: the descriptor is a fragment's first field, and Open MPI leaves it until it is sent.
    unsafe {
        (*fragment).endpoint = endpoint;
        let segment = (*fragment).segment;
        let buffer = Buffer::new(segment.seg_addr.pval.cast(), segment.seg_len as usize);
        let options = Handler::options(&raw mut (*fragment).handler)
            .data(tag.into())
            .flags((*fragment).flags);
        match host::endpoint().send(peer::of(endpoint), GROUP, Tag::UNTAGGED, buffer, options) {
            Ok(Posted::Pending) => OPAL_SUCCESS,
            Ok(Posted::Done) => {
                Fragment::sent(fragment, false);
                SENT_ALREADY
            }
            Err(error) if error.kind() == ErrorKind::Again => OPAL_ERR_OUT_OF_RESOURCE,
            Err(error) => fail(error),
        }
    }
}

unsafe fn completed(handler: *mut Handler, completion: &Completion) {
    // SAFETY: the handler is that of a fragment in flight.
    unsafe {
        host::explain(completion).unwrap_or_else(|error| fail(error));
        Fragment::sent(handler.byte_sub(mem::offset_of!(Fragment, handler)).cast(), true);
    }
}

/// `pml/ob1` cannot go on without a fragment.
#[cold]
pub fn fail(error: Error) -> ! {
    host::fail_job(format_args!("a message was lost: {error}"))
}
