//! Posting receives: matching them to held messages, peek, claim and cancel.

use super::{
    contact::Sought,
    records::{Label, Message, MultiRecv, Recv},
    sizes::{check_segments, too_many},
    state::{Engine, State},
    wire,
};
use crate::{
    buffer::Buffer,
    completion::{Completion, Kind, Source},
    error::{Error, ErrorKind, Result},
    limits::MAX_PENDING,
    matching::{ANY_SOURCE, Envelope, Pattern},
    operation::{Filter, Flags, Options, Probed, Received, RecvId},
    tag::{Format, Tag},
};

#[inline(always)]
pub fn label(format: Format, envelope: &Envelope, message: &Message) -> Label {
    Label {
        slot: envelope.source,
        tag: Tag { format, value: envelope.tag },
        len: message.len,
        data: (message.flags & wire::HAS_DATA != 0).then_some(message.data),
    }
}

#[inline(always)]
pub fn pattern(filter: &Filter, source: u32) -> Pattern {
    Pattern { source, group: filter.group, tag: filter.tag.value, ignore: filter.ignore }
}

impl State {
    #[inline(always)]
    fn pattern(&mut self, filter: &Filter) -> Result<Pattern> {
        filter.problem().map_or(Ok(()), |problem| Err(Error::invalid(problem)))?;
        let source = match filter.source {
            Some(peer) => self.slot_of(peer)?,
            None if self.closing => return Err(super::peers::closed()),
            None => ANY_SOURCE,
        };
        Ok(pattern(filter, source))
    }

    #[inline(always)]
    fn recv(&mut self, buffer: Buffer, options: &Options) -> Recv {
        let serial = self.next_serial();
        Recv { buffer, context: options.context, serial, multi: None, flags: options.flags }
    }

    #[inline(always)]
    fn check_room_to_post(&mut self, format: Format) -> Result<()> {
        if self.queues(format).posted.len() < MAX_PENDING {
            return Ok(());
        }
        Err(too_many("receives are posted"))
    }

    #[inline(always)]
    fn post(&mut self, format: Format, pattern: Pattern, recv: Recv) -> RecvId {
        let index = self.queues(format).posted.push(pattern, recv);
        if pattern.source != ANY_SOURCE {
            // Only a link can tell that the sender has died.
            self.reach(pattern.source);
        }
        RecvId { format, index, serial: recv.serial }
    }

    /// Takes the receive that an arriving message matches.
    #[inline(always)]
    pub fn take_recv(&mut self, format: Format, envelope: &Envelope, len: usize) -> Option<Recv> {
        let posted = &mut self.queues[format as usize].posted;
        let index = posted.find(envelope)?;
        if format == Format::Untagged {
            return self.take_untagged(index, envelope, len);
        }
        let (_, recv) = posted.remove(index);
        self.sated = posted.is_empty();
        Some(recv)
    }

    #[inline(never)]
    fn take_untagged(&mut self, mut index: u32, envelope: &Envelope, len: usize) -> Option<Recv> {
        loop {
            let posted = &mut self.queues(Format::Untagged).posted;
            let recv = *posted.get_mut(index).expect("just found");
            let Some(multi) = recv.multi else { return Some(posted.remove(index).1) };
            let (part, spent) = self.carve(multi, recv, len);
            if spent {
                self.queues(Format::Untagged).posted.remove(index);
                self.unhold_multi(multi);
            }
            if part.is_some() {
                return part;
            }
            index = self.queues(Format::Untagged).posted.find(envelope)?;
        }
    }

    /// The part of a multi-receive buffer that a message gets, and whether the buffer is spent.
    fn carve(&mut self, multi: u32, recv: Recv, len: usize) -> (Option<Recv>, bool) {
        let multi = &mut self.multi[multi as usize];
        let free = multi.whole.len() - multi.used;
        if len > free && multi.used > 0 {
            return (None, true);
        }
        let start = multi.whole.start().expect("checked when posted").wrapping_add(multi.used);
        let buffer = Buffer::new(start, len.min(free));
        multi.used += buffer.len();
        multi.holds += 1;
        (Some(Recv { buffer, ..recv }), free - buffer.len() < multi.min_free.max(1))
    }

    fn unhold_multi(&mut self, index: u32) {
        let multi = &mut self.multi[index as usize];
        multi.holds -= 1;
        if multi.holds == 0 {
            let MultiRecv { context, used, error, .. } = self.multi.remove(index as usize);
            let entry = Completion::new(Kind::Release, context, Source::None, used);
            self.reports.report(Completion { error, ..entry }, Flags::empty());
        }
    }

    /// The entry of a receive that has stored all that fits of its message.
    #[inline(always)]
    pub fn entry(&self, recv: &Recv, label: &Label) -> Completion {
        label.entry(recv.context, self.contacts[label.slot].source, recv.buffer.len())
    }

    #[inline(always)]
    pub fn report_recv(&mut self, recv: &Recv, entry: Completion) {
        match recv.multi {
            None => self.reports.report(entry, recv.flags),
            Some(multi) => self.report_part(multi, recv, entry),
        }
    }

    #[inline(never)]
    fn report_part(&mut self, multi: u32, recv: &Recv, entry: Completion) {
        let address = |buffer: Buffer| buffer.start().map_or(0, |start| start.addr());
        let offset = address(recv.buffer) - address(self.multi[multi as usize].whole);
        self.reports.report(Completion { offset, ..entry }, recv.flags);
        self.unhold_multi(multi);
    }

    /// Ends a receive that has not matched.
    pub fn withdraw(&mut self, format: Format, index: u32, error: ErrorKind) {
        let (pattern, recv) = self.queues(format).posted.remove(index);
        if let Some(multi) = recv.multi {
            self.multi[multi as usize].error = Some(error);
            return self.unhold_multi(multi);
        }
        let source = match pattern.source {
            ANY_SOURCE => Source::None,
            slot => self.contacts[slot].source,
        };
        let entry = Completion::new(Kind::Recv, recv.context, source, 0);
        let tag = Tag { format, value: pattern.tag };
        self.reports.report(Completion { error: Some(error), tag, ..entry }, recv.flags);
    }

    fn probed(&self, label: Label) -> Probed {
        let source = self.contacts[label.slot].source;
        Probed { source, tag: label.tag, len: label.len, data: label.data }
    }
}

impl Engine {
    /// # Safety
    /// As for [`crate::Endpoint::recv`].
    #[inline(always)]
    pub unsafe fn recv(
        &mut self,
        filter: Filter,
        buffer: Buffer,
        options: Options,
    ) -> Result<Received> {
        check_segments(&buffer)?;
        let format = filter.tag.format;
        let pattern = self.state.pattern(&filter)?;
        let recv = self.state.recv(buffer, &options);
        if let Some(index) = self.state.queues(format).unexpected.find(&pattern) {
            return Ok(self.recv_unexpected(format, index, recv));
        }
        self.state.check_room_to_post(format)?;
        Ok(Received::Pending(self.state.post(format, pattern, recv)))
    }

    #[inline(never)]
    fn recv_unexpected(&mut self, format: Format, index: u32, recv: Recv) -> Received {
        let (envelope, message) = self.state.queues(format).unexpected.remove(index);
        self.recv_held(label(format, &envelope, &message), message, recv)
    }

    #[inline(always)]
    fn recv_held(&mut self, label: Label, message: Message, recv: Recv) -> Received {
        let outcome = self.state.hand_over(label, message, Some(recv));
        if self.state.contacts[label.slot].listed {
            self.serve_now(label.slot);
        }
        match outcome {
            Some(entry) if recv.flags.contains(Flags::IMMEDIATE) && recv.multi.is_none() => {
                self.state.reports.count_entry(&entry);
                return Received::Done(entry);
            }
            Some(entry) => self.state.report_recv(&recv, entry),
            None => {}
        }
        Received::Pending(RecvId::default())
    }

    /// # Safety
    /// As for [`crate::Endpoint::recv_many`].
    pub unsafe fn recv_many(
        &mut self,
        filter: Filter,
        buffer: Buffer,
        min_free: usize,
        options: Options,
    ) -> Result<RecvId> {
        const FORMAT: Format = Format::Untagged;
        if buffer.start().is_none() {
            return Err(Error::invalid("a multi-receive buffer must be contiguous"));
        }
        let pattern = self.state.pattern(&filter)?;
        self.state.check_room_to_post(FORMAT)?;
        let context = options.context;
        let record = MultiRecv { whole: buffer, context, used: 0, min_free, holds: 1, error: None };
        let multi = self.state.multi.insert(record) as u32;
        let recv = Recv { multi: Some(multi), ..self.state.recv(buffer, &options) };
        while let Some(index) = self.state.queues(FORMAT).unexpected.find(&pattern) {
            let len = self.state.queues(FORMAT).unexpected.get_mut(index).expect("just found").len;
            let (part, spent) = self.state.carve(multi, recv, len);
            if let Some(part) = part {
                self.recv_unexpected(FORMAT, index, part);
            }
            if spent {
                self.state.unhold_multi(multi);
                return Ok(RecvId::default());
            }
        }
        Ok(self.state.post(FORMAT, pattern, recv))
    }

    pub fn cancel(&mut self, id: RecvId) -> bool {
        let recv = self.state.queues(id.format).posted.get_mut(id.index);
        let unmatched = recv.is_some_and(|recv| recv.serial == id.serial);
        if unmatched {
            self.state.withdraw(id.format, id.index, ErrorKind::Cancelled);
        }
        unmatched
    }

    fn find_unexpected(&mut self, filter: &Filter) -> Result<Option<u32>> {
        let pattern = self.state.pattern(filter)?;
        let found = self.state.queues(filter.tag.format).unexpected.find(&pattern);
        if found.is_none() && pattern.source != ANY_SOURCE {
            // Whoever keeps looking for a dead peer's message has to be told.
            let contact = &mut self.state.contacts[pattern.source];
            if let Sought::InVain(kind) = std::mem::replace(&mut contact.sought, Sought::Yes)
                && contact.session.outlet.link().is_none()
            {
                contact.sought = Sought::No;
                let entry = Completion::new(Kind::Recv, 0, contact.source, 0);
                self.explain(&Completion { error: Some(kind), ..entry })?;
            }
            self.state.note_sought(pattern.source);
            self.state.reach(pattern.source);
        }
        Ok(found)
    }

    pub fn peek(&mut self, filter: Filter) -> Result<Option<Probed>> {
        let format = filter.tag.format;
        Ok(self.find_unexpected(&filter)?.map(|index| {
            let unexpected = &self.state.queues[format as usize].unexpected;
            let (envelope, message) = unexpected.get(index).expect("just found");
            self.state.probed(label(format, envelope, message))
        }))
    }

    /// Returns the claim's index too.
    pub fn claim(&mut self, filter: Filter) -> Result<Option<(usize, Probed)>> {
        let format = filter.tag.format;
        Ok(self.find_unexpected(&filter)?.map(|index| {
            let (envelope, message) = self.state.queues(format).unexpected.remove(index);
            let probed = self.state.probed(label(format, &envelope, &message));
            (self.state.claimed.insert((format, envelope, message)), probed)
        }))
    }

    fn take_claimed(&mut self, claim: usize) -> Result<(Label, Message)> {
        let (format, envelope, message) =
            self.state.claimed.try_remove(claim).ok_or_else(super::peers::closed)?;
        Ok((label(format, &envelope, &message), message))
    }

    /// # Safety
    /// As for [`crate::Endpoint::recv`].
    pub unsafe fn recv_claimed(
        &mut self,
        claim: usize,
        buffer: Buffer,
        options: Options,
    ) -> Result<Received> {
        // The claim is spent either way, and a synchronous sender must not wait for ever.
        check_segments(&buffer).or_else(|error| self.discard(claim).and(Err(error)))?;
        let (label, message) = self.take_claimed(claim)?;
        let recv = self.state.recv(buffer, &options);
        Ok(self.recv_held(label, message, recv))
    }

    pub fn discard(&mut self, claim: usize) -> Result<()> {
        let (label, message) = self.take_claimed(claim)?;
        self.state.hand_over(label, message, None);
        self.serve_now(label.slot);
        Ok(())
    }
}
