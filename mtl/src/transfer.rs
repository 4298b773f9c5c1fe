//! One send or receive on the endpoint.

use std::ffi::c_int;

use tagwire::{
    Buffer, Claim, Completion, ErrorKind, Filter, Flags, Level, Options, Peer, Posted, Received,
    RecvId, Result, Tag,
};
use tagwire_ompi_host::{self as host, Handler, Payload, Walk, sys::*};

use crate::{
    backlog::{self, Direction},
    ranks::Envelope,
    status::{self, Status},
};

/// The part of a request that the endpoint works on.
///
/// The calls that post return the outcome if the operation has already ended. Otherwise `finish`
/// gets it, perhaps on another thread before the call returns.
///
/// # Safety
/// They are made inside an MPI call, with a valid envelope. The transfer, the payload and its
/// datatype stay valid and in place until the operation ends.
#[repr(C)]
pub struct Transfer {
    pub handler: Handler,
    pub finish: unsafe fn(*mut Transfer, &Status),
    receive: RecvId,
    walk: Option<Walk>,
}

/// The endpoint's arguments for one operation.
#[derive(Clone, Copy)]
pub enum Post {
    Send { peer: Peer, group: u32, tag: Tag, buffer: Buffer, options: Options },
    Recv { filter: Filter, buffer: Buffer, flags: Flags },
}

impl Post {
    #[inline]
    pub fn direction(&self) -> Direction {
        match self {
            Self::Send { .. } => Direction::Send,
            Self::Recv { .. } => Direction::Recv,
        }
    }
}

impl Transfer {
    #[inline]
    pub fn new(finish: unsafe fn(*mut Self, &Status)) -> Self {
        Self { handler: Handler(Self::completed), finish, receive: RecvId::default(), walk: None }
    }

    /// Ends a standard send on the spot, if the endpoint can, and then needs no transfer.
    #[inline(always)]
    pub unsafe fn try_send(payload: Payload, to: Envelope, mode: mca_pml_base_send_mode_t) -> bool {
        // SAFETY: see the type.
        unsafe {
            mode == MCA_PML_BASE_SEND_STANDARD
                && backlog::is_empty(Direction::Send)
                && to.known_peer().zip(payload.contiguous()).is_some_and(
                    #[inline(always)]
                    |(peer, start)| {
                        let (buffer, my_rank) =
                            (Buffer::new(start, payload.size()), (*to.comm).c_my_rank as u64);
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

    /// Posts a receive, if it takes the endpoint's quickest way.
    #[inline(always)]
    pub unsafe fn try_post_recv(this: *mut Self, payload: Payload, from: Envelope) -> Option<()> {
        backlog::is_empty(Direction::Recv).then_some(())?;
        // SAFETY: see the type.
        unsafe {
            let source = if from.rank == MPI_ANY_SOURCE { None } else { Some(from.known_peer()?) };
            let buffer = Buffer::new(payload.contiguous()?, payload.size());
            let options = Handler::options(this.cast());
            (*this).receive =
                host::endpoint().try_post(from.filter_from(source), buffer, options)?;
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

    #[inline(always)]
    pub unsafe fn try_post(this: *mut Self, post: Post) -> Result<Option<Status>> {
        // SAFETY: see the type.
        unsafe {
            Ok(match post {
                Post::Send { peer, group, tag, buffer, options } => {
                    let posted = host::endpoint().send(peer, group, tag, buffer, options)?;
                    (posted == Posted::Done).then_some(status::SUCCESS)
                }
                Post::Recv { filter, buffer, flags } => {
                    match host::endpoint().recv(
                        filter,
                        buffer,
                        Handler::options(this.cast()).flags(flags),
                    )? {
                        Received::Done(completion) => Some(status::of_completion(&completion)),
                        Received::Pending(id) => {
                            (*this).receive = id;
                            None
                        }
                    }
                }
            })
        }
    }

    pub unsafe fn completed(handler: *mut Handler, completion: &Completion) {
        let this = handler.cast::<Self>();
        // SAFETY: the handler is the transfer's first field.
        unsafe { ((*this).finish)(this, &status::of_completion(completion)) }
    }
}
