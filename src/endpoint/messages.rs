//! Sending and receiving.

use std::{
    mem::MaybeUninit,
    sync::{Arc, Weak, atomic::Ordering},
};

use super::{Endpoint, Inner};
use crate::{
    buffer::Buffer,
    completion::Completion,
    error::{Error, Result},
    operation::{Filter, Flags, Level, Options, Peer, Posted, Probed, Received, RecvId},
    tag::Tag,
};

/// A message withdrawn from matching, to be [received](Endpoint::recv_claimed) or
/// [discarded](Endpoint::discard).
#[derive(Debug)]
#[must_use = "a claimed message is held until it is received or discarded"]
pub struct Claim {
    index: usize,
    probed: Probed,
    of: Weak<Inner>,
}

impl Claim {
    /// The message's sender, tag, length and completion data.
    pub fn probed(&self) -> Probed {
        self.probed
    }
}

impl Endpoint {
    /// Sends a message to a peer, in a group.
    ///
    /// Messages to one peer match in the order of these calls. A full link or a lack of credit
    /// only delays the message, which goes out without further calls.
    ///
    /// # Safety
    /// The buffer stays valid for reads, and unchanged, until the send has ended or the endpoint
    /// is closed.
    ///
    /// # Errors
    /// `Invalid` for an unknown peer or too many segments, `TooLarge`, and `Again` past
    /// [`MAX_PENDING`](crate::limits::MAX_PENDING). The call then has no effect.
    #[inline(always)]
    pub unsafe fn send(
        &self,
        peer: Peer,
        group: u32,
        tag: Tag,
        buffer: Buffer,
        options: Options,
    ) -> Result<Posted> {
        let plain = options.level == Level::Inject
            && options.flags - (Flags::QUIET | Flags::ASSURED) == Flags::IMMEDIATE;
        // SAFETY: the caller's promise.
        unsafe {
            if plain && self.try_send(peer, group, tag, buffer, options.data) {
                return Ok(Posted::Done);
            }
            self.send_fully(peer, group, tag, buffer, options)
        }
    }

    /// The quickest way that a send can go, on its own: returns true if the message has gone and
    /// the send is over, with no entry. False means nothing, except to call [`Self::send`].
    ///
    /// # Safety
    /// The buffer is valid for reads during the call.
    #[inline(always)]
    pub unsafe fn try_send(
        &self,
        peer: Peer,
        group: u32,
        tag: Tag,
        buffer: Buffer,
        data: Option<u64>,
    ) -> bool {
        let sent = self.core.shortcut(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |engine| unsafe { engine.send_quickly(peer, group, tag, &buffer, data) },
        );
        sent.is_some()
    }

    #[cold]
    #[inline(never)]
    unsafe fn send_fully(
        &self,
        peer: Peer,
        group: u32,
        tag: Tag,
        buffer: Buffer,
        options: Options,
    ) -> Result<Posted> {
        // SAFETY: promised to `send`.
        self.engine(|engine| unsafe { engine.send(peer, group, tag, buffer, options) })
    }

    /// Sends a copy of up to [`MAX_INJECT`](crate::limits::MAX_INJECT) bytes. Only a failure writes
    /// an entry.
    ///
    /// # Errors
    /// As for [`Self::send`], and `Again` while out of credit or behind a fence.
    pub fn inject(
        &self,
        peer: Peer,
        group: u32,
        tag: Tag,
        bytes: &[u8],
        options: Options,
    ) -> Result<()> {
        self.engine(|engine| engine.inject(peer, group, tag, bytes, options))
    }

    /// Receives the earliest message that passes the filter. If the filter names a source and that
    /// peer is lost, the receive fails.
    ///
    /// # Safety
    /// The buffer stays valid for writes, and is not otherwise used, until the receive has ended or
    /// the endpoint is closed.
    ///
    /// # Errors
    /// `Invalid` for an unknown peer, too many segments or a filter that the format does not
    /// allow, and `Again` past [`MAX_PENDING`](crate::limits::MAX_PENDING).
    #[inline(always)]
    pub unsafe fn recv(
        &self,
        filter: Filter,
        buffer: Buffer,
        options: Options,
    ) -> Result<Received> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(received) = self.try_recv(filter, buffer, options) {
                return Ok(received);
            }
            // Spelt out, so that the two outcomes are not merged in memory.
            match self.recv_fully(filter, buffer, options)? {
                Received::Done(entry) => Ok(Received::Done(entry)),
                Received::Pending(id) => Ok(Received::Pending(id)),
            }
        }
    }

    /// The quickest ways that a receive can go, on their own. One that is done has succeeded.
    /// `None` means nothing, except to call [`Self::recv`].
    ///
    /// # Safety
    /// As for [`Self::recv`].
    #[inline(always)]
    pub unsafe fn try_recv(
        &self,
        filter: Filter,
        buffer: Buffer,
        options: Options,
    ) -> Option<Received> {
        let options = self.adapt_to_crowding(options);
        // The two outcomes travel apart, as their union would be assembled in memory byte by byte.
        let (mut entry, mut id) = (MaybeUninit::uninit(), RecvId::default());
        let posted = self.core.shortcut(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |engine| unsafe {
                engine.recv_quickly(&filter, &buffer, &options, &mut entry, &mut id)
            },
        )?;
        Some(match posted {
            // SAFETY: it is written when the receive is done.
            Posted::Done => Received::Done(unsafe { entry.assume_init() }),
            Posted::Pending => Received::Pending(id),
        })
    }

    /// The quickest of those ways, which never leaves a receive posted.
    ///
    /// # Safety
    /// The buffer is valid for writes during the call.
    #[inline(always)]
    pub(crate) unsafe fn try_take(
        &self,
        filter: Filter,
        buffer: Buffer,
        options: Options,
    ) -> Option<Completion> {
        self.core.shortcut(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |engine| unsafe {
                engine.take_quickly(&filter, &buffer, &self.adapt_to_crowding(options))
            },
        )
    }

    /// A waiting receive must not keep a core that its sender needs.
    #[inline(always)]
    fn adapt_to_crowding(&self, mut options: Options) -> Options {
        if options.flags.contains(Flags::AWAITED) && self.core.crowded.load(Ordering::Relaxed) {
            options.flags -= Flags::AWAITED;
        }
        options
    }

    #[cold]
    #[inline(never)]
    unsafe fn recv_fully(
        &self,
        filter: Filter,
        buffer: Buffer,
        options: Options,
    ) -> Result<Received> {
        // SAFETY: promised to `recv`.
        self.engine(|engine| unsafe { engine.recv(filter, buffer, options) })
    }

    /// Collects successive untagged messages in one contiguous buffer, each with an entry that
    /// gives its offset. When less than `min_free` is left, or the next message does not fit, a
    /// [`Kind::Release`](crate::Kind::Release) entry follows the last of them.
    ///
    /// # Safety
    /// Until that entry or the endpoint's closing, the buffer stays valid for writes, and only the
    /// parts that entries have reported are used.
    ///
    /// # Errors
    /// As for [`Self::recv`].
    pub unsafe fn recv_many(
        &self,
        source: Option<Peer>,
        group: u32,
        buffer: Buffer,
        min_free: usize,
        options: Options,
    ) -> Result<RecvId> {
        let filter = Filter { source, ..Filter::new(Tag::UNTAGGED).group(group) };
        // SAFETY: the caller's promise.
        self.engine(|engine| unsafe { engine.recv_many(filter, buffer, min_free, options) })
    }

    /// Ends a receive as `Cancelled`, unless it has matched. Either way it gets one entry.
    pub fn cancel(&self, id: RecvId) {
        self.withdraw(id);
    }

    /// Cancels a receive, and returns whether that came in time.
    pub(crate) fn withdraw(&self, id: RecvId) -> bool {
        self.engine(|engine| engine.cancel(id))
    }

    /// Describes the message that a receive with this filter would take now. Drives no progress.
    ///
    /// # Errors
    /// As for [`Self::recv`], and `PeerLost` if there is no such message and the named source has
    /// been lost since the last look.
    pub fn peek(&self, filter: Filter) -> Result<Option<Probed>> {
        self.engine(|engine| engine.peek(filter))
    }

    /// Peeks, and withdraws the message from matching.
    ///
    /// # Errors
    /// As for [`Self::peek`].
    pub fn claim(&self, filter: Filter) -> Result<Option<Claim>> {
        let claimed = self.engine(|engine| engine.claim(filter))?;
        Ok(claimed.map(|(index, probed)| Claim { index, probed, of: Arc::downgrade(&self.inner) }))
    }

    fn redeem(&self, claim: Claim) -> Result<usize> {
        if claim.of.as_ptr() != Arc::as_ptr(&self.inner) {
            return Err(Error::invalid("the message was claimed on another endpoint"));
        }
        Ok(claim.index)
    }

    /// Receives a claimed message.
    ///
    /// # Safety
    /// As for [`Self::recv`].
    ///
    /// # Errors
    /// `Invalid` for another endpoint's claim, and for too many segments, which discards the message.
    pub unsafe fn recv_claimed(
        &self,
        claim: Claim,
        buffer: Buffer,
        options: Options,
    ) -> Result<Received> {
        let index = self.redeem(claim)?;
        // SAFETY: the caller's promise.
        self.engine(|engine| unsafe { engine.recv_claimed(index, buffer, options) })
    }

    /// Drops a claimed message without copying it. Its sender succeeds.
    ///
    /// # Errors
    /// `Invalid` for another endpoint's claim.
    pub fn discard(&self, claim: Claim) -> Result<()> {
        let index = self.redeem(claim)?;
        self.engine(|engine| engine.discard(index))
    }
}
