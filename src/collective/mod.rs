//! Collective operations, as state machines that any dispatcher can drive.
//!
//! Programs use the methods of [`Group`](crate::Group). A runtime with an [`Endpoint`] of its own
//! makes a [`Team`] for each of its groups, and gives it [`Call`]s and queue entries.
//!
//! A call becomes a list of steps: sends and receives on CCL tags, copies, folds, and meetings on
//! the *board*, memory that the team's ranks on one host share. The steps follow from the topology,
//! the operation and the total size, which are equal on every rank.
//!
//! [`Endpoint`]: crate::Endpoint

mod arithmetic;
mod board;
mod call;
mod failure;
mod member;
mod plan;
mod run;
mod team;
#[cfg(test)]
mod tests;
mod topology;

pub use arithmetic::{Reducer, Reduction};
pub use call::{Blocks, Call, Plain};
pub use member::{Contexts, Member};
pub use team::{Progress, Team};
