//! The protocol engine: matching, eager and rendezvous transfers, one-sided operations, flow
//! control and routing, over providers that only move frames.
//!
//! `state` holds the data, and the other modules each add the methods for one job.

mod arrival;
mod budget;
mod contact;
mod credit;
mod dialing;
mod dispatch;
mod flush;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod inbound;
mod initiator;
mod inlet;
mod keys;
mod lane;
mod lifecycle;
mod loans;
mod loss;
mod outbound;
mod peers;
mod pending;
mod progress;
mod queue;
mod rdma;
mod records;
mod recv;
mod regions;
mod reports;
mod routing;
mod send;
mod shortcuts;
mod sizes;
mod skim;
mod staging;
mod state;
mod table;
mod target;
#[cfg(test)]
mod tests;
mod upkeep;
mod wire;

pub use sizes::SizeOption;
pub(crate) use {
    budget::Budget,
    initiator::Atomic,
    peers::closed,
    regions::{Allocation, Mapping},
    reports::Count,
    state::Engine,
};
