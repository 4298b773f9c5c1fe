//! How operations and their completions name another endpoint.

/// An index into the endpoint's address table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer(pub u32);
