//! Whether a device is near the calling thread.

use std::path::Path;

/// Whether the `numa_node` file of a device names another node than this thread's, or none.
pub(super) fn is_far(file: impl AsRef<Path>) -> bool {
    std::fs::read_to_string(file).ok().and_then(|node| node.trim().parse().ok()) != Some(node())
}

#[cfg(target_os = "linux")]
fn node() -> u32 {
    let mut node = 0u32;
    // SAFETY: it writes one integer, and takes null for the others.
    unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) };
    node
}

#[cfg(not(target_os = "linux"))]
fn node() -> u32 {
    0
}
