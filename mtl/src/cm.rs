//! The sends and receives that `pml/cm` calls, with its requests and convertors.

use std::{ffi::c_int, mem::offset_of};

use tagwire_ompi_host::{Payload, sys::*};

use crate::{
    direct, probe,
    ranks::Envelope,
    status::{self, Status},
    transfer::Transfer,
};

/// `pml/cm` leaves [`REQUEST_SIZE`] bytes after its part of a request.
#[repr(C)]
struct Request {
    cm: mca_mtl_request_t,
    transfer: Transfer,
}

pub const REQUEST_SIZE: usize = size_of::<Request>() - size_of::<mca_mtl_request_t>();

pub unsafe extern "C" fn send(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
    rank: c_int,
    tag: c_int,
    convertor: *mut opal_convertor_t,
    mode: mca_pml_base_send_mode_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe { direct::send_and_wait(payload(convertor), Envelope { comm, rank, tag }, mode) }
}

pub unsafe extern "C" fn isend(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
    rank: c_int,
    tag: c_int,
    convertor: *mut opal_convertor_t,
    mode: mca_pml_base_send_mode_t,
    _blocking: bool,
    request: *mut mca_mtl_request_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments, and keeps them until the request completes.
    unsafe {
        start(request, |transfer| {
            Transfer::send(transfer, payload(convertor), Envelope { comm, rank, tag }, mode)
                .map(|error| Status { MPI_ERROR: error, ..status::SUCCESS })
        })
    }
}

pub unsafe extern "C" fn irecv(
    _: *mut mca_mtl_base_module_t,
    comm: *mut ompi_communicator_t,
    rank: c_int,
    tag: c_int,
    convertor: *mut opal_convertor_t,
    request: *mut mca_mtl_request_t,
) -> c_int {
    let from = Envelope { comm, rank, tag };
    // SAFETY: as for `isend`.
    unsafe {
        start(request, |transfer| {
            Transfer::recv(transfer, payload(convertor), from, tagwire::Flags::empty())
        })
    }
}

pub unsafe extern "C" fn imrecv(
    _: *mut mca_mtl_base_module_t,
    convertor: *mut opal_convertor_t,
    message: *mut *mut ompi_message_t,
    request: *mut mca_mtl_request_t,
) -> c_int {
    // SAFETY: as for `isend`; the request holds the message's communicator.
    unsafe {
        let claim = probe::unwrap(message);
        start(request, |transfer| Transfer::recv_claimed(transfer, payload(convertor), claim))
    }
}

pub unsafe extern "C" fn cancel(
    _: *mut mca_mtl_base_module_t,
    request: *mut mca_mtl_request_t,
    _flag: c_int,
) -> c_int {
    // SAFETY: a request that is not complete has been started, so it has a transfer.
    unsafe {
        if (*(*request).ompi_req).req_complete != direct::COMPLETED {
            Transfer::cancel(&raw mut (*request.cast::<Request>()).transfer);
        }
    }
    OPAL_SUCCESS
}

unsafe fn payload(convertor: *const opal_convertor_t) -> Payload {
    // SAFETY: every convertor has these fields set.
    unsafe {
        let (datatype, count) = ((*convertor).pDesc, (*convertor).count);
        // For a contiguous send 4.1's pml/cm prepares only half a convertor, with the base already
        // moved to the first byte.
        let prepared = (*convertor).flags as i32 & (CONVERTOR_SEND | CONVERTOR_RECV) != 0;
        let moved = if prepared { 0 } else { (*datatype).true_lb };
        Payload { origin: (*convertor).pBaseBuf.wrapping_offset(-moved), count, datatype }
    }
}

unsafe fn start(
    request: *mut mca_mtl_request_t,
    post: impl FnOnce(*mut Transfer) -> Option<Status>,
) -> c_int {
    // SAFETY: the request has room for a transfer, and holds none now.
    unsafe {
        let transfer = &raw mut (*request.cast::<Request>()).transfer;
        transfer.write(Transfer::new(finish));
        if let Some(status) = post(transfer) {
            finish(transfer, &status);
        }
    }
    OPAL_SUCCESS
}

unsafe fn finish(transfer: *mut Transfer, status: &Status) {
    // SAFETY: `start` put the transfer in a request, which pml/cm keeps until its callback.
    unsafe {
        transfer.drop_in_place();
        let request = transfer.byte_sub(offset_of!(Request, transfer)).cast::<mca_mtl_request_t>();
        (*(*request).ompi_req).req_status = *status;
        // Open MPI 4.1 marks the request complete without releasing the status and the payload.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        (*request).completion_callback.expect("pml/cm sets a callback")(request);
    }
}
