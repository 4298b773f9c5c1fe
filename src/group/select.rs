//! Which messages a receive takes: wildcards, and the tags that the safe API reserves.

use std::sync::Arc;

use crate::{
    Buffer, Filter, Peer, Tag, Transfer,
    dispatch::{Open, Recv},
};

/// In place of a receive's source or tag: any will do.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// What a receive takes as its source or tag: a value, [`Any`], or an `Option` with `None` for any.
pub trait Select<T> {
    /// The value, or `None` for any.
    fn wanted(self) -> Option<T>;
}

// Not one blanket impl, which would leave the type of a literal open.
macro_rules! selects {
    ($($ty:ty),*) => {$(
        impl Select<$ty> for $ty {
            #[inline]
            fn wanted(self) -> Option<$ty> {
                Some(self)
            }
        }
    )*};
}

selects!(usize, u64, super::Contact);

impl<T> Select<T> for Option<T> {
    #[inline]
    fn wanted(self) -> Option<T> {
        self
    }
}

impl<T> Select<T> for Any {
    #[inline]
    fn wanted(self) -> Option<T> {
        None
    }
}

/// Takes `tag` from any source in group 0.
#[inline(always)]
pub(super) fn tagged(tag: impl Select<u64>) -> Filter {
    match tag.wanted() {
        Some(tag) => Filter::new(Tag::bits(tag)),
        None => Filter::new(Tag::bits(0)).ignore(u64::MAX),
    }
}

/// Fails when `peer` is lost: it is a receive for a tag that is never sent.
pub(super) fn watch(dispatcher: &Arc<Open>, peer: Peer) -> Transfer<()> {
    let recv = Recv(Filter::new(Tag::ccl(u64::MAX)).from(peer), Buffer::EMPTY);
    // SAFETY: there is no buffer.
    unsafe { Transfer::start(dispatcher, Ok(recv), (), |_, ()| Ok(())) }
}
