//! libfabric's binary interface, for both directions: the `ofi` provider calls it, and the
//! libfabric plug-in implements it. It is no part of this crate's API.

// The names are those of libfabric's headers, and its man pages document them.
#![allow(missing_docs)]

pub mod abi;
pub mod fi;
