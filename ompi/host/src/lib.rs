//! What tagwire's Open MPI components share: the bindings, the process's one endpoint, its peers,
//! and the progress that hands each completion to the component that posted the operation.
//!
//! Every entry point is `extern "C"`, which is the panic barrier: a panic prints its message and
//! aborts the rank there, without unwinding into Open MPI.

mod admission;
mod component;
mod datatype;
pub mod element;
mod endpoint;
mod lifecycle;
mod object;
mod osc_rdma;
mod peers;
mod pieces;
mod progress;
mod report;
mod threads;
mod walk;

pub use admission::{is_wanted, register};
pub use component::{component_data, component_header};
pub use datatype::Payload;
pub use endpoint::endpoint;
pub use lifecycle::{acquire, is_open, release};
pub use object::{context_id, has_context_id, release_object, retain_object};
pub use osc_rdma::{note_window_memory, prepare_osc_rdma, watch_registrations};
pub use peers::{Ranks, explain, peer_named};
pub use progress::{Handler, progress, wait_settling, wait_until};
pub use report::{fail_job, report};
pub use threads::{Guarded, Pool, count, threaded};
pub use walk::Walk;

/// Open MPI's internal interface, generated from its headers.
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

    unsafe extern "C" {
        /// From 5.0 on it returns a count, which nothing here needs.
        pub fn opal_progress();
        pub fn calloc(count: usize, size: usize) -> *mut std::ffi::c_void;
        pub fn free(memory: *mut std::ffi::c_void);
    }
}
