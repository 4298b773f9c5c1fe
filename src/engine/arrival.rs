//! Arriving messages: giving them to a receive, or holding them until there is one.

use super::{
    credit::charge,
    records::{Destination, Inbound, Label, Message, Payload, Recv},
    staging,
    state::State,
    wire::{self, Checked, require},
};
use crate::{
    completion::Completion,
    copy::append,
    frame::Header,
    limits::{MAX_MESSAGE, MAX_PENDING},
    matching::{Envelope, Unexpected},
    provider::{
        Link,
        contract::{Slot, WayBack},
    },
};

#[inline(always)]
pub fn describe(slot: Slot, header: &Header, len: usize) -> (Envelope, Label) {
    let label = Label { slot, tag: wire::tag_of(header), len, data: wire::data_of(header) };
    (Envelope { source: slot, group: header.id, tag: header.first }, label)
}

impl State {
    #[inline(always)]
    pub fn on_eager(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Checked {
        let (envelope, label) = describe(slot, header, body.len());
        let Some(index) = self.queues(label.tag.format).posted.find(&envelope) else {
            return self.hold_eager(slot, header, body);
        };
        if self.deliver_quickly(index, &label, body).is_none() {
            return match self.deliver_eager(slot, header, body) {
                true => Ok(()),
                false => self.hold_eager(slot, header, body),
            };
        }
        self.refund(slot, charge(body.len()));
        Ok(())
    }

    /// Returns whether a receive took the message.
    #[inline(never)]
    fn deliver_eager(&mut self, slot: Slot, header: &Header, body: &[u8]) -> bool {
        let (envelope, label) = describe(slot, header, body.len());
        let Some(recv) = self.take_recv(label.tag.format, &envelope, body.len()) else {
            return false;
        };
        // SAFETY: a posted receive's buffer is valid.
        if self.on_thread && unsafe { recv.buffer.needs_caller() } {
            self.defer_whole(recv, label, body);
        } else {
            let entry = self.store(&recv, &label, body);
            self.report_recv(&recv, entry);
        }
        self.refund(slot, charge(body.len()));
        true
    }

    /// Copies what fits of a whole message.
    #[inline(always)]
    fn store(&self, recv: &Recv, label: &Label, bytes: &[u8]) -> Completion {
        let entry = self.entry(recv, label);
        // SAFETY: a pending receive's buffer is valid, and the entry's length fits in it.
        unsafe { recv.buffer.write(0, &bytes[..entry.len]) };
        entry
    }

    #[inline(always)]
    fn refund(&mut self, slot: Slot, charge: usize) {
        if let Some(grant) = self.contacts[slot].session.credit.refund(charge, &mut self.pool) {
            self.grant(slot, grant);
        }
    }

    #[cold]
    pub fn grant(&mut self, slot: Slot, amount: usize) {
        self.tell(slot, &wire::header(wire::CREDIT, 0, amount as u64, 0));
    }

    #[inline]
    fn charge_window(&mut self, slot: Slot, charge: usize) -> Checked {
        require(self.contacts[slot].session.credit.hold(charge), "more payload than its credit")
    }

    /// The queue for a message from `slot` that is about to be held.
    #[inline(always)]
    fn hold(&mut self, slot: Slot, header: &Header) -> &mut Unexpected<Message> {
        self.contacts[slot].messages += 1;
        self.message_held = true;
        &mut self.queues(wire::tag_of(header).format).unexpected
    }

    #[inline(never)]
    fn hold_eager(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Checked {
        let ((envelope, _), len) = (describe(slot, header, body.len()), body.len());
        self.charge_window(slot, charge(len))?;
        if len <= staging::INLINE {
            Message::hold_short(self.hold(slot, header), envelope, header, body);
            return Ok(());
        }
        let mut bytes = self.staging.take(len);
        append(body, &mut bytes);
        self.hold(slot, header).push(envelope, Message::eager(header, len, Payload::Staged(bytes)));
        Ok(())
    }

    /// A message that is whole needs no transfer, unless its sender waits for a later match.
    #[inline(never)]
    pub fn on_start(
        &mut self,
        from: (Slot, Link, &mut impl WayBack),
        header: &Header,
        body: &[u8],
    ) -> Checked {
        let (slot, (start, first)) = (from.0, wire::split::<wire::Start>(body)?);
        self.count_received(from.1, 1);
        if header.flags & wire::WHOLE == 0 {
            return self.begin_transfer(slot, header, start, first);
        }
        let len = first.len();
        let sound = len <= wire::INLINE && [start.len, start.eager.into()] == [len as u64; 2];
        require(sound, "a malformed announcement")?;
        if header.flags & wire::ON_MATCH == 0 {
            self.on_eager(slot, header, first)?;
        } else if !self.deliver_eager(slot, header, first) {
            return self.begin_transfer(slot, header, start, first);
        }
        if header.flags & (wire::ON_DELIVERY | wire::ON_MATCH) != 0 {
            self.answer_soon(from, wire::receipt(start.transfer), &[]);
        }
        Ok(())
    }

    #[inline(never)]
    fn begin_transfer(
        &mut self,
        slot: Slot,
        header: &Header,
        start: wire::Start,
        first: &[u8],
    ) -> Checked {
        let (len, eager, id) = (start.len as usize, start.eager as usize, start.transfer);
        let sound = len <= MAX_MESSAGE && eager <= len.min(staging::MAX) && first.len() <= eager;
        require(sound && !self.arriving.contains_key(&(slot, id)), "a malformed announcement")?;
        require((self.contacts[slot].messages as usize) < 2 * MAX_PENDING, "too many messages")?;
        let (envelope, label) = describe(slot, header, len);
        let paid = eager > 0 || header.flags & wire::WHOLE != 0;
        let spent = if paid { charge(eager) } else { 0 };
        let transfer = |to| Inbound {
            slot,
            id,
            flags: header.flags,
            arrived: 0,
            granted: eager,
            settled: eager == len && paid,
            to,
        };

        if let Some(recv) = self.take_recv(label.tag.format, &envelope, len) {
            self.refund(slot, spent);
            let index =
                self.admit(transfer(Destination::Recv { recv, label, undelivered: Vec::new() }));
            self.absorb(index, first);
            return Ok(());
        }

        self.charge_window(slot, spent)?;
        // Buffering a message that lacked only credit lets a program that sends before it
        // receives go on until the whole pool is used.
        let pooled = header.flags & wire::BUFFER != 0
            && !paid
            && len <= staging::MAX
            && self.pool.try_take(charge(len));
        let payload = if paid || pooled {
            let staged = self.staging.take(if pooled { len } else { eager });
            let index = self.admit(transfer(Destination::Staging(staged)));
            if pooled {
                self.request(index, len, true);
            }
            self.absorb(index, first);
            Payload::Streaming(index)
        } else {
            Payload::Announced(id)
        };
        let charge = if pooled { charge(len) } else { spent } as u32;
        let (data, flags) = (header.second, header.flags);
        self.hold(slot, header)
            .push(envelope, Message { len, data, payload, charge, pooled, flags });
        Ok(())
    }

    /// Gives a held message to a receive, or discards it. Returns the receive's entry if that ends
    /// it at once.
    #[inline(always)]
    pub fn hand_over(
        &mut self,
        label: Label,
        message: Message,
        recv: Option<Recv>,
    ) -> Option<Completion> {
        let slot = label.slot;
        let contact = &mut self.contacts[slot];
        contact.messages -= 1;
        if message.pooled {
            self.pool.give(message.charge as usize);
        } else {
            contact.session.credit.unhold(message.charge as usize);
            self.refund(slot, message.charge as usize);
        }
        let entry = match message.payload {
            Payload::Inline(bytes) => recv.map(|recv| self.store(&recv, &label, &bytes)),
            payload => self.hand_over_long(label, payload, message.flags, recv),
        };
        if message.pooled {
            self.release_if_unused(slot);
        }
        entry
    }

    #[inline(never)]
    fn hand_over_long(
        &mut self,
        label: Label,
        payload: Payload,
        flags: u8,
        recv: Option<Recv>,
    ) -> Option<Completion> {
        let to = match recv {
            Some(recv) => Destination::Recv { recv, label, undelivered: Vec::new() },
            None => Destination::Discard,
        };
        match payload {
            Payload::Inline(_) => unreachable!("the caller stores these"),
            Payload::Staged(bytes) => {
                let entry = recv.map(|recv| self.store(&recv, &label, &bytes));
                self.staging.give(bytes);
                return entry;
            }
            Payload::Lost(error) => {
                return recv.map(|recv| self.failed_entry(&recv, &label, error));
            }
            Payload::Announced(id) => {
                let slot = label.slot;
                let index = self.admit(Inbound {
                    slot,
                    id,
                    flags,
                    arrived: 0,
                    granted: 0,
                    settled: false,
                    to,
                });
                self.advance(index);
            }
            Payload::Streaming(index) => {
                let transfer = &mut self.inbound[index as usize];
                let Destination::Staging(staged) = std::mem::replace(&mut transfer.to, to) else {
                    unreachable!("a held message is staged")
                };
                // Asking first lets the sender work during the copy.
                transfer.arrived = 0;
                self.request_more(index);
                self.absorb(index, &staged);
                self.staging.give(staged);
            }
        }
        None
    }

    pub fn failed_entry(
        &self,
        recv: &Recv,
        label: &Label,
        error: crate::error::ErrorKind,
    ) -> Completion {
        Completion { error: Some(error), len: 0, lost: 0, ..self.entry(recv, label) }
    }
}
