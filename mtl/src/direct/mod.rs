//! Sends and receives served straight from the MPI calls.
//!
//! `pml/cm` prepares a convertor and a request for every message, which costs more than tagwire
//! takes to move it. In Open MPI 4.1 it also restarts a persistent buffered send with old data,
//! leaks the datatypes of non-blocking sends, and races with threads that free a request. So the
//! MTL puts these functions in its place in Open MPI's table, and leaves it the rest.

mod blocking;
mod buffered;
mod persistent;
mod request;
mod wait;

use std::ffi::{c_int, c_void};

pub use blocking::send_and_wait;
pub use request::COMPLETED;
use request::Request;
use tagwire_ompi_host::{Payload, sys::*};

use crate::{ranks::Envelope, status, transfer::Transfer};

/// # Safety
/// `pml/cm` has been selected, and has made no request yet.
pub unsafe fn install() {
    // SAFETY: the caller's promise, which means that this is MPI_Init's thread.
    unsafe {
        mca_pml.pml_send = Some(send);
        mca_pml.pml_recv = Some(recv);
        mca_pml.pml_isend = Some(isend);
        mca_pml.pml_irecv = Some(irecv);
        mca_pml.pml_isend_init = Some(persistent::send_init);
        mca_pml.pml_irecv_init = Some(persistent::recv_init);
        mca_pml.pml_start = Some(persistent::start);
        wait::install();
    }
}

/// # Safety
/// The caller is inside an MPI call.
pub unsafe fn free_spares() {
    // SAFETY: the caller's promise.
    unsafe {
        request::REQUESTS.clear();
        buffered::COPIES.clear();
    }
}

unsafe extern "C" fn send(
    origin: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        if Transfer::try_send(
            Payload::new(origin, count, datatype),
            Envelope { comm, rank, tag },
            mode,
        ) {
            return MPI_SUCCESS;
        }
        send_fully(origin, count, datatype, rank, tag, mode, comm)
    }
}

/// Apart, so that the quick way need not make room for it.
#[cold]
#[inline(never)]
unsafe extern "C" fn send_fully(
    origin: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    let (payload, to) = (Payload::new(origin, count, datatype), Envelope { comm, rank, tag });
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        match mode {
            MCA_PML_BASE_SEND_BUFFERED => buffered::send(payload, to),
            _ => send_and_wait(payload, to, mode),
        }
    }
}

unsafe extern "C" fn recv(
    origin: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    status: *mut ompi_status_public_t,
) -> c_int {
    let (payload, from) = (Payload::new(origin, count, datatype), Envelope { comm, rank, tag });
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        let outcome = blocking::recv_and_wait(payload, from);
        status::deliver(&outcome, status);
        outcome.MPI_ERROR
    }
}

unsafe extern "C" fn isend(
    origin: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        if Transfer::try_send(
            Payload::new(origin, count, datatype),
            Envelope { comm, rank, tag },
            mode,
        ) {
            *handle = &raw mut ompi_request_empty;
            return MPI_SUCCESS;
        }
        isend_fully(origin, count, datatype, rank, tag, mode, comm, handle)
    }
}

/// Apart, so that the quick way need not make room for it.
#[cold]
#[inline(never)]
unsafe extern "C" fn isend_fully(
    origin: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    let (payload, to) = (Payload::new(origin, count, datatype), Envelope { comm, rank, tag });
    // SAFETY: Open MPI has checked the arguments; the request holds what the transfer needs.
    unsafe {
        // Most sends end at once, and all of those share Open MPI's ever-complete request.
        *handle = &raw mut ompi_request_empty;
        if mode == MCA_PML_BASE_SEND_BUFFERED {
            return buffered::send(payload, to);
        }
        let request = Request::take();
        match Transfer::send(Request::transfer(request), payload, to, mode) {
            Some(outcome) => {
                request::REQUESTS.give(request);
                outcome
            }
            None => {
                *handle = Request::hand_out(request, comm, datatype);
                MPI_SUCCESS
            }
        }
    }
}

unsafe extern "C" fn irecv(
    origin: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        match Request::try_recv(Payload::new(origin, count, datatype), Envelope { comm, rank, tag })
        {
            Some(request) => *handle = request,
            None => return irecv_fully(origin, count, datatype, rank, tag, comm, handle),
        }
    }
    MPI_SUCCESS
}

#[cold]
#[inline(never)]
unsafe extern "C" fn irecv_fully(
    origin: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    let (payload, from) = (Payload::new(origin, count, datatype), Envelope { comm, rank, tag });
    // SAFETY: Open MPI has checked the arguments; the request holds what the transfer needs.
    unsafe {
        let request = Request::take();
        *handle = Request::hand_out(request, comm, datatype);
        if let Some(outcome) =
            Transfer::recv(Request::transfer(request), payload, from, tagwire::Flags::empty())
        {
            Request::end_unseen(request, outcome);
        }
    }
    MPI_SUCCESS
}
