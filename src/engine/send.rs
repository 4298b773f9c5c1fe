//! Posting sends.

use super::{
    credit::charge,
    records::{Outbound, Role},
    sizes::{SizeOption, check_segments},
    staging,
    state::Engine,
    wire,
};
use crate::{
    buffer::Buffer,
    completion::{Completion, Kind},
    error::{ErrorKind, Result},
    frame::{Body, Header, MIN_BODY},
    operation::{Flags, Level, Options, Peer, Posted},
    provider::contract::Slot,
    tag::Tag,
};

/// A longer message that has to be packed goes in pieces, so that it is unpacked meanwhile.
const PACKED_WHOLE: usize = 32 << 10;

impl Engine {
    /// # Safety
    /// As for [`crate::Endpoint::send`].
    #[inline]
    pub unsafe fn send(
        &mut self,
        peer: Peer,
        group: u32,
        tag: Tag,
        buffer: Buffer,
        options: Options,
    ) -> Result<Posted> {
        self.state.sizes.check(SizeOption::for_message(tag.format), buffer.len())?;
        check_segments(&buffer)?;
        let slot = self.state.slot_of(peer)?;
        let header = wire::message(wire::EAGER, group, tag, options.data);
        // SAFETY: the caller's promise.
        let body = unsafe { Body::new(&buffer, 0, buffer.len()) };
        let whole = buffer.len() <= PACKED_WHOLE || buffer.start().is_some();
        if whole
            && self.may_be_eager(slot, buffer.len(), &options)
            && self.express(slot, &header, &body)
        {
            return Ok(self.sent_eagerly(slot, buffer.len(), &options));
        }
        // SAFETY: the caller's promise.
        unsafe { self.send_slowly(slot, header, buffer, options) }
    }

    pub fn inject(
        &mut self,
        peer: Peer,
        group: u32,
        tag: Tag,
        bytes: &[u8],
        options: Options,
    ) -> Result<()> {
        self.state.sizes.check(SizeOption::for_message(tag.format).inject(), bytes.len())?;
        let options = options.level(Level::Inject).flags(Flags::QUIET | Flags::ASSURED);
        // SAFETY: an assured message is copied before this returns.
        unsafe { self.send(peer, group, tag, bytes.into(), options) }.map(drop)
    }

    #[inline(always)]
    fn may_be_eager(&self, slot: Slot, len: usize, options: &Options) -> bool {
        let session = &self.state.contacts[slot].session;
        options.level == Level::Inject
            && len <= session.costs.frame
            && session.credit.covers(charge(len))
            && !self.state.must_hold(slot, options.flags)
    }

    #[inline(always)]
    fn sent_eagerly(&mut self, slot: Slot, len: usize, options: &Options) -> Posted {
        self.state.contacts[slot].session.account(len, charge(len));
        let source = self.state.contacts[slot].source;
        let entry = Completion::new(Kind::Send, options.context, source, len);
        self.state.reports.report_at_once(entry, options.flags)
    }

    /// Tells the peer, if credit is what keeps `len` bytes from going unasked.
    fn ask_for_credit(&mut self, slot: Slot, len: usize) -> bool {
        let credit = &mut self.state.contacts[slot].session.credit;
        let short = !credit.covers(charge(len));
        if short && credit.starve() {
            self.transmit(
                slot,
                &wire::header(wire::STARVED, 0, 0, 0),
                &Body::of(&[]).followed(true),
            );
        }
        short
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline(never)]
    unsafe fn send_slowly(
        &mut self,
        slot: Slot,
        header: Header,
        buffer: Buffer,
        options: Options,
    ) -> Result<Posted> {
        let len = buffer.len();
        self.state.check_room()?;
        self.state.check_assured(slot, len, options.flags)?;
        if options.flags.contains(Flags::ASSURED) && self.ask_for_credit(slot, len) {
            return Err(ErrorKind::Again.into());
        }
        self.state.reach(slot);
        if len > MIN_BODY || !self.may_be_eager(slot, len, &options) {
            // SAFETY: the caller's promise.
            return Ok(unsafe { self.announce(slot, header, buffer, options) });
        }
        // SAFETY: the caller's promise.
        self.state.enqueue(slot, &header, &unsafe { Body::new(&buffer, 0, len) });
        let outlet = &mut self.state.contacts[slot].session.outlet;
        let posted = if outlet.started() {
            outlet.owes = true;
            self.sent_eagerly(slot, len, &options)
        } else {
            // The peer may be dead, which is this send's to report.
            self.state.contacts[slot].session.account(len, charge(len));
            let role = Role::Unlinked((header.id, wire::tag_of(&header)));
            let operation = self.state.outbound(slot, role, buffer, &options);
            let id = self.state.outbound.insert(operation) as u32;
            self.state.mark_opened(id);
            self.state.contacts[slot].session.bulk.push_back(id);
            self.state.owe_if_assured(slot, options.flags);
            Posted::Pending
        };
        self.serve_now(slot);
        Ok(posted)
    }

    /// Sends the header, and as much of the payload as credit and the link's costs allow.
    ///
    /// # Safety
    /// As for [`Self::send`].
    unsafe fn announce(
        &mut self,
        slot: Slot,
        mut header: Header,
        buffer: Buffer,
        options: Options,
    ) -> Posted {
        let len = buffer.len();
        let most = if options.flags.contains(Flags::UNBUFFERED) { 0 } else { staging::MAX };
        let worth = self.state.contacts[slot].session.costs.eager.min(most);
        let withheld =
            self.state.must_hold(slot, options.flags) || self.ask_for_credit(slot, len.min(worth));
        let eager = if withheld { 0 } else { len.min(worth) };
        let whole = !withheld && eager == len && len <= wire::INLINE;
        let paid = eager > 0 || whole;
        self.state.contacts[slot].session.account(len, if paid { charge(eager) } else { 0 });

        header.kind = wire::START;
        header.flags |= u8::from(whole) * wire::WHOLE;
        header.flags |= match options.level {
            Level::Inject => 0,
            Level::Transmit | Level::Delivery => wire::ON_DELIVERY,
            Level::Match => wire::ON_MATCH,
        };
        if !paid && len <= worth && options.level != Level::Match {
            header.flags |= wire::BUFFER;
        }
        let inline = if eager <= wire::INLINE { eager } else { 0 };
        let operation = Outbound {
            moved: inline,
            granted: eager,
            // Even an empty message waits for `GO` if it spent no credit, or a flood of them would
            // never stall.
            settled: eager == len && paid,
            confirmed: options.level != Level::Inject,
            ..self.state.outbound(
                slot,
                Role::Send((header.id, wire::tag_of(&header))),
                buffer,
                &options,
            )
        };
        let transfer = self.state.outbound.vacant_key() as u32;
        let start = wire::Start { len: len as u64, eager: eager as u32, transfer };
        // SAFETY: the caller's promise.
        let first = unsafe { Body::new(&buffer, 0, inline) };
        self.open(operation, &header, bytemuck::bytes_of(&start), &first)
    }
}
