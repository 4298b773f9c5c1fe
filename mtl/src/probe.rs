//! Probes and matched probes.

use std::ffi::c_int;

use tagwire::{Claim, Endpoint, Filter, Result};
use tagwire_ompi_host::{self as host, Pool, sys::*};

use crate::{
    backlog,
    ranks::Envelope,
    status::{self, Status},
    transfer::Direction,
};

/// What an `MPI_Message` points to.
static CLAIMS: Pool<Option<Claim>> = Pool::new();

pub unsafe extern "C" fn iprobe(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
    rank: c_int,
    tag: c_int,
    found: *mut c_int,
    status: *mut Status,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        search(Envelope { comm, rank, tag }, found, Endpoint::peek, |message| {
            status::deliver(&status::of_message(message), status);
        })
    }
}

pub unsafe extern "C" fn improbe(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
    rank: c_int,
    tag: c_int,
    found: *mut c_int,
    message: *mut *mut ompi_message_t,
    status: *mut Status,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        *message = &raw mut ompi_message_null.message;
        search(Envelope { comm, rank, tag }, found, Endpoint::claim, |claim| {
            let probed = status::of_message(claim.probed());
            status::deliver(&probed, status);
            *message = wrap(claim, comm, &probed);
        })
    }
}

/// Looks for a message, and once more after driving progress, which `pml/cm` leaves to the MTL.
unsafe fn search<T>(
    from: Envelope,
    found: *mut c_int,
    look: impl Fn(&Endpoint, Filter) -> Result<Option<T>>,
    take: impl FnOnce(T),
) -> c_int {
    // SAFETY: as for the callers.
    unsafe {
        // A receive that is still waiting to be posted has the first right to a message.
        let look = || match backlog::is_empty(Direction::Recv) {
            true => look(host::endpoint(), from.filter()?),
            false => Ok(None),
        };
        let mut result = look();
        if let Ok(None) = result {
            opal_progress();
            result = look();
        }
        *found = c_int::from(matches!(result, Ok(Some(_))));
        match result {
            Ok(message) => message.map_or((), take),
            Err(error) => return status::of_error(error).MPI_ERROR,
        }
        MPI_SUCCESS
    }
}

unsafe fn wrap(
    claim: Claim,
    comm: *mut ompi_communicator_t,
    probed: &Status,
) -> *mut ompi_message_t {
    // SAFETY: the communicator is valid, and the message and the slot are new.
    unsafe {
        let message = tagwire_message_new();
        if message.is_null() {
            host::fail_job("out of memory for a matched probe");
        }
        let slot = CLAIMS.take(Box::default);
        *slot = Some(claim);
        host::retain_object(comm);
        (*message).comm = comm;
        (*message).req_ptr = slot.cast();
        (*message).peer = probed.MPI_SOURCE;
        (*message).count = probed._ucount;
        message
    }
}

/// Frees a message from [`improbe`], leaving `MPI_MESSAGE_NULL`, and returns its claim.
///
/// # Safety
/// The caller is inside an MPI call, and holds the message's communicator.
pub unsafe fn unwrap(message: *mut *mut ompi_message_t) -> Claim {
    // SAFETY: the caller's promise; `wrap` filled the message.
    unsafe {
        let message = message.replace(&raw mut ompi_message_null.message);
        let slot = (*message).req_ptr.cast::<Option<Claim>>();
        let claim = (*slot).take().expect("a message is received once");
        CLAIMS.give(slot);
        host::release_object((*message).comm);
        tagwire_message_free(message);
        claim
    }
}
