//! libfabric's constants, less their `FI_`.

use std::ffi::c_int;

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The room that programs leave for an endpoint's name.
pub const NAME_MAX: usize = 64;
pub const ADDR_UNSPEC: u64 = u64::MAX;

// Capabilities, and the flags of operations and completions.
pub const MSG: u64 = 1 << 1;
pub const RMA: u64 = 1 << 2;
pub const TAGGED: u64 = 1 << 3;
pub const ATOMIC: u64 = 1 << 4;
pub const READ: u64 = 1 << 8;
pub const WRITE: u64 = 1 << 9;
pub const RECV: u64 = 1 << 10;
pub const SEND: u64 = 1 << 11;
pub const REMOTE_READ: u64 = 1 << 12;
pub const REMOTE_WRITE: u64 = 1 << 13;
pub const MULTI_RECV: u64 = 1 << 16;
pub const REMOTE_CQ_DATA: u64 = 1 << 17;
pub const MORE: u64 = 1 << 18;
pub const PEEK: u64 = 1 << 19;
pub const TRIGGER: u64 = 1 << 20;
pub const FENCE: u64 = 1 << 21;
pub const COMPLETION: u64 = 1 << 24;
pub const INJECT: u64 = 1 << 25;
pub const TRANSMIT_COMPLETE: u64 = 1 << 27;
pub const DELIVERY_COMPLETE: u64 = 1 << 28;
pub const COMMIT_COMPLETE: u64 = 1 << 30;
pub const MATCH_COMPLETE: u64 = 1 << 31;
pub const AV_USER_ID: u64 = 1 << 41;
pub const LOCAL_COMM: u64 = 1 << 51;
pub const REMOTE_COMM: u64 = 1 << 52;
pub const RMA_EVENT: u64 = 1 << 56;
pub const SOURCE: u64 = 1 << 57;
pub const DIRECTED_RECV: u64 = 1 << 59;

// Flags whose bits mean something else to other calls.
pub const DISCARD: u64 = 1 << 58;
pub const CLAIM: u64 = 1 << 59;
pub const SYNC_ERR: u64 = 1 << 58;
pub const SYMMETRIC: u64 = 1 << 59;
pub const SELECTIVE_COMPLETION: u64 = 1 << 59;
pub const FETCH_ATOMIC: u64 = 1 << 58;
pub const COMPARE_ATOMIC: u64 = 1 << 59;

// Modes.
pub const CONTEXT2: u64 = 1 << 52;
pub const RX_CQ_DATA: u64 = 1 << 56;
pub const ASYNC_IOV: u64 = 1 << 57;
pub const CONTEXT: u64 = 1 << 59;

pub const ORDER_SAS: u64 = 1 << 8;
/// All four of `FI_ORDER_ATOMIC_*`.
pub const ORDER_ATOMICS: u64 = 0xF << 36;

pub const TAG_MPI: u64 = 1;
pub const TAG_CCL: u64 = 2;
pub const EP_RDM: c_int = 3;
pub const AV_TABLE: c_int = 2;
pub const THREAD_SAFE: c_int = 1;
pub const THREAD_DOMAIN: c_int = 3;
pub const PROGRESS_AUTO: c_int = 1;
pub const PROGRESS_MANUAL: c_int = 2;
pub const RM_ENABLED: c_int = 2;
pub const MR_BASIC: c_int = 1;
pub const MR_SCALABLE: c_int = 2;
pub const MR_LOCAL: c_int = 1 << 2;
pub const MR_VIRT_ADDR: c_int = 1 << 4;
pub const MR_ALLOCATED: c_int = 1 << 5;
pub const MR_PROV_KEY: c_int = 1 << 6;
pub const MR_ENDPOINT: c_int = 1 << 9;
pub const CQ_FORMAT_MSG: c_int = 2;
pub const EAVAIL: c_int = 259;

pub const SOCKADDR: u32 = 1;
pub const SOCKADDR_IN: u32 = 2;
pub const SOCKADDR_IN6: u32 = 3;

pub const WAIT_NONE: c_int = 0;
pub const WAIT_UNSPEC: c_int = 1;
pub const WAIT_FD: c_int = 3;
pub const WAIT_YIELD: c_int = 5;

// The commands of `fi_control`.
pub const GETOPSFLAG: c_int = 2;
pub const SETOPSFLAG: c_int = 3;
pub const GETWAIT: c_int = 5;
pub const ENABLE: c_int = 6;
pub const GETWAITOBJ: c_int = 16;

pub const OPT_ENDPOINT: c_int = 0;
pub const OPT_MIN_MULTI_RECV: c_int = 0;
/// The first of the eight size options.
pub const OPT_MAX_MSG_SIZE: c_int = 12;

pub const CLASS_FABRIC: usize = 1;
pub const CLASS_DOMAIN: usize = 2;
pub const CLASS_EP: usize = 3;
pub const CLASS_AV: usize = 11;
pub const CLASS_MR: usize = 12;
pub const CLASS_EQ: usize = 13;
pub const CLASS_CQ: usize = 14;
pub const CLASS_CNTR: usize = 15;
