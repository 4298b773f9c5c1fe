//! MPI's sends and receives as transfers, posted in the order of the calls.

use std::ffi::c_int;

use tagwire::{Buffer, Claim, ErrorKind, Flags, Level, Received, Tag};
use tagwire_ompi_host::{self as host, Handler, Payload, sys::*};

use crate::{
    backlog,
    ranks::Envelope,
    status::{self, Status},
    transfer::{Direction, Post, Transfer},
};

impl Transfer {
    /// Ends a standard send on the spot, if the endpoint can, and then needs no transfer.
    #[inline(always)]
    pub unsafe fn try_send(payload: Payload, to: Envelope, mode: mca_pml_base_send_mode_t) -> bool {
        // SAFETY: see the type.
        unsafe {
            mode == MCA_PML_BASE_SEND_STANDARD
                && backlog::is_empty(Direction::Send)
                && to.known_peer().zip(payload.predefined()).is_some_and(
                    #[inline(always)]
                    |(peer, buffer)| {
                        let my_rank = (*to.comm).c_my_rank as u64;
                        host::endpoint().try_send(
                            peer,
                            to.group(),
                            Tag::mpi(to.tag),
                            buffer,
                            Some(my_rank),
                        )
                    },
                )
        }
    }

    /// Starts a receive, if it takes one of the endpoint's quickest ways. If it has ended, `ended`
    /// gets its outcome.
    #[inline(always)]
    pub unsafe fn try_recv(
        this: *mut Self,
        buffer: Buffer,
        from: Envelope,
        ended: impl FnOnce(Status),
    ) -> Option<()> {
        backlog::is_empty(Direction::Recv).then_some(())?;
        // SAFETY: see the type.
        unsafe {
            let source = if from.rank == MPI_ANY_SOURCE { None } else { Some(from.known_peer()?) };
            let options = Handler::options(this.cast());
            match host::endpoint().try_recv(from.filter_from(source), buffer, options)? {
                Received::Done(completion) => ended(status::of_success(&completion)),
                Received::Pending(id) => (*this).receive = id,
            }
        }
        Some(())
    }

    /// Sends in any mode; a buffered send's payload is already the copy. The outcome is an MPI
    /// error code.
    #[inline(always)]
    pub unsafe fn send(
        this: *mut Self,
        payload: Payload,
        to: Envelope,
        mode: mca_pml_base_send_mode_t,
    ) -> Option<c_int> {
        let level =
            if mode == MCA_PML_BASE_SEND_SYNCHRONOUS { Level::Match } else { Level::Inject };
        // SAFETY: see the type.
        unsafe {
            let peer = match to.peer() {
                Ok(peer) => peer,
                Err(error) => return Some(status::of_error(error).MPI_ERROR),
            };
            let my_rank = (*to.comm).c_my_rank as u64;
            let options = Handler::options(this.cast()).data(my_rank).level(level);
            let buffer = payload.buffer(&mut (*this).walk);
            let (group, tag) = (to.group(), Tag::mpi(to.tag));
            let post = || Post::Send { peer, group, tag, buffer, options };
            Self::post_in_order(this, post).map(|status| status.MPI_ERROR)
        }
    }

    #[inline(always)]
    pub unsafe fn recv(
        this: *mut Self,
        payload: Payload,
        from: Envelope,
        flags: Flags,
    ) -> Option<Status> {
        // SAFETY: see the type.
        unsafe {
            let filter = match from.filter() {
                Ok(filter) => filter,
                Err(error) => return Some(status::of_error(error)),
            };
            let buffer = payload.buffer(&mut (*this).walk);
            Self::post_in_order(this, || Post::Recv { filter, buffer, flags })
        }
    }

    pub unsafe fn recv_claimed(this: *mut Self, payload: Payload, claim: Claim) -> Option<Status> {
        // SAFETY: see the type.
        unsafe {
            let buffer = payload.buffer(&mut (*this).walk);
            match host::endpoint().recv_claimed(claim, buffer, Handler::options(this.cast())) {
                Ok(Received::Done(completion)) => Some(status::of_completion(&completion)),
                Ok(Received::Pending(_)) => None,
                Err(error) => Some(status::of_error(error)),
            }
        }
    }

    /// Ends a receive that has not matched. Anything else goes on, as MPI allows.
    pub unsafe fn cancel(this: *mut Self) {
        // SAFETY: the transfer is valid; the id of a receive that has matched is harmless.
        unsafe {
            if backlog::withdraw(this) {
                ((*this).finish)(this, &status::CANCELLED);
            } else {
                host::endpoint().cancel((*this).receive);
            }
        }
    }

    /// `post` is a closure so that the usual path need not lay a [`Post`] out in memory.
    #[inline(always)]
    unsafe fn post_in_order(this: *mut Self, post: impl Fn() -> Post) -> Option<Status> {
        // SAFETY: see the type.
        unsafe {
            if backlog::is_empty(post().direction()) {
                match Self::try_post(this, post()) {
                    Ok(outcome) => return outcome,
                    Err(error) if error.kind() == ErrorKind::Again => {}
                    Err(error) => return Some(status::of_error(error)),
                }
            }
            backlog::push(this, post());
            None
        }
    }
}
