//! The life of a pending send or one-sided operation: fences, pushing its bytes, its end.

use std::hint::cold_path;

use super::{
    contact::Held,
    rdma::WORTH_COPYING,
    records::{Outbound, Role},
    sizes::too_many,
    state::{Engine, State},
    wire::{self, Checked, Violation, require},
};
use crate::{
    buffer::Buffer,
    completion::{Completion, Events, Kind},
    error::{Error, ErrorKind, Result},
    frame::{Body, Header},
    limits::{MAX_INJECT, MAX_PENDING},
    operation::{Flags, Options, Posted},
    provider::contract::Slot,
};

/// After pushing this much to one peer, the engine looks at what has arrived.
const TURN: usize = 1 << 20;

impl State {
    #[inline(always)]
    pub fn must_hold(&self, slot: Slot, flags: Flags) -> bool {
        let session = &self.contacts[slot].session;
        !session.held.is_empty() || (flags.contains(Flags::FENCE) && session.opened > 0)
    }

    /// Closing drops all that is not in the lane, so an assured operation with `len` bytes to push
    /// must go there whole and at once.
    #[inline(always)]
    pub fn check_assured(&self, slot: Slot, len: usize, flags: Flags) -> Result<()> {
        if !flags.contains(Flags::ASSURED) {
            Ok(())
        } else if len > MAX_INJECT {
            let message = "an assured send or put takes no more bytes than an inject";
            Err(Error::new(ErrorKind::TooLarge, message))
        } else if self.must_hold(slot, flags) {
            Err(ErrorKind::Again.into())
        } else {
            Ok(())
        }
    }

    /// Makes closing wait for the operation that has just gone into the lane, if it is assured.
    #[inline(always)]
    pub fn owe_if_assured(&mut self, slot: Slot, flags: Flags) {
        if flags.contains(Flags::ASSURED) {
            let outlet = &mut self.contacts[slot].session.outlet;
            outlet.owes |= outlet.backlog() > 0;
        }
    }

    #[inline]
    pub fn check_room(&self) -> Result<()> {
        if self.outbound.len() < MAX_PENDING {
            return Ok(());
        }
        Err(too_many("sends and one-sided operations are pending"))
    }

    /// A record with nothing to push, that ends on the peer's word.
    #[inline]
    pub fn outbound(
        &mut self,
        slot: Slot,
        role: Role,
        buffer: Buffer,
        options: &Options,
    ) -> Outbound {
        Outbound {
            slot,
            role,
            buffer,
            context: options.context,
            serial: self.next_serial(),
            moved: 0,
            granted: 0,
            settled: true,
            confirmed: true,
            opened: false,
            in_frames: false,
            flags: options.flags,
        }
    }

    #[inline(always)]
    pub fn mark_opened(&mut self, id: u32) {
        let operation = &mut self.outbound[id as usize];
        operation.opened = true;
        let session = &mut self.contacts[operation.slot].session;
        session.opened += 1;
        if operation.has_bytes_to_push() || (operation.settled && !operation.confirmed) {
            session.bulk.push_back(id);
        }
        self.stirred = true;
    }

    /// The operation that a peer's frame names.
    #[inline]
    pub fn named(&mut self, slot: Slot, id: u32) -> Checked<&mut Outbound> {
        self.outbound
            .get_mut(id as usize)
            .filter(|operation| operation.slot == slot && operation.opened)
            .ok_or(Violation("an answer to no operation"))
    }

    pub fn on_go(&mut self, slot: Slot, header: &Header) -> Checked {
        let operation = self.named(slot, header.id)?;
        let fits =
            (operation.granted as u64..=operation.buffer.len() as u64).contains(&header.first);
        require(!operation.settled && fits, "a request for bytes that are not on offer")?;
        let listed = operation.has_bytes_to_push();
        operation.granted = header.first as usize;
        operation.settled = header.flags & wire::LAST != 0;
        if !listed && (operation.has_bytes_to_push() || (operation.settled && !operation.confirmed))
        {
            self.contacts[slot].session.bulk.push_back(header.id);
            self.list(slot);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn on_done(&mut self, slot: Slot, header: &Header) -> Checked {
        let operation = self.named(slot, header.id)?;
        let error = wire::status_of(header);
        let expected = match operation.role {
            Role::Send(_) | Role::Write => {
                operation.confirmed && operation.settled && !operation.has_bytes_to_push()
            }
            Role::Read => error.is_some(),
            Role::Unlinked(_) | Role::Reply { .. } => false,
        };
        require(expected, "an early end to an operation")?;
        self.finish(header.id, error);
        self.sated = self.outbound.is_empty();
        Ok(())
    }

    /// Ends an operation that is on no queue.
    #[inline(always)]
    pub fn finish(&mut self, id: u32, error: Option<ErrorKind>) {
        let operation = &self.outbound[id as usize];
        let &Outbound { slot, context, serial, opened, flags, .. } = operation;
        let (kind, len) =
            (operation.kind(), if error.is_none() { operation.buffer.len() } else { 0 });
        self.outbound.remove(id as usize);
        let Some(kind) = kind else { return };
        let contact = &mut self.contacts[slot];
        contact.session.opened -= u32::from(opened);
        let entry = Completion { error, ..Completion::new(kind, context, contact.source, len) };
        self.reports.report(entry, flags);
        if contact.session.opened == 0 && !contact.session.held.is_empty() {
            cold_path();
            self.list(slot);
        }
        if kind != Kind::Send {
            self.one_sided_ended(slot, serial, error);
        }
    }
}

impl Engine {
    /// Records an operation and sends its first frame, whose body is `front` and then `back`, or
    /// holds both behind a fence.
    #[inline]
    pub(super) fn open(
        &mut self,
        operation: Outbound,
        header: &Header,
        front: &[u8],
        back: &Body<'_>,
    ) -> Posted {
        let (slot, flags, followed) =
            (operation.slot, operation.flags, operation.has_bytes_to_push());
        let header = &header.dispensable(!operation.ends_unheard(operation.moved));
        let id = self.state.outbound.insert(operation) as u32;
        let join = |body: &mut Vec<u8>| {
            body.extend_from_slice(front);
            back.append_to(body);
        };
        if self.state.must_hold(slot, flags) {
            let fenced = flags.contains(Flags::FENCE);
            let mut held = Held { operation: id, fenced, header: *header, body: Vec::new() };
            join(&mut held.body);
            self.state.contacts[slot].session.held.push_back(held);
            return Posted::Pending;
        }
        if front.is_empty() {
            self.transmit(slot, header, back);
        } else if back.len() == 0 {
            self.transmit(slot, header, &Body::of(front).followed(followed));
        } else {
            let mut body = std::mem::take(&mut self.state.scratch);
            body.clear();
            join(&mut body);
            self.transmit(slot, header, &Body::of(&body));
            self.state.scratch = body;
        }
        self.state.mark_opened(id);
        self.state.owe_if_assured(slot, flags);
        let contact = &self.state.contacts[slot];
        if contact.listed || !contact.session.bulk.is_empty() {
            self.serve_now(slot);
        }
        Posted::Pending
    }

    /// Opens the operations that no fence holds any longer.
    #[cold]
    pub(super) fn release_held(&mut self, slot: Slot) {
        loop {
            let session = &mut self.state.contacts[slot].session;
            if session.held.get(0).is_none_or(|next| next.fenced && session.opened > 0) {
                return;
            }
            let held = session.held.remove(0).expect("there is a front");
            session.outlet.queue(&held.header, &Body::of(&held.body));
            self.state.mark_opened(held.operation);
        }
    }

    /// Pushes transfers' bytes while the link takes them. Returns whether anything moved.
    pub(super) fn push_bulk(&mut self, slot: Slot) -> bool {
        let (mut pushed, mut moved) = (0, false);
        let mut passed_over = 0;
        while pushed < TURN {
            let session = &mut self.state.contacts[slot].session;
            let Some(&id) = session.bulk.get(passed_over) else { break };
            if !session.outlet.started() {
                break;
            }
            let operation = &self.state.outbound[id as usize];
            if operation.has_bytes_to_push() {
                // SAFETY: the operation is pending, so its buffer is valid.
                if self.state.on_thread && unsafe { operation.buffer.needs_caller() } {
                    self.state.caller_needed = true;
                    passed_over += 1;
                    continue;
                }
                let Some(len) = self.push_piece(slot, id) else { break };
                (pushed, moved) = (pushed + len, true);
            }
            let operation = &self.state.outbound[id as usize];
            if operation.has_bytes_to_push() {
                continue;
            }
            let session = &mut self.state.contacts[slot].session;
            session.bulk.remove(passed_over);
            if matches!(operation.role, Role::Unlinked(_))
                || (operation.settled && !operation.confirmed)
            {
                session.outlet.owes |= session.outlet.backlog() > 0;
                self.state.finish(id, None);
                moved = true;
            }
        }
        moved
    }

    /// Returns the piece's length, or `None` if the lane is full.
    fn push_piece(&mut self, slot: Slot, id: u32) -> Option<usize> {
        let Outbound { moved, granted, in_frames, .. } = self.state.outbound[id as usize];
        if granted - moved > WORTH_COPYING && !in_frames && self.push_by_rdma(slot, id) {
            return Some(0);
        }
        let state = &mut self.state;
        let operation = &mut state.outbound[id as usize];
        let (offset, left) = (operation.moved, operation.granted - operation.moved);
        let header = match operation.role {
            Role::Reply { id, place } if !state.regions.is_open(place) => {
                operation.moved = operation.granted;
                state.answer(slot, &wire::done(id, Some(ErrorKind::Access)), &[]);
                return Some(0);
            }
            Role::Reply { id, .. } => wire::header(wire::REPLY, id, offset as u64, 0),
            _ => wire::header(wire::DATA, id, offset as u64, 0),
        };
        let session = &mut state.contacts[slot].session;
        let (numbers, outlet) = (session.numbers(), &mut session.outlet);
        if outlet.link().is_none() {
            return None;
        }
        let len = match outlet.keeps {
            true => left.min(outlet.piece()),
            false => left.min(self.providers.piece(outlet.link(), &operation.buffer, left)),
        };
        let header = header.dispensable(!operation.ends_unheard(offset + len));
        // SAFETY: the operation is pending or its region open, and `granted` is within the buffer.
        let body = unsafe { Body::new(&operation.buffer, offset, len) };
        if outlet.has_room_to_keep() {
            outlet.queue(&header, &body);
            outlet.push_out(&mut self.providers, numbers);
        } else if !outlet.express(&mut self.providers, &header, &body) {
            return None;
        }
        operation.moved += len;
        if len == left && header.kind == wire::REPLY {
            state.reports.count(Events::REMOTE_READ, operation.moved);
        }
        if session.outlet.keeps && len < left && session.routing.rest == 0 {
            self.seek_rails(slot);
        }
        Some(len)
    }
}
