//! Open MPI's byte transfer layer (BTL) over tagwire, on the same endpoint as the MTL.
//!
//! `osc/rdma` builds MPI's windows from its puts, gets and atomics. `pml/ob1` can use it alone,
//! with its active messages as well.

mod atomic;
mod fragment;
mod inbox;
mod memory;
mod peer;
mod relock;
mod rma;

use std::{ffi::c_int, mem, ptr};

use tagwire::limits::MAX_MESSAGE;
use tagwire_ompi_host::{self as host, sys::*};

/// The value to export as `mca_btl_tagwire_component`.
pub const COMPONENT: mca_btl_base_component_t = mca_btl_base_component_t {
    btl_version: host::component_header("opal", "btl", [3, TAGWIRE_BTL_MINOR_VERSION as c_int, 0]),
    btl_data: host::component_data(),
    btl_init: Some(init),
    // The shared endpoint has its own callback.
    btl_progress: None,
};

/// What Open MPI reads through `btl_component`, which is only the name and the callback above.
static mut MODULE_COMPONENT: mca_btl_base_component_t = COMPONENT;

const FLAGS: i32 = MCA_BTL_FLAGS_SEND
    | MCA_BTL_FLAGS_PUT
    | MCA_BTL_FLAGS_GET
    | MCA_BTL_FLAGS_ATOMIC_OPS
    | MCA_BTL_FLAGS_ATOMIC_FOPS
    | TAGWIRE_BTL_REMOTE_COMPLETION as i32;

static mut MODULE: mca_btl_base_module_t = mca_btl_base_module_t {
    btl_component: &raw mut MODULE_COMPONENT,
    btl_eager_limit: fragment::MAX_SIZE,
    btl_rndv_eager_limit: fragment::MAX_SIZE,
    btl_max_send_size: fragment::MAX_SIZE,
    btl_rdma_pipeline_send_length: fragment::MAX_SIZE,
    btl_rdma_pipeline_frag_size: MAX_TRANSFER,
    btl_min_rdma_pipeline_size: 2 * fragment::MAX_SIZE,
    // Above Open MPI's network BTLs, but below `self`: at a tie, `pml/ob1`
    // stripes a rank's messages to itself over both, and unpacks some datatypes wrongly.
    btl_exclusivity: MCA_BTL_EXCLUSIVITY_HIGH as u32 - 1,
    btl_latency: 1,
    btl_bandwidth: 100_000,
    // Our atomics hold against the processor's, so ranks on a host may take each other's locks
    // directly. Open MPI looks for that bit here, in the wrong field.
    btl_flags: FLAGS as u32 | MCA_BTL_ATOMIC_SUPPORTS_GLOB,
    btl_atomic_flags: atomic::SUPPORTED,
    btl_registration_handle_size: size_of::<memory::Handle>(),
    btl_get_limit: MAX_TRANSFER,
    btl_put_limit: MAX_TRANSFER,
    // Local buffers never need registering.
    btl_get_local_registration_threshold: usize::MAX,
    btl_put_local_registration_threshold: usize::MAX,
    btl_add_procs: Some(peer::add_procs),
    btl_del_procs: Some(peer::del_procs),
    btl_register: Some(inbox::open),
    btl_finalize: Some(finalize),
    btl_alloc: Some(fragment::alloc),
    btl_free: Some(fragment::free),
    btl_prepare_src: Some(fragment::prepare_src),
    btl_send: Some(fragment::send),
    btl_put: Some(rma::copy::<true>),
    btl_get: Some(rma::copy::<false>),
    btl_dump: Some(dump),
    btl_atomic_op: Some(atomic::apply),
    btl_atomic_fop: Some(atomic::fetch_and_apply),
    btl_atomic_cswap: Some(atomic::compare_and_swap),
    btl_register_mem: Some(memory::register),
    btl_deregister_mem: Some(memory::deregister),
    // There is no `btl_flush`: it would wait for every window and thread, whereas without it
    // `osc/rdma` counts the completions of each epoch.
    // SAFETY: the rest is optional functions, and alignments where 0 means any.
    ..unsafe { mem::zeroed() }
};

/// The most bytes in one put or get. Open MPI splits longer ones.
const MAX_TRANSFER: usize = if MAX_MESSAGE < 1 << 30 { MAX_MESSAGE } else { 1 << 30 };

unsafe extern "C" fn init(
    count: *mut c_int,
    _progress_threads: bool,
    mpi_threads: bool,
) -> *mut *mut mca_btl_base_module_t {
    // SAFETY: this is the component's initialisation. Open MPI frees the list.
    unsafe {
        if !host::is_wanted() {
            *count = 0;
            return ptr::null_mut();
        }
        let modules = calloc(1, size_of::<usize>()).cast::<*mut mca_btl_base_module_t>();
        if !modules.is_null() {
            host::acquire(mpi_threads);
            (*count, *modules) = (1, &raw mut MODULE);
        }
        modules
    }
}

unsafe extern "C" fn finalize(_: *mut mca_btl_base_module_t) -> c_int {
    // SAFETY: Open MPI calls this once after `init`, with no other thread inside MPI.
    unsafe {
        fragment::FRAGMENTS.clear();
        rma::OPERATIONS.clear();
        inbox::close();
        host::release();
    }
    OPAL_SUCCESS
}

/// Open MPI's debugging aids call this without checking that it exists.
unsafe extern "C" fn dump(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    _verbose: c_int,
) {
    host::report(format_args!("BTL endpoint of {:?}", peer::of(endpoint)));
}
