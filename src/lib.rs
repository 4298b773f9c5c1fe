//! Tagged messaging and one-sided communication.
//!
//! ```
//! let world = tagwire::join()?;
//! let (rank, size) = (world.rank(), world.size());
//! world.send((rank + 1) % size, 0, &[rank as f64, 0.5])?;
//! let (_, numbers) = world.recv_vec::<f64>(tagwire::Any, 0)?;
//! println!("rank {rank} heard {numbers:?}");
//! # Ok::<(), tagwire::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Send and receive among the ranks of a job | [`join`], [`Group`] |
//! | Reduce, broadcast and gather | [`Group::all_reduce`], [`Collective`] |
//! | Overlap transfers with work | [`Group::scope`] |
//! | Use `async` | [`Transfer`] |
//! | Put, get and update other ranks' memory | [`Window`] |
//! | Write a client or a server | [`Port`] |
//! | Build a runtime on raw buffers and a completion queue | [`Endpoint`], [`launch`] |

// What only the providers that need Linux use is left over elsewhere.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod address;
pub mod atomic;
mod barrier;
mod buffer;
pub mod collective;
mod completion;
mod copy;
mod dispatch;
mod endpoint;
mod engine;
mod error;
mod frame;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz_targets;
mod group;
#[doc(hidden)]
pub mod hint;
pub mod launch;
#[doc(hidden)]
pub mod libfabric;
pub mod limits;
mod mac;
mod matching;
mod memory;
mod operation;
mod peer;
mod provider;
mod settings;
mod tag;
#[cfg(test)]
mod testing;
mod thread;

pub use address::Address;
pub use barrier::prepare_in_background;
pub use buffer::{Buffer, Cursor, Segment};
pub use collective::Reduction;
pub use completion::{Completion, Events, Kind, Source, Stranger, Unit};
pub use dispatch::{Failed, Payload, Request, Scope, Transfer};
pub use endpoint::{Builder, Claim, Counter, Endpoint, Region, Traffic};
pub use engine::SizeOption;
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "mpi")]
pub use group::join_mpi;
pub use group::{
    Any, Collective, Contact, Group, Incoming, Port, Select, Status, Window, join, join_by,
    join_with,
};
pub use operation::{
    Access, Filter, Flags, Key, Level, Options, Peer, Posted, Probed, Received, RecvId, Target,
};
#[cfg(feature = "sim")]
pub use provider::sim;
pub use provider::{
    Abilities, PortState, ProviderInfo, RdmaPort, RdmaSurvey, providers, rdma_survey,
};
pub use settings::{ProviderName, Setting, Settings};
pub use tag::{Format, Tag};

/// The manual's snippets, as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/atomics.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/terms.md")]
struct Manual;
