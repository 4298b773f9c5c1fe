//! The commonest cases of sending, receiving and arriving, on their own.
//!
//! Each does what the full path would, or nothing at all. Having no other cases to hand over to
//! lets the compiler keep their values in registers: a struct that passes through the stack after a
//! store to a shared ring waits for that cache line, which is most of a small message's cost.

use std::mem::MaybeUninit;

use super::{
    arrival::describe,
    credit::charge,
    records::{Label, Payload, Recv},
    recv::label,
    sizes::SizeOption,
    state::{Engine, State},
    wire,
};
use crate::{
    buffer::{Buffer, copy},
    completion::Completion,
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
        let session = &mut state.contacts[state.table.slot(peer)?].session;
        let plain = len <= session.costs.frame
            && len <= state.sizes.get(SizeOption::for_message(tag.format))
            && !state.reports.counts_messages
            && session.held.is_empty()
            && session.credit.covers(charge(len));
        let header = wire::message(wire::EAGER, group, tag, data);
        (plain && session.outlet.express_locally(&mut self.providers, header, bytes))
            .then(|| session.account(len, charge(len)))
    }

    /// A receive that joins others in the queue, while no message is held.
    #[inline(always)]
    pub fn post_quickly(
        &mut self,
        filter: &Filter,
        buffer: &Buffer,
        options: &Options,
    ) -> Option<RecvId> {
        let (state, format) = (&mut self.state, filter.tag.format);
        let queues = state.queues(format);
        (queues.unexpected.is_empty() && !queues.posted.is_empty()).then_some(())?;
        let (pattern, recv) = state.plain_receive(filter, buffer, options)?;
        let posted = &mut state.queues(format).posted;
        (posted.len() < MAX_PENDING && posted.has_spare()).then_some(())?;
        Some(RecvId { format, index: posted.push(pattern, recv), serial: recv.serial })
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
            if first_in_line
                // SAFETY: the caller's promise.
                && let Some(entry) = unsafe { self.take_from_ring(format, &pattern, &recv) }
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
        // SAFETY: the caller's promise, and the message fits.
        unsafe { copy(bytes.as_ptr(), start, label.len) };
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
    unsafe fn take_from_ring(
        &mut self,
        format: Format,
        pattern: &Pattern,
        recv: &Recv,
    ) -> Option<Completion> {
        let (state, start) = (&mut self.state, recv.buffer.start()?);
        (recv.flags.contains(Flags::IMMEDIATE) && !state.reports.counts_messages).then_some(())?;
        // Lingering holds up all else, so there must be nothing else.
        let linger = recv.flags.contains(Flags::AWAITED)
            && state.outbound.is_empty()
            && state.inbound.is_empty()
            && state.agenda.is_empty();
        let session = &mut state.contacts[pattern.source].session;
        let link = session.inlet.plain_link();
        let label = self.providers.offer_locally(
            link,
            linger,
            #[inline(always)]
            |header, body| {
                let (envelope, label) = describe(pattern.source, header, body.len());
                let wanted = header.kind == wire::EAGER
                    && label.tag.format == format
                    && pattern.matches(&envelope)
                    && body.len() <= recv.buffer.len()
                    && session.credit.refund_silently(charge(body.len()));
                wanted.then_some(())?;
                session.inlet.accept_plainly(link);
                // SAFETY: the caller's promise, and the message fits.
                unsafe { copy(body.as_ptr(), start, body.len()) };
                Some(label)
            },
        )?;
        state.count_received(link);
        Some(state.entry(recv, &label))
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
                let slot = self.table.slot(peer)?;
                self.contacts[slot].session.outlet.link().is_some().then_some(slot)?
            }
            None => (!self.closing).then_some(ANY_SOURCE)?,
        };
        filter.problem().is_none().then_some(())?;
        let pattern =
            Pattern { source, group: filter.group, tag: filter.tag.value, ignore: filter.ignore };
        let buffer = Buffer::new(buffer.start()?, buffer.len());
        let recv = Recv {
            buffer,
            context: options.context,
            serial: self.next_serial(),
            multi: None,
            flags: options.flags,
        };
        Some((pattern, recv))
    }

    /// A whole message that fits the contiguous receive at `index`, which it has matched.
    #[inline(always)]
    pub fn deliver_quickly(&mut self, index: u32, label: &Label, body: &[u8]) -> Option<()> {
        let posted = &mut self.queues[label.tag.format as usize].posted;
        let &mut Recv { ref buffer, context, multi, flags, .. } = posted.get_mut(index)?;
        let start = buffer.start()?;
        let plain = body.len() <= buffer.len()
            && multi.is_none()
            && !flags.contains(Flags::QUIET)
            && !self.reports.counts_messages;
        plain.then_some(())?;
        // SAFETY: a posted receive's buffer is valid, and the message fits.
        unsafe { copy(body.as_ptr(), start, body.len()) };
        posted.remove(index);
        self.sated = posted.is_empty();
        let recv =
            Recv { buffer: Buffer::new(start, body.len()), context, serial: 0, multi, flags };
        let entry = self.entry(&recv, label);
        self.reports.queue.push(entry);
        Some(())
    }
}
