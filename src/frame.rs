//! The unit that providers move: a fixed header, which only the engine reads, and a body.

use bytemuck::{Pod, Zeroable};

// Headers cross the wire as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"), "tagwire needs a little-endian machine");

/// What each field holds depends on `kind`; see `engine::wire`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub kind: u8,
    pub flags: u8,
    pub detail: [u8; 2],
    pub id: u32,
    pub first: u64,
    pub second: u64,
}

/// Every provider carries a body of this many bytes.
pub(crate) const MIN_BODY: usize = 4096;
/// No provider carries a longer body.
pub(crate) const MAX_BODY: usize = 1 << 20;
