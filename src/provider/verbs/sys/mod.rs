//! The parts of libibverbs and librdmacm that tagwire uses, loaded at run time.
//!
//! Both have kept their binary interface stable for over a decade. Structs that only the libraries
//! allocate are declared as far as the last field that is read. A test checks the layouts
//! against the headers.

// Fields hold their place in a layout, whether or not they are read.
#![allow(dead_code)]

use std::{
    ffi::{c_char, c_int, c_void},
    io,
    ptr::NonNull,
    sync::LazyLock,
};

use bytemuck::Zeroable;

pub const TRANSPORT_IB: c_int = 0;
pub const TRANSPORT_IWARP: c_int = 1;
pub const PORT_ACTIVE: u32 = 4;
pub const PORT_DOWN: u32 = 1;
pub const LINK_LAYER_ETHERNET: u8 = 2;
pub const QPF_GRH_REQUIRED: u8 = 1;
pub const GID_TYPE_ROCE_V2: u32 = 2;
pub const FORK_DISABLED: c_int = 0;

pub const ACCESS_LOCAL_WRITE: u32 = 1;
pub const ACCESS_REMOTE_WRITE: u32 = 1 << 1;
pub const ACCESS_REMOTE_READ: u32 = 1 << 2;

pub const QPT_RC: u32 = 2;
pub const QPT_UD: u32 = 4;
pub const QPS_INIT: u32 = 1;
pub const QPS_RTR: u32 = 2;
pub const QPS_RTS: u32 = 3;
pub const QPS_ERR: u32 = 6;

pub const QP_STATE: c_int = 1;
pub const QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const QP_PKEY_INDEX: c_int = 1 << 4;
pub const QP_PORT: c_int = 1 << 5;
pub const QP_QKEY: c_int = 1 << 6;
pub const QP_AV: c_int = 1 << 7;
pub const QP_PATH_MTU: c_int = 1 << 8;
pub const QP_TIMEOUT: c_int = 1 << 9;
pub const QP_RETRY_CNT: c_int = 1 << 10;
pub const QP_RNR_RETRY: c_int = 1 << 11;
pub const QP_RQ_PSN: c_int = 1 << 12;
pub const QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const QP_SQ_PSN: c_int = 1 << 16;
pub const QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const QP_DEST_QPN: c_int = 1 << 20;

pub const WR_RDMA_WRITE: u32 = 0;
pub const WR_SEND: u32 = 2;
pub const WR_RDMA_READ: u32 = 4;
pub const SEND_SIGNALED: u32 = 1 << 1;
pub const SEND_INLINE: u32 = 1 << 3;
pub const WC_SUCCESS: u32 = 0;
pub const WC_WR_FLUSH_ERR: u32 = 5;
pub const WC_RETRY_EXC_ERR: u32 = 12;

pub const PS_TCP: c_int = 0x0106;
pub const CM_EVENT_ADDR_RESOLVED: u32 = 0;
pub const CM_EVENT_ROUTE_RESOLVED: u32 = 2;
pub const CM_EVENT_CONNECT_REQUEST: u32 = 4;
pub const CM_EVENT_CONNECT_RESPONSE: u32 = 5;
pub const CM_EVENT_ESTABLISHED: u32 = 9;
pub const CM_EVENT_ADDR_CHANGE: u32 = 14;
pub const CM_EVENT_TIMEWAIT_EXIT: u32 = 15;

pub type Gid = [u8; 16];
/// An object that is only ever handed back to its library.
pub type Handle = *mut c_void;

#[repr(C)]
pub struct Device {
    ops: [usize; 2],
    node_type: c_int,
    pub transport_type: c_int,
    pub name: [c_char; 64],
}

/// The calls on the data path are inline functions in C, which go through this table.
#[repr(C)]
pub struct Context {
    pub device: *mut Device,
    before_poll_cq: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(Handle, c_int, *mut Wc) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(Handle, c_int) -> c_int,
    before_post_srq_recv: [usize; 7],
    pub post_srq_recv: Option<PostRecv>,
    before_post_send: [usize; 4],
    pub post_send: unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int,
    pub post_recv: PostRecv,
}

pub type PostRecv = unsafe extern "C" fn(Handle, *mut RecvWr, *mut *mut RecvWr) -> c_int;

#[derive(Zeroable)]
#[repr(C)]
pub struct DeviceAttr {
    before_max_qp: [u64; 12],
    vendor: [u32; 3],
    pub max_qp: c_int,
    pub max_qp_wr: c_int,
    before_max_cqe: [c_int; 4],
    pub max_cqe: c_int,
    before_max_qp_rd_atom: [c_int; 2],
    pub max_qp_rd_atom: c_int,
    before_max_qp_init_rd_atom: [c_int; 2],
    pub max_qp_init_rd_atom: c_int,
    before_max_srq: [c_int; 13],
    pub max_srq: c_int,
    pub max_srq_wr: c_int,
    max_srq_sge: c_int,
    max_pkeys: u16,
    local_ca_ack_delay: u8,
    pub phys_port_cnt: u8,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct PortAttr {
    pub state: u32,
    max_mtu: u32,
    pub active_mtu: u32,
    pub gid_tbl_len: c_int,
    before_lid: [u32; 4],
    pkey_tbl_len: u16,
    pub lid: u16,
    before_link_layer: [u8; 10],
    pub link_layer: u8,
    pub flags: u8,
    later: [u8; 16],
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(8))]
pub struct GidEntry {
    pub gid: Gid,
    pub gid_index: u32,
    pub port_num: u32,
    pub gid_type: u32,
    pub ndev_ifindex: u32,
}

#[repr(C)]
pub struct Mr {
    before_lkey: [usize; 4],
    handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct CompChannel {
    context: Handle,
    pub fd: c_int,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Wc {
    pub wr_id: u64,
    pub status: u32,
    opcode: u32,
    vendor_err: u32,
    pub byte_len: u32,
    imm_data: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub wc_flags: u32,
    pkey_index: u16,
    pub slid: u16,
    sl: u8,
    dlid_path_bits: u8,
}

#[derive(Clone, Copy, Default, Zeroable)]
#[repr(C, align(8))]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[derive(Clone, Copy, Default, Zeroable)]
#[repr(C)]
pub struct AhAttr {
    pub grh: GlobalRoute,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

#[derive(Default)]
#[repr(C)]
pub struct SrqInitAttr {
    pub srq_context: usize,
    pub max_wr: u32,
    pub max_sge: u32,
    pub srq_limit: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpCap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
pub struct QpInitAttr {
    pub qp_context: usize,
    pub send_cq: Handle,
    pub recv_cq: Handle,
    pub srq: Handle,
    pub cap: QpCap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

#[derive(Default)]
#[repr(C)]
pub struct QpAttr {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    pub cap: QpCap,
    pub ah_attr: AhAttr,
    pub alt_ah_attr: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: u8,
    pub sq_draining: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    pub rate_limit: u32,
}

#[repr(C)]
pub struct Qp {
    before_qp_num: [usize; 6],
    handle: u32,
    pub qp_num: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

/// For a datagram, `remote_addr` is the address handle and `rkey` the queue pair's number.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: usize,
    pub sg_list: usize,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    pub imm_data: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub remote_qkey: u32,
    pub later: [u64; 9],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: usize,
    pub sg_list: usize,
    pub num_sge: c_int,
}

#[repr(C)]
pub struct EventChannel {
    pub fd: c_int,
}

#[repr(C)]
pub struct ConnParam {
    pub private_data: *const u8,
    pub private_data_len: u8,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub srq: u8,
    pub qp_num: u32,
}

#[repr(C)]
pub struct CmEvent {
    pub id: Handle,
    listen_id: Handle,
    pub event: u32,
    pub status: c_int,
    pub param: ConnParam,
}

macro_rules! library {
    ($name:ident, $file:literal, $(fn $function:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $name {
            /// The library, which stays loaded, or why it cannot be.
            pub fn get() -> Result<&'static Self, &'static str> {
                fn load() -> Result<$name, libloading::Error> {
                    // SAFETY: the library's initialisers are harmless, the signatures are its
                    // header's, and it is never unloaded.
                    unsafe {
                        let library = Box::leak(Box::new(libloading::Library::new($file)?));
                        Ok($name { $($function: *library.get(stringify!($function))?,)* })
                    }
                }
                static LOADED: LazyLock<Result<$name, String>> = LazyLock::new(|| {
                    load().map_err(|error| {
                        let cause = std::error::Error::source(&error).unwrap_or(&error);
                        format!(
                            "cannot load {} ({cause}); install rdma-core 35 or later \
                             (on Debian: libibverbs1, librdmacm1 and ibverbs-providers)",
                            $file
                        )
                    })
                });
                LOADED.as_ref().map_err(String::as_str)
            }
        }
    };
}

library! {
    Ibverbs, "libibverbs.so.1",
    fn ibv_get_device_list(*mut c_int) -> *mut *mut Device;
    fn ibv_free_device_list(*mut *mut Device);
    fn ibv_open_device(*mut Device) -> *mut Context;
    fn ibv_close_device(*mut Context) -> c_int;
    fn ibv_query_device(*mut Context, *mut DeviceAttr) -> c_int;
    fn ibv_query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    fn _ibv_query_gid_ex(*mut Context, u32, u32, *mut GidEntry, u32, usize) -> c_int;
    fn ibv_is_fork_initialized() -> c_int;
    fn ibv_alloc_pd(*mut Context) -> Handle;
    fn ibv_dealloc_pd(Handle) -> c_int;
    fn ibv_reg_mr(Handle, *mut u8, usize, u32) -> *mut Mr;
    fn ibv_dereg_mr(*mut Mr) -> c_int;
    fn ibv_create_comp_channel(*mut Context) -> *mut CompChannel;
    fn ibv_destroy_comp_channel(*mut CompChannel) -> c_int;
    fn ibv_create_cq(*mut Context, c_int, usize, *mut CompChannel, c_int) -> Handle;
    fn ibv_destroy_cq(Handle) -> c_int;
    fn ibv_get_cq_event(*mut CompChannel, *mut Handle, *mut Handle) -> c_int;
    fn ibv_ack_cq_events(Handle, u32);
    fn ibv_create_srq(Handle, *mut SrqInitAttr) -> Handle;
    fn ibv_destroy_srq(Handle) -> c_int;
    fn ibv_create_qp(Handle, *mut QpInitAttr) -> *mut Qp;
    fn ibv_modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    fn ibv_destroy_qp(*mut Qp) -> c_int;
    fn ibv_create_ah(Handle, *mut AhAttr) -> Handle;
    fn ibv_destroy_ah(Handle) -> c_int;
    fn ibv_wc_status_str(u32) -> *const c_char;
}

library! {
    Rdmacm, "librdmacm.so.1",
    fn rdma_create_event_channel() -> *mut EventChannel;
    fn rdma_destroy_event_channel(*mut EventChannel);
    fn rdma_get_cm_event(*mut EventChannel, *mut *mut CmEvent) -> c_int;
    fn rdma_ack_cm_event(*mut CmEvent) -> c_int;
    fn rdma_event_str(u32) -> *const c_char;
    fn rdma_create_id(*mut EventChannel, *mut Handle, usize, c_int) -> c_int;
    fn rdma_destroy_id(Handle) -> c_int;
    fn rdma_bind_addr(Handle, *const c_void) -> c_int;
    fn rdma_listen(Handle, c_int) -> c_int;
    fn rdma_get_src_port(Handle) -> u16;
    fn rdma_resolve_addr(Handle, *const c_void, *const c_void, c_int) -> c_int;
    fn rdma_resolve_route(Handle, c_int) -> c_int;
    fn rdma_init_qp_attr(Handle, *mut QpAttr, *mut c_int) -> c_int;
    fn rdma_establish(Handle) -> c_int;
    fn rdma_connect(Handle, *mut ConnParam) -> c_int;
    fn rdma_accept(Handle, *mut ConnParam) -> c_int;
}

/// What a call that returns an object returned.
pub fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// What a call that returns a status returned: libibverbs gives the error, librdmacm gives -1.
pub fn status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// # Safety
/// `text` is a C string.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests;
