//! Providers move frames between endpoints.

pub(crate) mod contract;
#[cfg(feature = "sim")]
pub mod sim;
pub(crate) mod sockets;
pub(crate) mod tcp;
