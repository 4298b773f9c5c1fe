//! The limits of an endpoint, and of the plug-ins. All are inclusive.

/// The longest message, put or get, in bytes.
pub const MAX_MESSAGE: usize = 1 << 46;
/// The longest inject, in bytes.
pub const MAX_INJECT: usize = 2048;
/// The most segments in a vectored buffer.
pub const MAX_SEGMENTS: usize = 1024;
/// The highest group id.
pub const MAX_GROUP: u32 = u32::MAX;
/// The most addresses in the table.
pub const MAX_PEERS: usize = 1 << 24;
/// The most pending sends and one-sided operations, and the most posted receives of one format.
pub const MAX_PENDING: usize = 1 << 24;
/// The most bytes of target memory that one atomic operation covers.
pub const MAX_ATOMIC_BYTES: usize = 2048;
/// The most threads that copy for NCCL, each with an endpoint of its own.
pub const MAX_NCCL_THREADS: usize = 16;
