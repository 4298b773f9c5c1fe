//! Version 8 of NCCL's interface to network plug-ins.

use std::ffi::{c_char, c_int, c_ulong, c_void};

pub const HANDLE_BYTES: usize = 128;
pub const HOST_MEMORY: c_int = 1;
pub const LOG_WARNING: c_int = 2;
pub const ALL_SUBSYSTEMS: c_ulong = !0;

/// `ncclResult_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Status {
    Success = 0,
    SystemError = 2,
    InternalError = 3,
    InvalidUsage = 5,
    RemoteError = 6,
}

/// Takes a level, subsystems, a file, a line and a `printf` format.
pub type Logger = unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);

/// A listener, a connection, a request or a registration. Null means "call again".
pub type Object = *mut c_void;

/// `ncclNetProperties_v8_t`
#[repr(C)]
pub struct Properties {
    pub name: *const c_char,
    pub pci_path: *const c_char,
    pub guid: u64,
    pub memory_kinds: c_int,
    pub registration_is_global: c_int,
    pub megabits: c_int,
    pub port: c_int,
    pub latency: f32,
    pub max_connections: c_int,
    pub max_grouped_receives: c_int,
    pub offload_kind: c_int,
    pub offload_version: c_int,
}

type Unused = Option<unsafe extern "C" fn()>;
type Close = unsafe extern "C" fn(Object) -> Status;

/// `ncclNet_v8_t`: the table that NCCL looks up.
#[repr(C)]
pub struct Plugin {
    pub name: *const c_char,
    pub init: unsafe extern "C" fn(Option<Logger>) -> Status,
    pub devices: unsafe extern "C" fn(*mut c_int) -> Status,
    pub properties: unsafe extern "C" fn(c_int, *mut Properties) -> Status,
    pub listen: unsafe extern "C" fn(c_int, *mut [u8; HANDLE_BYTES], *mut Object) -> Status,
    pub connect:
        unsafe extern "C" fn(c_int, &[u8; HANDLE_BYTES], *mut Object, *mut Object) -> Status,
    pub accept: unsafe extern "C" fn(Object, *mut Object, *mut Object) -> Status,
    pub register: unsafe extern "C" fn(Object, *mut u8, usize, c_int, *mut Object) -> Status,
    pub register_dma_buf: Unused,
    pub deregister: unsafe extern "C" fn(Object, Object) -> Status,
    pub send: unsafe extern "C" fn(Object, *mut u8, c_int, c_int, Object, *mut Object) -> Status,
    pub recv: unsafe extern "C" fn(
        Object,
        c_int,
        *const *mut u8,
        *const c_int,
        *const c_int,
        *const Object,
        *mut Object,
    ) -> Status,
    pub flush: unsafe extern "C" fn(
        Object,
        c_int,
        *const *mut u8,
        *const c_int,
        *const Object,
        *mut Object,
    ) -> Status,
    pub test: unsafe extern "C" fn(Object, *mut c_int, *mut c_int) -> Status,
    pub close_send: Close,
    pub close_recv: Close,
    pub close_listen: Close,
    pub device_registration: Unused,
    pub recv_consumed: Unused,
}

// SAFETY: the one pointer is to a string literal.
unsafe impl Sync for Plugin {}
