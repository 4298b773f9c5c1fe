//! One send or receive on the endpoint.

use tagwire::{
    Buffer, Completion, Filter, Flags, Options, Peer, Posted, Received, RecvId, Result, Tag,
};
use tagwire_ompi_host::{self as host, Handler, Walk};

use crate::status::{self, Status};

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
    pub receive: RecvId,
    pub walk: Option<Walk>,
}

/// The endpoint's arguments for one operation.
#[derive(Clone, Copy)]
pub enum Post {
    Send { peer: Peer, group: u32, tag: Tag, buffer: Buffer, options: Options },
    Recv { filter: Filter, buffer: Buffer, flags: Flags },
}

#[derive(Clone, Copy)]
pub enum Direction {
    Send,
    Recv,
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

    #[inline(never)]
    pub unsafe fn completed(handler: *mut Handler, completion: &Completion) {
        let this = handler.cast::<Self>();
        // SAFETY: the handler is the transfer's first field.
        unsafe { ((*this).finish)(this, &status::of_completion(completion)) }
    }
}
