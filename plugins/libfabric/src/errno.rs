//! libfabric's error numbers, and returning them to C.

use std::{
    ffi::c_int,
    panic::{AssertUnwindSafe, catch_unwind},
};

use tagwire::{Error, ErrorKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Outcome<T = ()> = Result<T, Errno>;

impl Errno {
    pub const AGAIN: Self = Self(libc::EAGAIN);
    pub const BUSY: Self = Self(libc::EBUSY);
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const NO_DATA: Self = Self(libc::ENODATA);
    pub const NO_ENTRY: Self = Self(libc::ENOENT);
    pub const NO_MESSAGE: Self = Self(libc::ENOMSG);
    pub const NO_OPTION: Self = Self(libc::ENOPROTOOPT);
    pub const NOT_IMPLEMENTED: Self = Self(libc::ENOSYS);
    pub const TIMED_OUT: Self = Self(libc::ETIMEDOUT);
    pub const TOO_LARGE: Self = Self(libc::EMSGSIZE);
    pub const UNSUPPORTED: Self = Self(libc::EOPNOTSUPP);
    pub const OTHER: Self = Self(256);
    pub const TOO_SMALL: Self = Self(257);
    pub const BAD_STATE: Self = Self(258);
    pub const ERROR_AVAILABLE: Self = Self(crate::fi::EAVAIL);
    pub const BAD_FLAGS: Self = Self(260);
    pub const WRONG_DOMAIN: Self = Self(262);
    pub const TRUNCATED: Self = Self(265);
    pub const KEY_TAKEN: Self = Self(266);
    pub const NO_AV: Self = Self(267);

    pub fn unless(self, fine: bool) -> Outcome {
        if fine { Ok(()) } else { Err(self) }
    }

    /// For failures that a number cannot explain, such as a bad setting.
    pub fn reported(error: Error) -> Self {
        eprintln!("tagwire: {error}");
        error.into()
    }
}

impl From<ErrorKind> for Errno {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Again => Self::AGAIN,
            ErrorKind::Invalid => Self::INVALID,
            ErrorKind::Busy => Self::BUSY,
            ErrorKind::Truncated => Self::TRUNCATED,
            ErrorKind::Cancelled => Self(libc::ECANCELED),
            ErrorKind::Access => Self(libc::EACCES),
            ErrorKind::Unsupported => Self::UNSUPPORTED,
            ErrorKind::TooLarge => Self::TOO_LARGE,
            ErrorKind::BadState => Self::BAD_STATE,
            ErrorKind::PeerLost => Self(libc::EHOSTUNREACH),
            ErrorKind::TimedOut => Self::TIMED_OUT,
            _ => Self::OTHER,
        }
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        error.kind().into()
    }
}

/// What a call returns when it succeeds.
pub trait Success {
    fn code(self) -> isize;
}

impl Success for () {
    fn code(self) -> isize {
        0
    }
}

impl Success for usize {
    fn code(self) -> isize {
        self as isize
    }
}

#[inline(always)]
pub fn guard<T: Success>(call: impl FnOnce() -> Outcome<T>) -> isize {
    match catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Errno::OTHER)) {
        Ok(success) => success.code(),
        Err(Errno(number)) => -(number as isize),
    }
}

/// Defines functions for libfabric to call. Each body gives an [`Outcome`], behind a panic barrier,
/// and may rely on its arguments being what the call's man page requires.
macro_rules! calls {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:tt: $ty:ty),*) -> $to:ty $body:block)*) => {$(
        $(#[$doc])*
        #[allow(unused_unsafe)]
        $vis unsafe extern "C" fn $name($($arg: $ty),*) -> $to {
            // SAFETY: the program keeps to libfabric's contract for this call.
            $crate::errno::guard(#[inline(always)] || unsafe { $body }) as $to
        }
    )*};
}
pub(crate) use calls;
