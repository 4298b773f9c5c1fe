//! The one error type.

use std::{borrow::Cow, fmt, io};

/// The result of a tagwire call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs to act on. [`Error`] adds the cause in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A resource is exhausted and the call had no effect: drive progress and retry.
    Again,
    /// An argument or a setting is wrong.
    Invalid,
    /// Operations are still pending.
    Busy,
    /// The message was longer than the buffer, which holds its prefix.
    Truncated,
    /// The operation was cancelled, or its peer was aborted.
    Cancelled,
    /// A wrong key, a missing right, a range outside the region, or another job's key.
    Access,
    /// No provider or atomic operation fits the request.
    Unsupported,
    /// The transfer is over a size limit.
    TooLarge,
    /// The call is not allowed at this point in the object's life.
    BadState,
    /// The peer died, closed or cannot be reached.
    PeerLost,
    /// The time limit passed.
    TimedOut,
    /// The operating system or the launcher refused.
    System,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Again => "out of resources for now; drive progress and retry",
            Self::Invalid => "invalid argument",
            Self::Busy => "operations are still pending",
            Self::Truncated => "the message was longer than the receive buffer",
            Self::Cancelled => "the operation was cancelled",
            Self::Access => "the target refused: check the key, its rights and the range",
            Self::Unsupported => "not supported",
            Self::TooLarge => "the transfer is over the size limit",
            Self::BadState => "not allowed in this state",
            Self::PeerLost => "the peer died, closed or cannot be reached",
            Self::TimedOut => "timed out",
            Self::System => "the operating system refused",
        })
    }
}

/// A failure: its [`ErrorKind`], and a message that names the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
}

impl Error {
    /// An error of `kind` that displays as `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// A failed system call; `doing` completes "cannot ...".
    #[cold]
    pub(crate) fn system(doing: &str, cause: impl Into<io::Error>) -> Self {
        Self::new(ErrorKind::System, format!("cannot {doing}: {}", cause.into()))
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, "")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.message.is_empty() { self.kind.fmt(f) } else { f.write_str(&self.message) }
    }
}

// `main` prints a returned error with Debug, so that has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}
