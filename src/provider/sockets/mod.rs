//! What the providers on stream sockets share: dialing, accepting and admission.

mod channel;
mod dial;
mod door;
#[cfg(any(test, feature = "fuzz"))]
pub(super) mod fuzz;
mod handshake;
mod office;
mod options;
mod suspicion;
mod switchboard;
#[cfg(test)]
mod tests;

pub(crate) use channel::SEND_FLAGS;
pub(crate) use handshake::{
    Handshake, Hello, Identity, Nonces, Proof, Refusal, Reply, check_preamble,
};
pub(crate) use options::{call, describe, failure, is_out_of_files, limit_silence, open};
pub(crate) use suspicion::{STRANGER, Suspicion};
pub(crate) use switchboard::{Event, Switchboard};
