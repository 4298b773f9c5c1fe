//! Buffered sends: a copy in the buffer that the application attached, sent in the background.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use tagwire_ompi_host::{Payload, Pool, sys::*};

use crate::{ranks::Envelope, status::Status, transfer::Transfer};

#[repr(C)]
pub struct Copied {
    transfer: Transfer,
    /// Null for an empty message, which needs no room.
    bytes: *mut c_void,
}

pub static COPIES: Pool<Copied> = Pool::new();

/// # Safety
/// The arguments are those of an MPI call.
#[inline(always)]
pub unsafe fn send(payload: Payload, to: Envelope) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        copy_and_send(payload.origin, payload.count, payload.datatype, to.comm, to.rank, to.tag)
    }
}

/// Takes the fields one by one, in registers: structs would be laid out in memory for every mode.
#[inline(never)]
unsafe fn copy_and_send(
    origin: *mut u8,
    count: usize,
    datatype: *const opal_datatype_t,
    comm: *mut ompi_communicator_t,
    rank: c_int,
    tag: c_int,
) -> c_int {
    let (payload, to) = (Payload { origin, count, datatype }, Envelope { comm, rank, tag });
    // SAFETY: the caller's promise; the copy is ours until `discard`.
    unsafe {
        let (len, mut bytes) = (payload.size(), ptr::null_mut());
        if len > 0 {
            bytes = mca_pml_base_bsend_request_alloc_buf(len);
            if bytes.is_null() {
                return MPI_ERR_BUFFER;
            }
            payload.pack(bytes.cast());
        }
        let copy = COPIES
            .take(|| Box::new(Copied { transfer: Transfer::new(finish), bytes: ptr::null_mut() }));
        (*copy).bytes = bytes;
        let packed = Payload::new(bytes, len, &raw mut ompi_mpi_packed.dt);
        let outcome = Transfer::send(copy.cast(), packed, to, MCA_PML_BASE_SEND_STANDARD);
        outcome.inspect(|_| discard(copy)).unwrap_or(MPI_SUCCESS)
    }
}

/// Nobody waits for the outcome, so a failure is only printed.
unsafe fn finish(transfer: *mut Transfer, _: &Status) {
    // SAFETY: the transfer is a copy's first field.
    unsafe { discard(transfer.cast()) }
}

unsafe fn discard(copy: *mut Copied) {
    // SAFETY: the send has ended.
    unsafe {
        if !(*copy).bytes.is_null() {
            mca_pml_base_bsend_request_free((*copy).bytes);
        }
        COPIES.give(copy);
    }
}
