//! What `make fuzz` runs. Each target reads its input as a script for a peer that says anything,
//! plays it against the real code, and panics if a promise of `docs/trust.md` is broken.
//!
//! A script lives in a `fuzz` module beside the code that it drives.

#[cfg(test)]
mod tests;

use arbitrary::{Arbitrary, Unstructured};

use crate::{address, engine, launch, provider};

/// Frames from an admitted peer, into an endpoint with operations pending and regions open.
pub fn frames(input: &[u8]) {
    play(input, engine::fuzz::Script::play);
}

/// Datagrams, forged or tampered with, into the reliability layer of `udp` and `verbs-ud`.
pub fn datagrams(input: &[u8]) {
    play(input, provider::fuzz::Datagrams::play);
}

/// The handshake on a stream socket, and the bytes that follow it on `tcp`.
pub fn streams(input: &[u8]) {
    match input {
        [0..128, rest @ ..] => play(rest, provider::fuzz::Admission::play),
        [_, rest @ ..] => play(rest, provider::fuzz::Stream::play),
        [] => {}
    }
}

/// Shared memory that a peer on the host scribbles on, and the socket beside it.
#[cfg(target_os = "linux")]
pub fn rings(input: &[u8]) {
    play(input, provider::fuzz::Rings::play);
}

/// Addresses, and what launchers and other ranks say while a job joins.
pub fn joining(input: &[u8]) {
    match input {
        [0..64, rest @ ..] => play(rest, address::fuzz::Script::play),
        [_, rest @ ..] => play(rest, launch::fuzz::Script::play),
        [] => {}
    }
}

fn play<'a, S: Arbitrary<'a>>(input: &'a [u8], run: fn(S)) {
    if let Ok(script) = S::arbitrary_take_rest(Unstructured::new(input)) {
        run(script);
    }
}
