//! From a communicator's ranks and tags to the endpoint's peers and filters.

use std::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use tagwire::{Filter, Peer, Result, Tag};
use tagwire_ompi_host::{self as host, sys::*};

/// One rank of one communicator, and a tag. For a receive, both may be wildcards.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub comm: *mut ompi_communicator_t,
    pub rank: c_int,
    pub tag: c_int,
}

impl Envelope {
    /// # Safety
    /// The communicator is valid and has this rank.
    #[inline]
    pub unsafe fn peer(self) -> Result<Peer> {
        // SAFETY: the caller's promise; `add_comm` made a slot for every rank.
        unsafe {
            let slot = &*(*self.comm).c_pml_comm.cast::<Slot>().add(self.rank as usize);
            match slot.load(Relaxed) {
                0 => look_up(self.comm, self.rank, slot),
                known => Ok(Peer(known - 1)),
            }
        }
    }

    /// # Safety
    /// The communicator is valid.
    #[inline]
    pub unsafe fn group(self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { (*self.comm).c_contextid }
    }

    /// # Safety
    /// As for [`Self::peer`], unless the rank is `MPI_ANY_SOURCE`.
    #[inline]
    pub unsafe fn filter(self) -> Result<Filter> {
        let (tag, ignore) = match self.tag {
            MPI_ANY_TAG => (Tag::mpi(0), Tag::MPI_TAG_FIELD),
            tag => (Tag::mpi(tag), 0),
        };
        // SAFETY: the caller's promise.
        unsafe {
            let source = if self.rank == MPI_ANY_SOURCE { None } else { Some(self.peer()?) };
            Ok(Filter { source, group: self.group(), tag, ignore })
        }
    }
}

/// A rank's peer index plus 1, or 0 before its first use. A communicator's slots hang on the
/// pointer that it keeps for the PML, which `pml/cm` leaves to the MTL.
type Slot = AtomicU32;

#[cold]
unsafe fn look_up(comm: *mut ompi_communicator_t, rank: c_int, slot: &Slot) -> Result<Peer> {
    // SAFETY: as for `Envelope::peer`.
    let peer = unsafe { host::peer_named(tagwire_name_of_rank(comm, rank)) }?;
    slot.store(peer.0 + 1, Relaxed);
    Ok(peer)
}

pub unsafe extern "C" fn add_comm(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    // SAFETY: the communicator is valid. An intracommunicator's remote group is its own.
    unsafe {
        let ranks = (*(*comm).c_remote_group).grp_proc_count as usize;
        (*comm).c_pml_comm = calloc(ranks.max(1), size_of::<Slot>()).cast();
        if (*comm).c_pml_comm.is_null() { OPAL_ERR_OUT_OF_RESOURCE } else { OPAL_SUCCESS }
    }
}

pub unsafe extern "C" fn del_comm(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    // SAFETY: the slots are from `add_comm`, and the communicator's last user has gone.
    unsafe { free(ptr::replace(&raw mut (*comm).c_pml_comm, ptr::null_mut()).cast()) };
    OPAL_SUCCESS
}
