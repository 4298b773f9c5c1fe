//! The `MPI_Request` of a non-blocking or persistent operation.

use std::{
    ffi::{c_int, c_void},
    mem::{self, offset_of},
    ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use tagwire::Completion;
use tagwire_ompi_host::{self as host, Handler, Payload, Pool, sys::*};

use crate::{
    ranks::Envelope,
    status::{self, Status},
    transfer::Transfer,
};

/// The values of `req_complete`, besides the address of a waiting thread's record.
const PENDING: *mut c_void = ptr::null_mut();
pub const COMPLETED: *mut c_void = ptr::without_provenance_mut(1);

pub static REQUESTS: Pool<Request> = Pool::new();

/// # Safety
/// The functions take a request from [`Request::take`] that has not been recycled, and run
/// inside an MPI call.
#[repr(C)]
pub struct Request {
    pub ompi: ompi_request_t,
    /// The application until it frees the request, and the endpoint during a transfer.
    holders: AtomicI32,
    /// A derived datatype that the request holds, or null.
    datatype: *mut ompi_datatype_t,
    transfer: Transfer,
    pub plan: Option<Plan>,
}

/// What a persistent request starts.
#[derive(Clone, Copy)]
pub struct Plan {
    pub payload: Payload,
    pub envelope: Envelope,
    /// `None` for a receive.
    pub mode: Option<mca_pml_base_send_mode_t>,
}

/// # Safety
/// The datatype is valid.
#[inline(always)]
unsafe fn is_predefined(datatype: *mut ompi_datatype_t) -> bool {
    // SAFETY: the caller's promise.
    i32::from(unsafe { (*datatype).super_.flags }) & OMPI_DATATYPE_FLAG_PREDEFINED != 0
}

impl Request {
    /// A request that is armed, and held by the application too. Spare requests are kept in that
    /// state, so that a send that ends at once writes nothing to its request.
    #[inline]
    pub unsafe fn take() -> *mut Self {
        // SAFETY: see the type.
        unsafe { REQUESTS.take(Self::new) }
    }

    /// Starts a receive of a predefined type, if it takes one of the endpoint's quickest ways and a
    /// request is spare.
    #[inline(always)]
    pub unsafe fn try_recv(payload: Payload, from: Envelope) -> Option<*mut ompi_request_t> {
        // SAFETY: see the type. With one thread, nothing can complete before this returns.
        unsafe {
            let buffer = payload.predefined()?;
            let this = REQUESTS.take_if(
                #[inline(always)]
                |this| {
                    let ended = |status| Self::end_unseen(this, status);
                    Transfer::try_recv(Self::transfer(this), buffer, from, ended).is_some()
                },
            )?;
            Self::hold_communicator(this, from.comm);
            Some(this.cast())
        }
    }

    #[inline(always)]
    unsafe fn hold_communicator(this: *mut Self, comm: *mut ompi_communicator_t) {
        // SAFETY: see the type; the communicator is an argument of the current MPI call.
        unsafe {
            (*this).ompi.req_mpi_object.comm = comm;
            host::retain_object(comm);
        }
    }

    #[inline]
    fn reset(&mut self) {
        *self.holders.get_mut() = 2;
        self.ompi.req_complete = PENDING;
        self.ompi.req_state = OMPI_REQUEST_ACTIVE;
        self.ompi.req_persistent = false;
        self.ompi.req_complete_cb = None;
    }

    #[inline]
    pub unsafe fn transfer(this: *mut Self) -> *mut Transfer {
        // SAFETY: see the type.
        unsafe { &raw mut (*this).transfer }
    }

    #[cold]
    fn new() -> Box<Self> {
        let mut this = Box::new(Self {
            // SAFETY: zero is valid for a C struct.
            ompi: unsafe { mem::zeroed() },
            holders: AtomicI32::new(0),
            datatype: ptr::null_mut(),
            transfer: Transfer::new(Self::finish),
            plan: None,
        });
        // SAFETY: constructs the object at its final address.
        unsafe { tagwire_request_construct(&mut this.ompi) };
        this.ompi.req_type = OMPI_REQUEST_PML;
        // SAFETY: the table is written only in MPI_Init.
        this.ompi.req_start = unsafe { mca_pml.pml_start };
        this.ompi.req_free = Some(Self::free);
        this.ompi.req_cancel = Some(Self::cancel);
        this.transfer.handler = Handler(Self::completed);
        this.reset();
        this
    }

    /// Makes the request pending, and held by the endpoint.
    pub unsafe fn arm(this: *mut Self) {
        // SAFETY: see the type.
        unsafe {
            host::count(&(*this).holders, 1);
            (*this).ompi.req_complete = PENDING;
            (*this).ompi.req_state = OMPI_REQUEST_ACTIVE;
        }
    }

    /// Returns the application's handle. The request keeps its communicator and datatype alive,
    /// as the application may free them first.
    #[inline(always)]
    pub unsafe fn hand_out(
        this: *mut Self,
        comm: *mut ompi_communicator_t,
        datatype: *mut ompi_datatype_t,
    ) -> *mut ompi_request_t {
        // SAFETY: see the type; the objects are arguments of the current MPI call.
        unsafe {
            Self::hold_communicator(this, comm);
            if !is_predefined(datatype) {
                host::retain_object(datatype);
                (*this).datatype = datatype;
            }
        }
        this.cast()
    }

    /// Ends an armed request that nobody can be waiting for yet.
    #[inline]
    pub unsafe fn end_unseen(this: *mut Self, status: Status) {
        // SAFETY: see the type.
        unsafe {
            (*this).ompi.req_status = status;
            (*this).ompi.req_complete = COMPLETED;
            (*this).holders.store(1, Relaxed);
        }
    }

    /// Ends a request with a success, if it is one that needs nobody to be told. There is one thread.
    #[inline(always)]
    pub unsafe fn settle(handler: *mut Handler, completion: &Completion) -> bool {
        // SAFETY: the handler is live, and ours is the first field of an armed request's transfer.
        unsafe {
            let this = handler.wrapping_byte_sub(offset_of!(Self, transfer)).cast::<Self>();
            let plain = ptr::fn_addr_eq((*handler).0, Handler(Self::completed).0)
                && (*this).ompi.req_complete == PENDING
                && (*this).ompi.req_complete_cb.is_none()
                && (*this).holders.load(Relaxed) == 2;
            if plain {
                Self::end_unseen(this, status::of_success(completion));
            }
            plain
        }
    }

    /// [`Transfer::completed`], without the call through `finish`.
    #[inline(never)]
    unsafe fn completed(handler: *mut Handler, completion: &Completion) {
        // SAFETY: the handler is the first field of an armed request's transfer.
        unsafe { Self::finish(handler.cast(), &status::of_completion(completion)) }
    }

    #[inline(always)]
    pub unsafe fn finish(transfer: *mut Transfer, status: &Status) {
        // SAFETY: the transfer is that of an armed request.
        unsafe {
            let this = transfer.byte_sub(offset_of!(Self, transfer)).cast::<Self>();
            (*this).ompi.req_status = *status;
            tagwire_request_complete(this.cast());
            Self::let_go(this);
        }
    }

    unsafe extern "C" fn cancel(request: *mut ompi_request_t, _complete: c_int) -> c_int {
        // SAFETY: Open MPI passes back one of our requests.
        unsafe { Transfer::cancel(&raw mut (*request.cast::<Self>()).transfer) };
        OPAL_SUCCESS
    }

    #[inline(never)]
    pub unsafe extern "C" fn free(handle: *mut *mut ompi_request_t) -> c_int {
        // SAFETY: Open MPI passes back the handle of one of our requests.
        unsafe { Self::let_go(handle.replace(&raw mut ompi_request_null.request).cast()) };
        OPAL_SUCCESS
    }

    #[inline(always)]
    unsafe fn let_go(this: *mut Self) {
        // SAFETY: see the type.
        unsafe {
            if host::count(&(*this).holders, -1) == 0 {
                Self::recycle(this);
            }
        }
    }

    /// Only the last holder calls this. With one thread, that is whoever sees the request complete.
    #[inline(always)]
    pub unsafe fn recycle(this: *mut Self) {
        // SAFETY: see the type; the last holder has the request to itself.
        unsafe {
            let ompi = &raw mut (*this).ompi;
            host::release_object((*ompi).req_mpi_object.comm);
            if !(*this).datatype.is_null() {
                host::release_object(mem::take(&mut (*this).datatype));
            }
            if (*ompi).req_f_to_c_index != MPI_UNDEFINED {
                tagwire_request_retire(ompi);
            }
            (*this).reset();
            REQUESTS.give(this);
        }
    }
}
