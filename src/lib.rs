//! Tagged messaging and one-sided communication.

mod address;
pub mod atomic;
mod buffer;
mod completion;
mod error;
mod frame;
pub mod launch;
mod mac;
mod matching;
mod operation;
mod provider;
mod settings;
mod tag;
#[cfg(test)]
mod testing;

pub use address::Address;
pub use buffer::{Buffer, Cursor, Segment};
pub use completion::{Completion, Kind, Source, Stranger};
pub use error::{Error, ErrorKind, Result};
pub use operation::{
    Access, Filter, Flags, Key, Level, Options, Peer, Posted, Probed, Received, RecvId, Target,
};
#[cfg(feature = "sim")]
pub use provider::sim;
pub use settings::{ProviderName, Setting, Settings};
pub use tag::{Format, Tag};
