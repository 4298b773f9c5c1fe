//! What the reliability layer needs of a datagram service.

use std::{fmt, os::fd::BorrowedFd};

use crate::address::Address;

/// Every carrier takes a datagram of this many bytes to any place.
pub(crate) const MIN_DATAGRAM: usize = 960;

/// Moves datagrams. It may lose, repeat or reorder them, but never cuts or alters one. No method
/// blocks.
pub(crate) trait Carrier {
    /// Where a peer receives. One is kept for each contacted peer, so it should be small.
    type Place: Copy + fmt::Display;

    /// The provider's name, for errors.
    const NAME: &'static str;

    /// Whether the endpoint at `to` offers this carrier.
    fn reaches(&self, to: &Address) -> bool;

    /// Where it may be, the likeliest place first.
    fn places(&mut self, to: &Address) -> Vec<Self::Place>;

    /// The longest datagram for `place`; at least [`MIN_DATAGRAM`]. Asked once for each link, which
    /// uses the lesser of its two sides' answers.
    fn longest(&mut self, place: Self::Place) -> usize;

    /// How many bytes, in datagrams of full length, can wait to be received before some are lost.
    fn capacity(&self) -> usize;

    /// Copies in one datagram, `head` and then `rest`, to leave by the next flush. False if there
    /// is no room now. One that cannot be sent for any other reason is taken, and lost.
    fn send(&mut self, to: Self::Place, head: &[u8], rest: &[u8]) -> bool;

    /// Sends what was taken. False if some of it has to wait for a later flush.
    fn flush(&mut self) -> bool;

    /// Hands over a bounded number of datagrams, each with the place to answer it at. Returns
    /// whether there were any. Unless `thorough`, it may pass over quiet sources.
    fn receive(&mut self, thorough: bool, each: impl FnMut(Self::Place, &[u8])) -> bool;

    /// Has the next arrival make one of the descriptors readable, until a thorough receive. False
    /// if something may have arrived already.
    fn arm(&mut self) -> bool {
        true
    }

    /// The same for the carrier's whole life.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;
}
