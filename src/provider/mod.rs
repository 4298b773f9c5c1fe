//! Providers move frames between endpoints.

pub(crate) mod contract;
pub(crate) mod sockets;
pub(crate) mod tcp;
