//! Driving the engine: poll the providers, then serve the peers that have something to push.

use std::time::Duration;

use super::{state::Engine, wire};
use crate::provider::contract::Slot;

impl Engine {
    /// One round on the application's thread. Returns whether anything happened.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let deferred = !self.state.deferred.is_empty();
        if deferred {
            self.state.deliver_deferred();
        }
        self.poll_providers(false)
            | (!self.state.agenda.is_empty() && self.serve_agenda())
            | deferred
    }

    /// One round that overlooks nothing, on the application's thread or the progress thread.
    pub fn progress_thoroughly(&mut self, by_caller: bool) -> bool {
        self.state.on_thread = !by_caller;
        if by_caller {
            self.state.deliver_deferred();
        }
        let happened = self.poll_thoroughly() | self.serve_agenda();
        self.state.on_thread = false;
        happened
    }

    #[inline(never)]
    pub(super) fn poll_thoroughly(&mut self) -> bool {
        self.poll_providers(true)
    }

    #[inline(always)]
    fn poll_providers(&mut self, thorough: bool) -> bool {
        let state = &mut self.state;
        self.providers.poll(
            thorough,
            #[inline(always)]
            |provider, transport| {
                state.polling = provider;
                let happened = transport.poll(state, thorough);
                state.stirred |= happened && transport.unfinished();
                happened
            },
        )
    }

    #[inline(never)]
    fn serve_agenda(&mut self) -> bool {
        let regions = &self.state.regions;
        if !regions.to_offer.is_empty() || !regions.to_take.is_empty() {
            self.trade_files();
        }
        if self.state.rdma.has_chores() {
            self.do_rdma_chores();
        }
        let (mut happened, mut next, mut kept) = (false, 0, 0);
        // Serving a peer may list others.
        while let Some(&slot) = self.state.agenda.get(next) {
            next += 1;
            happened |= self.serve(slot);
            let contact = &mut self.state.contacts[slot];
            contact.listed = contact.session.needs_service();
            if contact.listed {
                self.state.agenda[kept] = slot;
                kept += 1;
            }
        }
        self.state.agenda.truncate(kept);
        self.close_cut_links();
        self.providers.flush();
        happened
    }

    /// Serves one peer from within a post, without waiting for the next poll.
    pub(super) fn serve_now(&mut self, slot: Slot) {
        // Routing may poll, and a post has to look like one step, so only a first dial happens here.
        let session = &self.state.contacts[slot].session;
        if session.routing.changed && session.routing.is_untried() {
            self.dial_best(slot);
        }
        self.push(slot);
        if self.state.contacts[slot].session.needs_service() {
            self.state.list(slot);
        }
    }

    #[inline]
    fn serve(&mut self, slot: Slot) -> bool {
        let routing = &self.state.contacts[slot].session.routing;
        let mut happened = false;
        if routing.changed {
            let before = (routing.ties.len(), self.state.contacts[slot].session.outlet.link());
            self.route(slot);
            let session = &self.state.contacts[slot].session;
            happened = !session.routing.changed
                || before != (session.routing.ties.len(), session.outlet.link());
        }
        self.push(slot) | happened
    }

    /// Sends what the peer's link will take. Returns whether anything went.
    #[inline]
    fn push(&mut self, slot: Slot) -> bool {
        let mut moved = false;
        loop {
            if !self.state.contacts[slot].session.held.is_empty() {
                self.release_held(slot);
            }
            let session = &mut self.state.contacts[slot].session;
            let numbers = session.numbers();
            moved |= session.outlet.push_out(&mut self.providers, numbers);
            if session.inlet.ack_due {
                let count = session.inlet.received();
                session.inlet.ack_due =
                    !session.outlet.steer(&mut self.providers, wire::ACK, count, numbers);
            }
            if session.bulk.is_empty() {
                return moved;
            }
            let opened = session.opened;
            moved |= self.push_bulk(slot);
            // The end of the last opened operation lifts a fence.
            let session = &self.state.contacts[slot].session;
            if session.held.is_empty() || session.opened > 0 || opened == 0 {
                return moved;
            }
        }
    }

    pub(super) fn close_cut_links(&mut self) {
        while let Some(link) = self.state.cut_links.pop() {
            self.state.regions.to_take.retain(|&(_, source)| source != link);
            self.providers.close(link);
            self.state.return_loans_on(link);
        }
    }

    /// Whether work may have appeared, since the last [`Self::calm`], that cannot wait for the
    /// application's next call.
    #[inline(always)]
    pub fn stirred(&self) -> bool {
        self.state.stirred | self.providers.stirred
    }

    #[inline]
    pub fn calm(&mut self) {
        (self.state.stirred, self.providers.stirred) = (false, false);
    }

    /// Makes the next caller look at whether the progress thread is needed.
    pub fn stir(&mut self) {
        self.state.stirred = true;
    }

    /// Whether something must go on though the application makes no call.
    pub fn has_duties(&self) -> bool {
        let state = &self.state;
        !state.outbound.is_empty()
            || !state.agenda.is_empty()
            || !state.regions.is_empty()
            || state.rdma.is_borrowing()
            || self.providers.unfinished()
    }

    /// Prepares the providers for sleep, and returns how long it may last.
    pub fn doze(&mut self) -> Option<Duration> {
        self.providers.doze()
    }
}
