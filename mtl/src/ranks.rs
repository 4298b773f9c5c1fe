//! From a communicator's ranks and tags to the endpoint's peers and filters.

use std::ffi::c_int;

use tagwire::{Filter, Peer, Result, Tag};
use tagwire_ompi_host::{Ranks, context_id, sys::*};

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
        // SAFETY: the caller's promise; `add_comm` has run.
        unsafe {
            let ranks = &*(*self.comm).c_pml_comm.cast::<Ranks>();
            ranks.peer((*self.comm).c_remote_group, self.rank)
        }
    }

    /// # Safety
    /// The communicator is valid.
    #[inline]
    pub unsafe fn known_peer(self) -> Option<Peer> {
        // SAFETY: the caller's promise; `add_comm` has run.
        unsafe { (*(*self.comm).c_pml_comm.cast::<Ranks>()).known(self.rank) }
    }

    /// # Safety
    /// The communicator is valid.
    #[inline]
    pub unsafe fn group(self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { context_id(self.comm) }
    }

    /// # Safety
    /// As for [`Self::peer`], unless the rank is `MPI_ANY_SOURCE`.
    #[inline]
    pub unsafe fn filter(self) -> Result<Filter> {
        // SAFETY: the caller's promise.
        unsafe {
            let source = if self.rank == MPI_ANY_SOURCE { None } else { Some(self.peer()?) };
            Ok(self.filter_from(source))
        }
    }

    /// # Safety
    /// The communicator is valid.
    #[inline]
    pub unsafe fn filter_from(self, source: Option<Peer>) -> Filter {
        let (tag, ignore) = match self.tag {
            MPI_ANY_TAG => (Tag::mpi(0), Tag::MPI_TAG_FIELD),
            tag => (Tag::mpi(tag), 0),
        };
        // SAFETY: the caller's promise.
        Filter { source, group: unsafe { self.group() }, tag, ignore }
    }
}

/// The ranks hang on the pointer that a communicator keeps for the PML, which `pml/cm` leaves to us.
pub unsafe extern "C" fn add_comm(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    // SAFETY: the communicator is valid. An intracommunicator's remote group is its own.
    unsafe {
        let ranks = Ranks::new((*(*comm).c_remote_group).grp_proc_count as usize);
        (*comm).c_pml_comm = Box::into_raw(Box::new(ranks)).cast();
    }
    OPAL_SUCCESS
}

pub unsafe extern "C" fn del_comm(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    // SAFETY: the box is from `add_comm`, and the communicator's last user has gone.
    drop(unsafe { Box::from_raw((*comm).c_pml_comm.cast::<Ranks>()) });
    OPAL_SUCCESS
}
