//! The safe API, with a thread for each rank, over each provider.
//!
//! tests/mpi/test_rust_*.py run real processes under the launchers, and `leaks` under valgrind.

mod collectives;
mod futures;
mod groups;
mod job;
mod leaks;
mod messages;
mod ports;
mod scopes;
mod windows;
