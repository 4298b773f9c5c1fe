//! The commonest cases of sending, receiving and arriving, on their own.
//!
//! Each does what the full path would, or nothing at all. Having no other cases to hand over to
//! lets the compiler keep their values in registers: a struct that passes through the stack after a
//! store to a shared ring waits for that cache line, which is most of a small message's cost.

use std::mem::MaybeUninit;

use super::{
    arrival::describe,
    contact::Contact,
    credit::charge,
    records::{Label, Payload, Recv},
    recv::{label, pattern},
    sizes::SizeOption,
    state::{Engine, Queues, State},
    wire,
};
use crate::{
    buffer::Buffer,
    completion::Completion,
    copy::{SHORT, copy, copy_short},
    limits::MAX_PENDING,
    matching::{ANY_SOURCE, Pattern},
    operation::{Filter, Flags, Options, Peer, Posted, RecvId},
    tag::{Format, Tag},
};

impl Engine {
    /// A contiguous eager send that a ring takes at once, and that needs no entry.
    ///
    /// # Safety
    /// As for [`crate::Endpoint::try_send`].
    #[inline(always)]
    pub unsafe fn send_quickly(
        &mut self,
        peer: Peer,
        group: u32,
        tag: Tag,
        buffer: &Buffer,
        data: Option<u64>,
    ) -> Option<()> {
        let (state, len) = (&mut self.state, buffer.len());
        // SAFETY: the caller's promise.
        let bytes = unsafe { buffer.bytes(0, len) }?;
        let session = &mut state.contacts.get_mut(state.table.slot_or_none(peer))?.session;
        let plain = (len <= SHORT || len <= session.costs.frame)
            && len <= state.sizes.get(SizeOption::for_message(tag.format))
            && !state.reports.counts_messages
            && session.held.is_empty()
            && session.credit.covers(charge(len));
        let header = wire::message(wire::EAGER, group, tag, data);
        (plain && session.outlet.express_locally(&mut self.providers, header, bytes))
            .then(|| session.account(len, charge(len)))
    }

    /// A receive from a peer, while no other is posted and no message is held, whose short message
    /// is next in the peer's ring.
    ///
    /// # Safety
    /// As for [`crate::Endpoint::recv`].
    #[inline(always)]
    pub unsafe fn take_quickly(
        &mut self,
        filter: &Filter,
        buffer: &Buffer,
        options: &Options,
    ) -> Option<Completion> {
        let (format, source) = (filter.tag.format, self.state.table.slot_or_none(filter.source?));
        let Queues { posted, unexpected } = self.state.queues(format);
        (posted.len() + unexpected.len() == 0 && filter.problem().is_none()).then_some(())?;
        // SAFETY: the caller's promise.
        unsafe { self.take_from_ring::<SHORT>(format, &pattern(filter, source), buffer, options) }
    }

    /// A contiguous receive that is posted for a linked peer, or takes a message that is at hand.
    /// Writes `done` or `pending`, and says which.
    ///
    /// # Safety
    /// As for [`crate::Endpoint::recv`].
    #[inline(always)]
    pub unsafe fn recv_quickly(
        &mut self,
        filter: &Filter,
        buffer: &Buffer,
        options: &Options,
        done: &mut MaybeUninit<Completion>,
        pending: &mut RecvId,
    ) -> Option<Posted> {
        let (state, format, start) = (&mut self.state, filter.tag.format, buffer.start()?);
        let (pattern, recv) = state.plain_receive(filter, buffer, options)?;
        let Some(index) = state.queues(format).unexpected.find(&pattern) else {
            let first_in_line =
                pattern.source != ANY_SOURCE && state.queues(format).posted.is_empty();
            const ANY: usize = usize::MAX;
            if first_in_line
                && let Some(entry) =
                    // SAFETY: the caller's promise.
                    unsafe { self.take_from_ring::<ANY>(format, &pattern, buffer, options) }
            {
                done.write(entry);
                return Some(Posted::Done);
            }
            let posted = &mut self.state.queues(format).posted;
            (posted.len() < MAX_PENDING).then_some(())?;
            let index = posted.push(pattern, recv);
            *pending = RecvId { format, index, serial: recv.serial };
            return Some(Posted::Pending);
        };

        let (envelope, message) = state.queues[format as usize].unexpected.get(index)?;
        let (label, charge) = (label(format, envelope, message), message.charge as usize);
        let Payload::Inline(bytes) = &message.payload else { return None };
        let contact = &mut state.contacts[label.slot];
        let plain = recv.flags.contains(Flags::IMMEDIATE)
            && label.len <= buffer.len()
            && !message.pooled
            && !state.reports.counts_messages
            && contact.session.credit.refund_silently(charge);
        plain.then_some(())?;
        contact.session.credit.unhold(charge);
        contact.messages -= 1;
        // SAFETY: the caller's promise, and the message is inline and fits.
        unsafe { copy_short(bytes.as_ptr(), start, label.len) };
        state.queues(format).unexpected.remove(index);
        done.write(state.entry(&recv, &label));
        Some(Posted::Done)
    }

    /// Ends a receive with the next frame in its sender's ring, if that is its message. No earlier
    /// receive is posted, and no held message matches.
    ///
    /// # Safety
    /// The receive's buffer is valid.
    #[inline(always)]
    unsafe fn take_from_ring<const LONGEST: usize>(
        &mut self,
        format: Format,
        pattern: &Pattern,
        buffer: &Buffer,
        options: &Options,
    ) -> Option<Completion> {
        let (state, start) = (&mut self.state, buffer.start()?);
        (options.flags.contains(Flags::IMMEDIATE) && !state.reports.counts_messages)
            .then_some(())?;
        let (outbound, inbound, agenda) = (&state.outbound, &state.inbound, &state.agenda);
        // Lingering holds up all else, so there must be nothing else.
        let lingers = || {
            options.flags.contains(Flags::AWAITED)
                && outbound.is_empty()
                && inbound.is_empty()
                && agenda.is_empty()
        };
        let Contact { session, source, .. } = state.contacts.get_mut(pattern.source)?;
        let link = session.inlet.plain_link();
        let entry = self.providers.offer_locally::<LONGEST, _>(
            link,
            lingers,
            #[inline(always)]
            |header, body| {
                let (envelope, label) = describe(pattern.source, header, body.len());
                (header.kind == wire::EAGER && header.detail[0] == format as u8).then_some(())?;
                pattern.matches(&envelope).then_some(())?;
                (body.len() <= buffer.len()).then_some(())?;
                session.credit.refund_silently(charge(body.len())).then_some(())?;
                session.inlet.count_plainly(1);
                // SAFETY: the caller's promise, and the message fits.
                unsafe { copy(body.as_ptr(), start, body.len()) };
                Some(label.entry(options.context, *source, body.len()))
            },
        )?;
        state.count_received(link, 1);
        Some(entry)
    }
}

impl State {
    /// A contiguous receive from any source, or from a peer that is linked.
    #[inline(always)]
    fn plain_receive(
        &mut self,
        filter: &Filter,
        buffer: &Buffer,
        options: &Options,
    ) -> Option<(Pattern, Recv)> {
        let source = match filter.source {
            Some(peer) => {
                let slot = self.table.slot_or_none(peer);
                self.contacts.get_mut(slot)?.session.outlet.link().is_some().then_some(slot)?
            }
            None => (!self.closing).then_some(ANY_SOURCE)?,
        };
        filter.problem().is_none().then_some(())?;
        let buffer = Buffer::new(buffer.start()?, buffer.len());
        let recv = Recv {
            buffer,
            context: options.context,
            serial: self.next_serial(),
            multi: None,
            flags: options.flags,
        };
        Some((pattern(filter, source), recv))
    }

    /// A whole message that fits the contiguous receive at `index`, which it has matched.
    #[inline(always)]
    pub fn deliver_quickly(&mut self, index: u32, label: &Label, body: &[u8]) -> Option<()> {
        let posted = &mut self.queues[label.tag.format as usize].posted;
        let recv = *posted.get_mut(index)?;
        let start = recv.plain_start(body.len()).filter(|_| !self.reports.counts_messages)?;
        posted.remove(index);
        self.sated = posted.is_empty();
        // SAFETY: a posted receive's buffer is valid, and the message fits.
        unsafe { copy(body.as_ptr(), start, body.len()) };
        let source = self.contacts[label.slot].source;
        self.reports.queue.push(label.entry(recv.context, source, body.len()));
        Some(())
    }
}
