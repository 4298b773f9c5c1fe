//! Persistent requests.

use std::ffi::{c_int, c_void};

use tagwire_ompi_host::{Payload, sys::*};

use super::{
    buffered,
    request::{Plan, Request},
};
use crate::{
    ranks::Envelope,
    status::{self, Status},
    transfer::Transfer,
};

impl Plan {
    unsafe fn into_request(self) -> *mut ompi_request_t {
        // SAFETY: the plan is made of the current MPI call's arguments.
        unsafe {
            let request = Request::take();
            (*request).plan = Some(self);
            (*request).ompi.req_persistent = true;
            (*request).ompi.req_state = OMPI_REQUEST_INACTIVE;
            Request::end_unseen(request, status::SUCCESS);
            Request::hand_out(request, self.envelope.comm, self.payload.datatype.cast_mut().cast())
        }
    }

    unsafe fn post(self, transfer: *mut Transfer) -> Option<Status> {
        let Self { payload, envelope, mode } = self;
        // SAFETY: the request holds the communicator and the datatype.
        let sent = unsafe {
            match mode {
                None => {
                    return Transfer::recv(transfer, payload, envelope, tagwire::Flags::empty());
                }
                Some(MCA_PML_BASE_SEND_BUFFERED) => buffered::send(payload, envelope),
                Some(mode) => Transfer::send(transfer, payload, envelope, mode)?,
            }
        };
        Some(Status { MPI_ERROR: sent, ..status::SUCCESS })
    }
}

pub unsafe extern "C" fn send_init(
    origin: *const c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    mode: mca_pml_base_send_mode_t,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    let (payload, envelope) = (Payload::new(origin, count, datatype), Envelope { comm, rank, tag });
    // SAFETY: Open MPI has checked the arguments.
    unsafe { *handle = Plan { payload, envelope, mode: Some(mode) }.into_request() };
    MPI_SUCCESS
}

pub unsafe extern "C" fn recv_init(
    origin: *mut c_void,
    count: usize,
    datatype: *mut ompi_datatype_t,
    rank: c_int,
    tag: c_int,
    comm: *mut ompi_communicator_t,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    let (payload, envelope) = (Payload::new(origin, count, datatype), Envelope { comm, rank, tag });
    // SAFETY: Open MPI has checked the arguments.
    unsafe { *handle = Plan { payload, envelope, mode: None }.into_request() };
    MPI_SUCCESS
}

pub unsafe extern "C" fn start(count: usize, handles: *mut *mut ompi_request_t) -> c_int {
    for index in 0..count {
        // SAFETY: Open MPI passes `count` handles, and the persistent ones of the PML are ours.
        unsafe {
            let handle = *handles.add(index);
            if handle.is_null() || (*handle).req_type != OMPI_REQUEST_PML {
                continue;
            }
            if !(*handle).req_persistent {
                return MPI_ERR_REQUEST;
            }
            let request = handle.cast::<Request>();
            let plan = (*request).plan.expect("a persistent request has a plan");
            let transfer = Request::transfer(request);
            Request::arm(request);
            if let Some(outcome) = plan.post(transfer) {
                Request::finish(transfer, &outcome);
            }
        }
    }
    MPI_SUCCESS
}
