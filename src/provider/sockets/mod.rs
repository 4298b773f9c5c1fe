//! What the providers on stream sockets share: dialing, accepting and admission.

mod channel;
mod dial;
mod door;
mod handshake;
mod office;
mod options;
mod switchboard;
#[cfg(test)]
mod tests;

pub(crate) use channel::SEND_FLAGS;
pub(crate) use handshake::Identity;
pub(crate) use options::{describe, failure, open};
pub(crate) use switchboard::{Event, Switchboard};
