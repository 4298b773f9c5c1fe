//! One suite of the required behaviour, run on every provider.
//!
//! A test is a function of a [`harness::Fabric`], and an attribute says which fabrics it applies
//! to. By convention `a` sends and `b` receives; on the mixed fabric `b` reaches `a` over tcp and
//! every other node over shm.

// Every unsafe post here takes memory that the harness keeps until its endpoints have closed.
#![allow(clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod harness;

mod addresses;
mod admission;
mod atomics;
mod buffers;
mod cancel;
mod closing;
mod completions;
mod counters;
mod death;
mod flow;
mod formats;
mod messages;
mod networks;
mod ofi;
mod ordering;
mod probing;
mod processes;
mod progress;
mod rdma;
mod reports;
mod rma;
mod rma_order;
mod routing;
mod scarcity;
mod simulation;
mod size_options;
#[path = "../soak/mod.rs"]
mod soak;
mod strangers;
mod traffic;
mod untagged;
mod waiting;

// The atomics' oracle finds the types here, as it does in the library.
use tagwire::atomic;
