//! The commonest cases of sending, receiving and arriving, on their own.
//!
//! Each does what the full path would, or nothing at all. Having no other cases to hand over to
//! lets the compiler keep their values in registers: a struct that passes through the stack after a
//! store to a shared ring waits for that cache line, which is most of a small message's cost.

use super::{
    credit::charge,
    records::{Label, Payload, Recv},
    recv::label,
    sizes::SizeOption,
    state::{Engine, State},
    wire,
};
use crate::{
    buffer::{Buffer, copy},
    limits::MAX_PENDING,
    matching::{ANY_SOURCE, Pattern},
    operation::{Filter, Flags, Level, Options, Peer, Posted, Received, RecvId},
    tag::Tag,
};

impl Engine {
    /// A contiguous eager send that a ring takes at once, and that needs no entry.
    ///
    /// # Safety
    /// As for [`crate::Endpoint::send`].
    #[inline(always)]
    pub unsafe fn send_quickly(
        &mut self,
        peer: Peer,
        group: u32,
        tag: Tag,
        buffer: &Buffer,
        options: &Options,
    ) -> Option<Posted> {
        let (state, len) = (&mut self.state, buffer.len());
        // SAFETY: the caller's promise.
        let bytes = unsafe { buffer.bytes(0, len) }?;
        let session = &mut state.contacts[state.table.slot(peer)?].session;
        let plain = options.level == Level::Inject
            && options.flags - Flags::QUIET == Flags::IMMEDIATE
            && len <= session.costs.frame
            && len <= state.sizes.get(SizeOption::for_message(tag.format))
            && state.reports.counters.is_empty()
            && session.held.is_empty()
            && session.credit.covers(charge(len));
        let header = wire::message(wire::EAGER, group, tag, options.data);
        (plain && session.outlet.express_locally(&mut self.providers, header, bytes)).then(|| {
            session.account(len, charge(len));
            Posted::Done
        })
    }

    /// A contiguous receive that is posted for a linked peer, or takes a short message that is held.
    ///
    /// # Safety
    /// As for [`crate::Endpoint::recv`].
    #[inline(always)]
    pub unsafe fn recv_quickly(
        &mut self,
        filter: &Filter,
        buffer: &Buffer,
        options: &Options,
    ) -> Option<Received> {
        let (state, format, start) = (&mut self.state, filter.tag.format, buffer.start()?);
        let source = match filter.source {
            Some(peer) => state
                .table
                .slot(peer)
                .filter(|&slot| state.contacts[slot].session.outlet.link().is_some())?,
            None => (!state.closing).then_some(ANY_SOURCE)?,
        };
        filter.problem().is_none().then_some(())?;
        let pattern =
            Pattern { source, group: filter.group, tag: filter.tag.value, ignore: filter.ignore };
        let buffer = Buffer::new(start, buffer.len());
        let recv = Recv {
            buffer,
            context: options.context,
            serial: state.next_serial(),
            multi: None,
            flags: options.flags,
        };
        let queues = state.queues(format);
        let Some(index) = queues.unexpected.find(&pattern) else {
            (queues.posted.len() < MAX_PENDING).then_some(())?;
            let index = queues.posted.push(pattern, recv);
            return Some(Received::Pending(RecvId { format, index, serial: recv.serial }));
        };

        let (envelope, message) = state.queues[format as usize].unexpected.get(index)?;
        let (label, charge) = (label(format, envelope, message), message.charge as usize);
        let Payload::Inline(bytes) = &message.payload else { return None };
        let contact = &mut state.contacts[label.slot];
        let plain = recv.flags.contains(Flags::IMMEDIATE)
            && label.len <= buffer.len()
            && !message.pooled
            && state.reports.counters.is_empty()
            && contact.session.credit.refund_silently(charge);
        plain.then_some(())?;
        contact.session.credit.unhold(charge);
        contact.messages -= 1;
        // SAFETY: the caller's promise, and the message fits.
        unsafe { copy(bytes.as_ptr(), start, label.len) };
        state.queues(format).unexpected.remove(index);
        Some(Received::Done(state.entry(&recv, &label)))
    }
}

impl State {
    /// A whole message that fits the contiguous receive at `index`, which it has matched.
    #[inline(always)]
    pub fn deliver_quickly(&mut self, index: u32, label: &Label, body: &[u8]) -> Option<()> {
        let posted = &mut self.queues[label.tag.format as usize].posted;
        let &mut Recv { ref buffer, context, multi, flags, .. } = posted.get_mut(index)?;
        let start = buffer.start()?;
        let plain = body.len() <= buffer.len()
            && multi.is_none()
            && !flags.contains(Flags::QUIET)
            && self.reports.counters.is_empty();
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
