//! Tagged messaging and one-sided communication.

pub mod atomic;
mod buffer;
mod completion;
mod error;
mod frame;
mod matching;
mod operation;
mod provider;
mod tag;

pub use buffer::{Buffer, Cursor, Segment};
pub use completion::{Completion, Kind, Source, Stranger};
pub use error::{Error, ErrorKind, Result};
pub use operation::{
    Access, Filter, Flags, Key, Level, Options, Peer, Posted, Probed, Received, RecvId, Target,
};
pub use tag::{Format, Tag};
