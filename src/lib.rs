//! Tagged messaging and one-sided communication.

mod address;
pub mod atomic;
mod barrier;
mod buffer;
mod completion;
mod endpoint;
mod engine;
mod error;
mod frame;
pub mod launch;
pub mod limits;
mod mac;
mod matching;
mod memory;
mod operation;
mod provider;
mod settings;
mod tag;
#[cfg(test)]
mod testing;

pub use address::Address;
pub use buffer::{Buffer, Cursor, Segment};
pub use completion::{Completion, Events, Kind, Source, Stranger, Unit};
pub use endpoint::{Builder, Claim, Counter, Endpoint, Region, Traffic};
pub use engine::SizeOption;
pub use error::{Error, ErrorKind, Result};
pub use operation::{
    Access, Filter, Flags, Key, Level, Options, Peer, Posted, Probed, Received, RecvId, Target,
};
#[cfg(feature = "sim")]
pub use provider::sim;
pub use provider::{Abilities, ProviderInfo, providers};
pub use settings::{ProviderName, Setting, Settings};
pub use tag::{Format, Tag};
