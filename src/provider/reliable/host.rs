//! What the reliability layer needs besides a carrier: the time, a way to sleep, and the word of a
//! peer's kernel.

use std::os::fd::BorrowedFd;

use super::Carrier;
use crate::{address::Address, provider::contract::LinkIndex};

/// A time, or a span of it.
pub(crate) type Micros = u64;

/// What can be learnt, without its help, of a peer that does not answer.
pub(crate) enum Testimony {
    /// Nothing yet, or that it exists but is stopped.
    Patience,
    /// It is running, so datagrams are not getting through.
    Running,
    /// It is dead or unreachable, for this reason.
    Gone(String),
}

pub(crate) trait Host {
    fn now(&self) -> Micros;

    /// Called again and again while the peer of `link` is silent.
    fn inquire(&mut self, link: LinkIndex, peer: &Address) -> Testimony;

    /// The peer has answered, or the link has ended.
    fn dismiss(&mut self, link: LinkIndex);

    /// Whether the carrier's descriptors show in [`Self::descriptor`].
    fn watch(&mut self, carrier: &impl Carrier, watched: bool);

    /// Whether a watched carrier may have something.
    fn is_stirred(&mut self) -> bool;

    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}
