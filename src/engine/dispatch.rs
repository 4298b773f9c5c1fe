//! The engine as providers see it: each event goes to the part that handles it.

use super::{
    state::State,
    wire::{self, Checked, Violation},
};
use crate::{
    address::Address,
    error::Error,
    frame::Header,
    operation::Key,
    provider::{
        Link,
        contract::{LinkIndex, Ring, Sink, Slot, WayBack},
    },
};

impl State {
    #[inline(always)]
    fn on_frame(
        &mut self,
        link: Link,
        slot: Slot,
        header: &Header,
        body: &[u8],
        back: &mut impl WayBack,
    ) -> Checked {
        match header.kind {
            wire::EAGER => {
                self.count_received(link, 1);
                self.on_eager(slot, header, body)
            }
            wire::PUT | wire::GET | wire::ATOMIC => {
                self.on_request((slot, link, back), header, body)
            }
            wire::START => self.on_start((slot, link, back), header, body),
            wire::DONE => self.on_done(slot, header),
            wire::REPLY => self.on_reply(slot, header, body),
            _ => self.on_other(link, slot, header, body),
        }
    }

    fn on_landed(&mut self, slot: Slot, header: &Header, len: usize) -> Checked {
        match header.kind {
            wire::DATA => self.on_data_landed(slot, header, len),
            _ => self.on_reply_landed(slot, header, len),
        }
    }

    /// A frame that may be a repeat or early. It has no `body` if its `len` bytes have landed.
    #[inline(never)]
    fn accept_with_care(
        &mut self,
        link: Link,
        slot: Slot,
        header: &Header,
        len: usize,
        body: Option<&[u8]>,
    ) -> Checked {
        let inlet = &mut self.contacts[slot].session.inlet;
        if inlet.accept(link, header, len, body.unwrap_or_default())? && !self.closing {
            match body {
                Some(body) => self.on_frame(link, slot, header, body, &mut ())?,
                None => self.on_landed(slot, header, len)?,
            }
        }
        while let Some((header, body)) = self.contacts[slot].session.inlet.take_early() {
            if !self.closing {
                self.on_frame(link, slot, &header, &body, &mut ())?;
            }
        }
        if self.contacts[slot].session.inlet.ack_due {
            self.list(slot);
        }
        Ok(())
    }

    #[inline(never)]
    fn on_other(&mut self, link: Link, slot: Slot, header: &Header, body: &[u8]) -> Checked {
        if header.kind == wire::PUT_START {
            self.count_received(link, 1);
        }
        match header.kind {
            wire::DATA => return self.on_data(slot, header, body),
            wire::GO => return self.on_go(slot, header),
            wire::PUT_START => return self.on_put_start(slot, header, body),
            wire::LEND => return self.on_lend(slot, header, body),
            wire::BORROW => return self.on_borrow(slot, header),
            wire::RETURN => return self.on_return(slot, header),
            wire::CREDIT => self.contacts[slot].session.credit.on_grant(header.first),
            wire::STARVED => {
                if let Some(grant) = self.contacts[slot].session.credit.on_starved(&mut self.pool) {
                    self.grant(slot, grant);
                }
            }
            wire::MAP => {
                self.regions.to_take.push((slot, link));
                self.list(slot);
            }
            wire::UNMAP => drop(self.regions.mapped.remove(&(slot, Key(header.first)))),
            _ => return Err(Violation("an unknown frame")),
        }
        Ok(())
    }
}

impl Sink for State {
    fn up(&mut self, link: LinkIndex, dialed: Option<Slot>, address: &Address) -> Slot {
        self.on_up(Link::new(self.polling, link), dialed, address)
    }

    fn down(&mut self, link: LinkIndex, slot: Slot, why: Error) {
        self.on_down(Link::new(self.polling, link), slot, why);
    }

    #[inline(always)]
    fn frame(&mut self, link: LinkIndex, slot: Slot, header: &Header, body: &[u8]) {
        self.frame_with_way_back(link, slot, header, body, &mut ());
    }

    #[inline(always)]
    fn skim(&mut self, link: LinkIndex, slot: Slot, ring: &mut impl Ring) -> bool {
        let first = ring.next_header().filter(|header| header.kind == wire::EAGER);
        let link = Link::new(self.polling, link);
        first.is_some_and(|first| self.take_run(link, slot, wire::tag_of(&first).format, ring) > 0)
    }

    #[inline(always)]
    fn frame_with_way_back(
        &mut self,
        link: LinkIndex,
        slot: Slot,
        header: &Header,
        body: &[u8],
        back: &mut impl WayBack,
    ) {
        let link = Link::new(self.polling, link);
        let outcome = match header.kind {
            wire::RESUME.. => self.on_steering(link, slot, header),
            _ if self.contacts[slot].session.inlet.accept_plainly(link) => {
                self.on_frame(link, slot, header, body, back)
            }
            _ => self.accept_with_care(link, slot, header, body.len(), Some(body)),
        };
        if let Err(violation) = outcome {
            self.on_violation(link, slot, violation);
        }
    }

    fn landing(
        &mut self,
        link: LinkIndex,
        slot: Slot,
        header: &Header,
        len: usize,
    ) -> Option<*mut u8> {
        if self.closing || !self.contacts[slot].session.inlet.expects(Link::new(self.polling, link))
        {
            return None;
        }
        match header.kind {
            wire::DATA => self.data_landing(slot, header, len),
            wire::REPLY => self.reply_landing(slot, header, len),
            _ => None,
        }
    }

    fn landed(&mut self, link: LinkIndex, slot: Slot, header: &Header, len: usize) {
        let link = Link::new(self.polling, link);
        let outcome = match self.contacts[slot].session.inlet.accept_plainly(link) {
            true => self.on_landed(slot, header, len),
            false => self.accept_with_care(link, slot, header, len, None),
        };
        if let Err(violation) = outcome {
            self.on_violation(link, slot, violation);
        }
    }

    fn transferred(&mut self, link: LinkIndex, token: u32) {
        self.on_transferred(Link::new(self.polling, link), token);
    }

    fn admits(&mut self, address: &Address, ahead: usize) -> bool {
        let is_linked = |slot| self.contacts[slot].session.routing.ties.iter().any(|tie| tie.up);
        self.census.room() > ahead
            || (!self.contacts.find(address.id()).is_some_and(is_linked)
                && self.census.relents(address.id()))
    }

    fn address(&self, slot: Slot) -> Option<&Address> {
        Some(&self.contacts[slot].address)
    }

    #[inline(always)]
    fn sated(&mut self) -> bool {
        std::mem::take(&mut self.sated)
    }
}
