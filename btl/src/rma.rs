//! Puts and gets, and what they share with atomics: calling Open MPI back.

use std::ffi::{c_int, c_void};

use tagwire::{Buffer, Completion, Endpoint, Error, ErrorKind, Options, Posted, Result};
use tagwire_ompi_host::{self as host, Handler, Pool, sys::*};

use crate::{MODULE, memory};

/// Open MPI's completion function for one operation, with its arguments.
#[derive(Clone, Copy)]
pub struct Callback {
    pub function: mca_btl_base_rdma_completion_fn_t,
    pub endpoint: *mut mca_btl_base_endpoint_t,
    pub local: *mut c_void,
    pub local_handle: *mut mca_btl_base_registration_handle_t,
    pub context: *mut c_void,
    pub data: *mut c_void,
}

#[repr(C)]
pub struct Operation {
    handler: Handler,
    callback: Option<Callback>,
}

pub static OPERATIONS: Pool<Operation> = Pool::new();

impl Callback {
    /// # Safety
    /// The operation has succeeded, and this is the only call.
    #[inline]
    pub unsafe fn call(self) {
        let Self { function, endpoint, local, local_handle, context, data } = self;
        if let Some(function) = function {
            let module = &raw mut MODULE;
            // SAFETY: these are the arguments that Open MPI gave with the function.
            unsafe { function(module, endpoint, local, local_handle, context, data, OPAL_SUCCESS) }
        }
    }

    /// Posts an operation, and calls back when it has succeeded.
    ///
    /// # Safety
    /// The caller is inside an MPI call.
    #[inline(always)]
    pub unsafe fn after(self, post: impl FnOnce(&Endpoint, Options) -> Result<Posted>) -> c_int {
        // SAFETY: the caller's promise; the record is the endpoint's while the post is pending.
        unsafe {
            let operation = OPERATIONS
                .take(|| Box::new(Operation { handler: Handler(completed), callback: None }));
            (*operation).callback = Some(self);
            let posted = post(host::endpoint(), Handler::options(operation.cast()));
            if !matches!(posted, Ok(Posted::Pending)) {
                OPERATIONS.give(operation);
            }
            match posted {
                Ok(Posted::Pending) => {}
                Ok(Posted::Done) => self.call(),
                Err(error) if error.kind() == ErrorKind::Again => return OPAL_ERR_OUT_OF_RESOURCE,
                Err(error) => fail(error),
            }
        }
        OPAL_SUCCESS
    }
}

unsafe fn completed(handler: *mut Handler, completion: &Completion) {
    // SAFETY: the handler is an operation's first field.
    unsafe {
        if completion.error.is_some() {
            host::explain(completion).unwrap_or_else(|error| fail(error));
        }
        let operation = handler.cast::<Operation>();
        let callback = (*operation).callback;
        OPERATIONS.give(operation);
        callback.expect("a pending operation has a callback").call();
    }
}

/// `osc/rdma` ignores an operation's status, so going on would give wrong results.
#[cold]
fn fail(error: Error) -> ! {
    host::fail_job(format_args!("a one-sided operation failed: {error}"))
}

/// A put if `WRITES`, else a get.
pub unsafe extern "C" fn copy<const WRITES: bool>(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    local_handle: *mut mca_btl_base_registration_handle_t,
    handle: *mut mca_btl_base_registration_handle_t,
    len: usize,
    _flags: c_int,
    _order: c_int,
    function: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let callback = Callback { function, endpoint, local, local_handle, context, data };
    // SAFETY: Open MPI keeps the local memory until the callback.
    unsafe {
        let (target, buffer) =
            (memory::target(endpoint, address, handle), Buffer::new(local.cast(), len));
        callback.after(|shared, options| match WRITES {
            true => shared.put(target, buffer, options),
            false => shared.get(target, buffer, options),
        })
    }
}
