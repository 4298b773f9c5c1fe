//! Matching of messages to receives, in constant amortised time at any depth.
//!
//! Both queues keep their entries on one [list](list::List) in order, and try its head first, so
//! traffic that matches in order never hashes. Only a miss on a long list puts entries into an
//! [index](index::Index), each at most once per wildcard class.

mod index;
mod key;
mod list;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use key::{ANY_SOURCE, Envelope, Pattern};
pub(crate) use posted::Posted;
pub(crate) use unexpected::Unexpected;

/// Up to this depth, walking the list is quicker than hashing.
const SCAN_DEPTH: usize = 8;
