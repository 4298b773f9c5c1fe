//! Keeps `osc/rdma` from deadlocking against itself on dynamic windows that span hosts.
//!
//! To look up a region, Open MPI 4.1.4 takes the target's region lock exclusively and then asks
//! for it shared, for ever. A lock is a word: exclusive access swaps its top bit in, and shared
//! access adds 1, takes that back if the top bit was set, and tries again. Only that taking back
//! uses the non-fetching atomic, so it shows for certain that a word is a lock and not the
//! application's data. If this process is also the one that holds it, the next try succeeds.

use std::collections::VecDeque;

use tagwire_ompi_host::{Guarded, sys::mca_btl_base_endpoint_t};

const EXCLUSIVE: u64 = 1 << 63;

/// The region lock is held for one lookup, so older entries are something else.
const REMEMBERED: usize = 64;

/// A peer and an address there.
pub type Place = (*mut mca_btl_base_endpoint_t, u64);

/// The words that this process has locked, and whether it then failed to share them.
static LOCKED: Guarded<VecDeque<(Place, bool)>> = Guarded::new(VecDeque::new());

/// Notes a compare-and-swap. Open MPI repeats it until the lock is ours.
///
/// # Safety
/// The caller is inside an MPI call, as for the other functions here.
pub unsafe fn swapping(place: Place, compare: u64, value: u64) {
    if (compare, value) != (0, EXCLUSIVE) {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        LOCKED.with(|locked| {
            locked.retain(|entry| entry.0 != place);
            locked.truncate(REMEMBERED);
            locked.push_front((place, false));
        });
    }
}

/// Notes a non-fetching addition.
pub unsafe fn adding(place: Place, operand: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        LOCKED.with(|locked| match locked.iter().position(|entry| entry.0 == place) {
            Some(index) if operand == EXCLUSIVE => _ = locked.remove(index),
            Some(index) => locked[index].1 = true,
            None => {}
        });
    }
}

/// Whether a fetching addition asks again to share a lock that this process holds.
#[inline]
pub unsafe fn is_reentry(place: Place, operand: u64) -> bool {
    // SAFETY: the caller's promise.
    operand == 1 && unsafe { LOCKED.with(|locked| locked.contains(&(place, true))) }
}
