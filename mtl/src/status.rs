//! Outcomes, as MPI statuses.

use std::ffi::c_int;

use tagwire::{Completion, Error, ErrorKind, Probed};
use tagwire_ompi_host::{self as host, sys::*};

pub type Status = ompi_status_public_t;

pub const SUCCESS: Status = Status {
    MPI_SOURCE: MPI_ANY_SOURCE,
    MPI_TAG: MPI_ANY_TAG,
    MPI_ERROR: MPI_SUCCESS,
    _cancelled: 0,
    _ucount: 0,
};

pub const CANCELLED: Status = Status { _cancelled: 1, ..SUCCESS };

#[inline]
pub fn of_message(message: Probed) -> Status {
    Status {
        MPI_SOURCE: message.data.map_or(MPI_ANY_SOURCE, |rank| rank as c_int),
        MPI_TAG: message.tag.mpi_tag(),
        _ucount: message.len,
        ..SUCCESS
    }
}

#[inline(always)]
pub fn of_success(completion: &Completion) -> Status {
    let Completion { source, tag, len, data, .. } = *completion;
    of_message(Probed { source, tag, len, data })
}

/// # Safety
/// As for [`host::endpoint`].
#[inline]
pub unsafe fn of_completion(completion: &Completion) -> Status {
    let status = of_success(completion);
    match completion.error {
        None => status,
        Some(ErrorKind::Truncated) => Status { MPI_ERROR: MPI_ERR_TRUNCATE, ..status },
        Some(ErrorKind::Cancelled) => CANCELLED,
        // SAFETY: the caller's promise.
        Some(_) => Status { MPI_ERROR: unsafe { failure(*completion) }, ..status },
    }
}

#[cold]
pub fn of_error(error: Error) -> Status {
    // A receive that was never waited for fails when its peer finalizes, which is no news.
    // SAFETY: reads Open MPI's state.
    if !unsafe { tagwire_finalizing() } {
        host::report(error);
    }
    Status { MPI_ERROR: MPI_ERR_OTHER, ..SUCCESS }
}

#[cold]
unsafe fn failure(completion: Completion) -> c_int {
    // SAFETY: as for `of_completion`.
    let explained = unsafe { host::explain(&completion) };
    explained.err().map_or(MPI_ERR_OTHER, |error| of_error(error).MPI_ERROR)
}

/// Fills the application's status, unless it is `MPI_STATUS_IGNORE`. MPI leaves the error field
/// alone in calls that return the error.
///
/// # Safety
/// `to` is null or valid.
#[inline]
pub unsafe fn deliver(status: &Status, to: *mut Status) {
    if !to.is_null() {
        // SAFETY: the caller's promise.
        unsafe {
            (*to).MPI_SOURCE = status.MPI_SOURCE;
            (*to).MPI_TAG = status.MPI_TAG;
            (*to)._cancelled = status._cancelled;
            (*to)._ucount = status._ucount;
        }
    }
}
