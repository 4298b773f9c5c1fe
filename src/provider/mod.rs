//! Providers move frames between endpoints.

pub(crate) mod contract;
mod discovery;
mod loopback;
mod set;
#[cfg(target_os = "linux")]
mod shm;
#[cfg(feature = "sim")]
pub mod sim;
mod sockets;
mod tcp;

pub use discovery::{Abilities, ProviderInfo, providers};
pub(crate) use {
    discovery::{Opened, Request},
    set::{Link, Providers},
};
