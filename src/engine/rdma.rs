//! Moving the bulk of a transfer by RDMA, on links that have it.
//!
//! The side that started the operation *lends* a range of its buffer. The other side, which has
//! matched the message or checked the key, *borrows* it: it reads a send or a put from there, or
//! writes a get there, and returns the loan. So no region is ever exposed, and a wrong key never
//! reaches a device. Memory is registered for one loan only, which cannot go stale. Whatever
//! cannot move this way, for any reason, goes in frames.
//!
//! Nothing else may end an operation while a device is working on it, so for that time the peer's
//! other frames cannot name it.

use super::{
    loans::{Borrowing, Chore, Loan, Range, Record},
    records::{Destination, Role},
    state::{Engine, State},
    wire::{self, Checked, Violation, require},
};
use crate::{
    completion::Events,
    frame::{Body, Header},
    operation::Key,
    provider::{
        Link,
        contract::{Direction, Purpose, Remote, Slot},
    },
};

/// Up to this many bytes, two copies cost less than two registrations.
pub const WORTH_COPYING: usize = 64 << 10;
/// Bounds the memory that a transfer locks, and the wait of a region that closes.
const LONGEST_LOAN: usize = 16 << 20;

impl State {
    fn note_chore(&mut self, slot: Slot, chore: Chore) {
        self.rdma.chores.push((slot, chore));
        self.list(slot);
    }

    /// The target of a get asks for a part of its buffer.
    #[cold]
    pub fn on_borrow(&mut self, slot: Slot, header: &Header) -> Checked {
        let range = Range::of(slot, header);
        let operation = self.answered(slot, header, range.len)?;
        operation.opened = false;
        self.rdma.loans.insert(range.id, Loan { range, granted: 0, registration: None });
        self.note_chore(slot, Chore::Lend(range));
        Ok(())
    }

    #[cold]
    pub fn on_lend(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Checked {
        let range = Range::of(slot, header);
        let remote = wire::split::<Remote>(body).ok().map(|(remote, _)| remote);
        let token = if header.flags & wire::WRITABLE != 0 {
            self.rdma.asked.remove(&(slot, range.id)).ok_or(Violation("a loan nobody asked for"))?
        } else {
            require(range.len <= LONGEST_LOAN, "too long a loan")?;
            let index = self.continued(slot, header, range.len)?;
            // Otherwise it could end, and its index pass to another, before the loan is returned.
            require(range.len > 0 && self.inbound[index as usize].settled, "too early a loan")?;
            let record = Record::Inbound(index);
            self.arriving.remove(&(slot, range.id));
            self.rdma.borrowings.insert(Borrowing { range, record, moving: None })
        };
        self.note_chore(slot, Chore::Move(token, remote));
        Ok(())
    }

    #[cold]
    pub fn on_return(&mut self, slot: Slot, header: &Header) -> Checked {
        let len = header.second as usize;
        let fits = |loan: &Loan| loan.range.slot == slot && (len == 0 || len == loan.range.len);
        require(self.rdma.loans.get(&header.id).is_some_and(fits), "the return of no loan")?;
        let Loan { range, granted, .. } = self.rdma.loans.remove(&header.id).expect("it fits");
        let (operation, session) =
            (&mut self.outbound[range.id as usize], &mut self.contacts[slot].session);
        session.tally.rdma += u64::from(len > 0);
        operation.opened = true;
        if matches!(operation.role, Role::Read) {
            return self.on_reply_landed(slot, &range.header(wire::REPLY), len);
        }
        operation.moved += len;
        (operation.granted, operation.settled, operation.in_frames) = (granted, true, len == 0);
        // The peer's `DONE` may be next, and must find the operation on no queue.
        if operation.has_bytes_to_push() || !operation.confirmed {
            session.bulk.push_back(range.id);
            self.list(slot);
        }
        Ok(())
    }

    /// A device has done the transfer `token`.
    #[cold]
    pub fn on_transferred(&mut self, link: Link, token: u32) {
        let moving = self.rdma.borrowings.get(token as usize).and_then(|b| b.moving.as_ref());
        // After a session's end, the link may still report a token that has been used again.
        if moving.is_some_and(|&(on, _)| on == link) {
            self.return_loan(token as usize, true);
        }
    }

    /// Returns, as not moved, the loans that were moving on a link that is now closed.
    #[cold]
    pub fn return_loans_on(&mut self, link: Link) {
        let moving = |borrowing: &Borrowing| borrowing.moving.as_ref().is_some_and(|m| m.0 == link);
        let stopped = self.rdma.borrowings.iter().filter(|(_, borrowing)| moving(borrowing));
        for token in stopped.map(|(token, _)| token).collect::<Vec<_>>() {
            self.return_loan(token, false);
        }
    }

    fn return_loan(&mut self, token: usize, moved: bool) {
        let Borrowing { range, record, moving } = self.rdma.borrowings.remove(token);
        drop(moving);
        if self.closing {
            return;
        }
        let range = Range { len: if moved { range.len } else { 0 }, ..range };
        self.answer(range.slot, &range.header(wire::RETURN), &[]);
        match record {
            Record::Inbound(index) => {
                self.arriving.insert((range.slot, range.id), index);
                let landed = self.on_data_landed(range.slot, &range.header(wire::DATA), range.len);
                debug_assert!(landed.is_ok(), "the range was checked when it was lent");
            }
            Record::Reply(id) => {
                let reply = &mut self.outbound[id as usize];
                reply.moved += range.len;
                (reply.granted, reply.settled, reply.in_frames) =
                    (reply.buffer.len(), true, !moved);
                if !reply.has_bytes_to_push() {
                    self.reports.count(Events::REMOTE_READ, reply.moved);
                }
                self.contacts[range.slot].session.bulk.push_back(id);
            }
        }
    }

    /// The local memory of a borrowing, if it is contiguous and may still be used.
    fn local_start(&self, borrowing: &Borrowing) -> Option<*mut u8> {
        match borrowing.record {
            Record::Inbound(index) => self.landing_of(index, borrowing.range.len),
            Record::Reply(id) => match self.outbound[id as usize].role {
                Role::Reply { place, .. } => {
                    Some(self.regions.address(place)?.wrapping_add(borrowing.range.offset))
                }
                _ => None,
            },
        }
    }

    /// Whether a device is at work on a region with this key.
    fn is_moving_in(&self, key: Key) -> bool {
        let within = |borrowing: &Borrowing| match borrowing.record {
            Record::Inbound(index) => matches!(
                self.inbound[index as usize].to,
                Destination::Region { place, .. } if place.key == key
            ),
            Record::Reply(id) => matches!(
                self.outbound[id as usize].role,
                Role::Reply { place, .. } if place.key == key
            ),
        };
        // Closing has dropped the records, so any transfer may be the one.
        self.rdma.borrowings.iter().any(|(_, b)| b.moving.is_some() && (self.closing || within(b)))
    }

    /// Takes the session's memory away from the devices, before its operations are failed.
    pub fn end_loans(&mut self, slot: Slot) {
        let Self { rdma, outbound, closing, .. } = self;
        rdma.chores.retain(|(of, _)| *of != slot);
        rdma.asked.retain(|(of, _), _| *of != slot);
        for (id, _) in rdma.loans.extract_if(|_, loan| loan.range.slot == slot) {
            if !*closing {
                outbound[id as usize].opened = true;
            }
        }
        rdma.borrowings.retain(|_, borrowing| {
            let ended = borrowing.range.slot == slot;
            if let (Record::Reply(id), true, false) = (borrowing.record, ended, *closing) {
                outbound.remove(id as usize);
            }
            !ended
        });
    }
}

impl Engine {
    /// Has the operation's next bytes moved by RDMA, if they can be. It then has nothing to push
    /// until the loan is returned.
    #[cold]
    pub(super) fn push_by_rdma(&mut self, slot: Slot, id: u32) -> bool {
        let link = self.state.contacts[slot].session.outlet.link();
        let operation = &mut self.state.outbound[id as usize];
        if link.is_none() || !operation.settled {
            return false;
        }
        let (offset, granted) = (operation.moved, operation.granted);
        let mut range = Range { slot, id, offset, len: LONGEST_LOAN.min(granted - offset) };
        operation.in_frames = true;
        let Some(start) = operation.buffer.start().filter(|_| self.providers.has_rdma(link)) else {
            return false;
        };
        if let Role::Reply { id: theirs, place } = operation.role {
            let (rdma, regions) = (&mut self.state.rdma, &self.state.regions);
            range.id = theirs;
            if !regions.is_open(place) || rdma.asked.contains_key(&(slot, theirs)) {
                return false;
            }
            let borrowing = Borrowing { range, record: Record::Reply(id), moving: None };
            rdma.asked.insert((slot, theirs), rdma.borrowings.insert(borrowing));
            (operation.granted, operation.settled) = (offset, false);
            self.state.tell(slot, &range.header(wire::BORROW));
            return true;
        }
        let (start, purpose) = (start.wrapping_add(offset), Purpose::Remote(Direction::Read));
        // SAFETY: the range lies in the buffer of an operation that outlasts the loan.
        let registration = unsafe { self.providers.register(link, start, range.len, purpose) };
        let Some(name) = registration.as_ref().map(|lent| lent.name) else { return false };
        (operation.granted, operation.settled, operation.opened) = (offset, false, false);
        self.state.rdma.loans.insert(id, Loan { range, granted, registration });
        self.state.enqueue(slot, &range.header(wire::LEND), &Body::of(bytemuck::bytes_of(&name)));
        true
    }

    #[cold]
    pub(super) fn do_rdma_chores(&mut self) {
        for (slot, chore) in std::mem::take(&mut self.state.rdma.chores) {
            let link = self.state.contacts[slot].session.outlet.link();
            match chore {
                _ if self.state.closing => {}
                Chore::Lend(range) => self.lend_for_writing(link, range),
                Chore::Move(token, remote) => {
                    if self.start_moving(link, token, remote).is_none() {
                        self.state.return_loan(token, false);
                    }
                }
            }
        }
    }

    fn lend_for_writing(&mut self, link: Link, range: Range) {
        let loan = self.state.rdma.loans.get_mut(&range.id);
        let Some(loan) = loan.filter(|loan| loan.registration.is_none()) else { return };
        let (range, purpose) = (loan.range, Purpose::Remote(Direction::Write));
        if let Some(start) = self.state.outbound[range.id as usize].buffer.start() {
            let start = start.wrapping_add(range.offset);
            // SAFETY: the range lies in the buffer of an operation that outlasts the loan.
            loan.registration = unsafe { self.providers.register(link, start, range.len, purpose) };
        }
        let name = loan.registration.as_ref().map(|lent| lent.name);
        let header = Header { flags: wire::WRITABLE, ..range.header(wire::LEND) };
        self.state.enqueue(range.slot, &header, &Body::of(bytemuck::cast_slice(name.as_slice())));
    }

    fn start_moving(&mut self, link: Link, token: usize, remote: Option<Remote>) -> Option<()> {
        let borrowing = &self.state.rdma.borrowings[token];
        let (remote, start) = (remote?, self.state.local_start(borrowing)?);
        let direction = match borrowing.record {
            Record::Inbound(_) => Direction::Read,
            Record::Reply(_) => Direction::Write,
        };
        let (len, purpose) = (borrowing.range.len, Purpose::Local(direction));
        // SAFETY: the range lies in a receive's buffer or a region, and both outlast the borrowing.
        let local = unsafe { self.providers.register(link, start, len, purpose) }?;
        self.providers.transfer(link, direction, &local, remote, token as u32).then(|| {
            self.state.rdma.borrowings[token].moving = Some((link, local));
        })
    }

    /// Waits until no device is at work on the region that had `key`. That needs no help from
    /// the peer's process, and a silent host takes the link down.
    #[cold]
    pub(super) fn await_rdma_in(&mut self, key: Key) {
        while self.state.is_moving_in(key) {
            // This may be any thread, so it runs no cursors.
            if !self.progress_thoroughly(false) {
                std::thread::yield_now();
            }
        }
    }
}
