//! The layouts of libfabric's structures, as of 2.6. They only ever grow at the end, and fields
//! that came after 1.17 are touched only for callers of a version that has them.

use std::ffi::{c_char, c_int, c_void};

use crate::buffer::Segment;

/// The caller's own pointer, which comes back in completions.
pub type Context = *mut c_void;

/// A pointer that is never followed, such as a memory descriptor.
pub type Ignored = *const c_void;

/// How every object starts.
#[repr(C)]
pub struct Fid {
    pub class: usize,
    pub context: Context,
}

impl Fid {
    /// One of the pointers that follow: `fi_ops` first, then those that the class adds.
    ///
    /// # Safety
    /// The object is open, and has that field.
    #[inline(always)]
    pub unsafe fn field(object: *const Self, index: usize) -> *const () {
        // SAFETY: the caller's promise.
        unsafe { object.add(1).cast::<*const ()>().add(index).read() }
    }
}

#[repr(C)]
pub struct Info {
    pub next: *mut Info,
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    pub src_addrlen: usize,
    pub dest_addrlen: usize,
    pub src_addr: *mut u8,
    pub dest_addr: *mut u8,
    pub handle: Ignored,
    pub tx: *mut TxAttr,
    pub rx: *mut RxAttr,
    pub ep: *mut EpAttr,
    pub domain: *mut DomainAttr,
    pub fabric: *mut FabricAttr,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TxAttr {
    pub caps: u64,
    pub mode: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub inject_size: usize,
    pub size: usize,
    pub iov_limit: usize,
    pub rma_iov_limit: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RxAttr {
    pub caps: u64,
    pub mode: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub total_buffered_recv: usize,
    pub size: usize,
    pub iov_limit: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct EpAttr {
    pub kind: c_int,
    pub protocol: u32,
    pub protocol_version: u32,
    pub max_msg_size: usize,
    pub msg_prefix_size: usize,
    /// Read after write, write after read, and write after write.
    pub max_order_sizes: [usize; 3],
    pub mem_tag_format: u64,
    /// Transmit and receive.
    pub context_counts: [usize; 2],
    pub auth_key_size: usize,
    pub auth_key: *mut u8,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct DomainAttr {
    pub domain: Ignored,
    pub name: *mut c_char,
    pub threading: c_int,
    pub control_progress: c_int,
    pub data_progress: c_int,
    pub resource_mgmt: c_int,
    pub av_type: c_int,
    pub mr_mode: c_int,
    pub mr_key_size: usize,
    pub cq_data_size: usize,
    /// Queues, endpoints, transmit contexts and receive contexts.
    pub object_counts: [usize; 4],
    /// Transmit, receive, shared transmit and shared receive.
    pub contexts_per_ep: [usize; 4],
    pub cntr_cnt: usize,
    pub mr_iov_limit: usize,
    pub caps: u64,
    pub mode: u64,
    pub auth_key: *mut u8,
    pub auth_key_size: usize,
    pub max_err_data: usize,
    pub mr_cnt: usize,
    pub tclass: u32,
}

/// Follows a [`DomainAttr`], from version 2.0.
#[repr(C)]
pub struct DomainAttr2 {
    pub max_ep_auth_key: usize,
    pub max_group_id: u32,
}

/// Follows a [`DomainAttr2`] in later versions: the highest values of a counter.
pub type CounterLimits = [u64; 2];

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FabricAttr {
    pub fabric: Ignored,
    pub name: *mut c_char,
    pub prov_name: *mut c_char,
}

#[repr(C)]
pub struct AvAttr {
    pub kind: c_int,
    pub rx_ctx_bits: c_int,
    pub count: usize,
    pub ep_per_node: usize,
    pub name: *const c_char,
    pub map_addr: Ignored,
    pub flags: u64,
}

#[repr(C)]
pub struct CqAttr {
    pub size: usize,
    pub flags: u64,
    pub format: c_int,
    pub wait_obj: c_int,
    pub signaling_vector: c_int,
    pub wait_cond: c_int,
    pub wait_set: Ignored,
}

#[repr(C)]
pub struct CntrAttr {
    pub events: c_int,
    pub wait_obj: c_int,
}

#[repr(C)]
pub struct MrAttr {
    pub iov: *const Segment,
    pub iov_count: usize,
    pub access: u64,
    pub offset: u64,
    pub requested_key: u64,
    pub context: Context,
    pub auth_key_size: usize,
}

/// `fi_cq_msg_entry`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MessageEntry {
    pub context: Context,
    pub flags: u64,
    pub len: usize,
}

/// `fi_cq_tagged_entry`, of which the other formats are prefixes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Entry {
    pub context: Context,
    pub flags: u64,
    pub len: usize,
    pub buf: *mut u8,
    pub data: u64,
    pub tag: u64,
}

#[repr(C)]
pub struct ErrorEntry {
    pub entry: Entry,
    pub olen: usize,
    pub err: c_int,
    pub prov_errno: c_int,
    pub err_data: *mut u8,
    pub err_data_size: usize,
    /// From version 1.20.
    pub src_addr: u64,
}

/// How all of `fi_msg`, `fi_msg_tagged`, `fi_msg_rma` and `fi_msg_atomic` start.
#[repr(C)]
pub struct MessageHead {
    /// For atomics, the lengths count elements.
    pub iov: *const Segment,
    pub descriptors: Ignored,
    pub iov_count: usize,
    pub addr: u64,
}

#[repr(C)]
pub struct Message<Detail> {
    pub head: MessageHead,
    pub detail: Detail,
    pub context: Context,
    pub data: u64,
}

#[repr(C)]
pub struct TagDetail {
    pub tag: u64,
    pub ignore: u64,
}

/// `fi_rma_iov` and `fi_rma_ioc`
#[repr(C)]
pub struct RemoteSegment {
    pub offset: u64,
    pub len: usize,
    pub key: u64,
}

#[repr(C)]
pub struct RmaDetail {
    pub remote: *const RemoteSegment,
    pub remote_count: usize,
}

#[repr(C)]
pub struct AtomicDetail {
    pub rma: RmaDetail,
    pub datatype: c_int,
    pub op: c_int,
}

/// A C array, which may be null when it is empty.
///
/// # Safety
/// It has `len` elements, for as long as the slice is used.
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 || start.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, len) }
}
