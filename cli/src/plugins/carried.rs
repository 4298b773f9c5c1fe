//! What `build.rs` put into the command.

/// Names this build of the libraries, so that several versions can be unpacked side by side.
pub const DIGEST: &str = env!("PLUGIN_DIGEST");

/// The components, for the Open MPI that was on `PATH`. Empty if it had no internal headers.
pub static OPEN_MPI: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));

/// The libfabric provider and the NCCL plug-in. Empty except on Linux.
pub static OTHER_HOSTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/other-hosts.so"));

/// The workspace, by path, for building the components against another Open MPI.
pub static SOURCE: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/source.rs"));

/// Names the part of [`SOURCE`] that goes into the components.
pub const SOURCE_DIGEST: &str = env!("SOURCE_DIGEST");
