//! Repairs `osc/rdma`'s directory of where each rank of a window lives.
//!
//! The first rank of each host keeps a share of it. Up to Open MPI 4.1.4, `osc/rdma` fills the shares
//! by one formula and reads them by another, which can differ on three or more hosts.

use std::{ffi::c_int, ptr::NonNull};

use tagwire::{Error, ErrorKind, Result};
use tagwire_ompi_host::sys::*;

use crate::gather::all_gather;

/// A host's number and a rank's number on it, both in order of rank.
type Entry = [c_int; 2];

/// Whether a window over `comm` may need [`repair`]. All ranks answer alike.
///
/// # Safety
/// `comm` is a communicator.
pub unsafe fn is_at_risk(comm: *mut ompi_communicator_t) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        (*(*comm).c_local_group).grp_proc_count > 3
            && tagwire_misreads_window_directories()
            && tagwire_spans_hosts(comm)
    }
}

/// Collective over `comm`.
///
/// # Safety
/// `osc/rdma` has just made a window over `comm`, and `first_registered` is the first memory that
/// it registered on this rank in doing so.
pub unsafe fn repair(
    comm: *mut ompi_communicator_t,
    first_registered: Option<NonNull<u8>>,
) -> Result<()> {
    // SAFETY: the caller's promise. On a host's first rank, that memory starts with its share.
    unsafe {
        let (me, first) = ((*comm).c_my_rank, tagwire_first_rank_on_host(comm));
        let entries = entries(&all_gather(comm, first)?);
        let hosts = entries.iter().filter(|[_, local]| *local == 0).count();
        let (ranks, share) = (entries.len(), entries.len().div_ceil(hosts));
        let keeper = |rank: usize| rank * hosts / ranks;
        if (0..ranks).all(|rank| keeper(rank) == rank / share) {
            return Ok(());
        }
        if let Some(start) = first_registered.filter(|_| me == first) {
            let host = entries[me as usize][0] as usize;
            let slots = start.cast::<Entry>();
            let mut filled = entries.iter().skip(host * share).take(share).enumerate();
            if filled.any(|(at, entry)| slots.add(at).read() != *entry) {
                let message = "this Open MPI's osc/rdma is not as released; use 4.1.5 or later";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            for rank in (0..ranks).filter(|&rank| keeper(rank) == host) {
                slots.add(rank % share).write(entries[rank]);
            }
        }
        // No rank may look another up before then.
        all_gather(comm, 0u8).map(drop)
    }
}

/// Each rank's entry, given the first rank of each one's host.
fn entries(firsts: &[c_int]) -> Vec<Entry> {
    let (mut entries, mut counts) = (Vec::<Entry>::with_capacity(firsts.len()), Vec::new());
    for &first in firsts {
        let host = entries.get(first as usize).map_or(counts.len(), |entry| entry[0] as usize);
        counts.resize(counts.len().max(host + 1), 0);
        entries.push([host as c_int, counts[host]]);
        counts[host] += 1;
    }
    entries
}
