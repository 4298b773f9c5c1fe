//! Making an engine, asking about it, and closing it.

use super::{
    budget::{Budget, Census},
    contact::Tally,
    credit::Pool,
    reports::Reports,
    sizes::SizeOption,
    staging::Staging,
    state::{Engine, State},
};
use crate::{
    completion::Events,
    error::{Error, ErrorKind, Result},
    provider::{Class, Providers, contract::Slot},
};

#[derive(Clone, Copy)]
pub struct News {
    /// An entry, a counter change, or work that only the caller may do.
    pub outcome: bool,
    /// An unexpected message.
    pub message: bool,
}

impl Engine {
    /// `first_session` must differ between lives of an endpoint that keeps its `id`.
    pub fn new(
        id: u64,
        providers: Providers,
        unexpected_cap: usize,
        budget: Budget,
        first_session: u32,
    ) -> Self {
        // Recycled buffers are memory too.
        let spare = (unexpected_cap / 8).min(32 << 20);
        let state = State {
            id,
            pool: Pool::new(unexpected_cap - spare),
            staging: Staging::new(spare),
            tallies: vec![Tally::default(); providers.len()],
            census: Census::new(providers.classes(), budget),
            last_session: first_session,
            ..State::default()
        };
        Self { providers, state }
    }

    #[inline(always)]
    pub fn reports(&mut self) -> &mut Reports {
        &mut self.state.reports
    }

    /// Call after adding or removing a counter: direct access would go uncounted.
    pub fn counters_changed(&mut self) {
        let (reports, messages) = (&mut self.state.reports, Events::SEND | Events::RECV);
        reports.counts_messages =
            reports.counters.iter().any(|(_, c)| c.events.intersects(messages));
        self.state
            .regions
            .set_direct(!self.state.closing && !self.state.reports.counts_remote_access());
    }

    /// What has happened since this was last asked that a sleeper may be waiting for.
    #[inline]
    pub fn take_news(&mut self) -> News {
        let state = &mut self.state;
        let queued = state.reports.queue.len();
        let outcome = (std::mem::replace(&mut state.reports.queue.announced, queued) < queued)
            | std::mem::take(&mut state.reports.counted)
            | std::mem::take(&mut state.caller_needed);
        News { outcome, message: std::mem::take(&mut state.message_held) }
    }

    pub fn connections(&self) -> usize {
        self.state.census.of(Class::Connected)
    }

    pub fn size(&self, option: SizeOption) -> usize {
        self.state.sizes.get(option)
    }

    pub fn set_size(&mut self, option: SizeOption, bytes: usize) -> Result<()> {
        if self.state.serial > 0 || self.tallies().any(|(_, tally)| tally.messages > 0) {
            let message = "size options must be set before the endpoint's first operation";
            return Err(Error::new(ErrorKind::BadState, message));
        }
        self.state.sizes.lower(option, bytes)
    }

    /// What each provider has carried away from this endpoint.
    pub fn tallies(&self) -> impl Iterator<Item = (&'static str, Tally)> {
        let mut tallies = self.state.tallies.clone();
        for session in self.state.contacts.iter().map(|contact| &contact.session) {
            if session.outlet.started() {
                tallies[usize::from(session.routing.provider)] += session.tally;
            }
        }
        tallies.into_iter().zip(0..).map(|(tally, provider)| (self.providers.name(provider), tally))
    }

    /// The messages and one-sided requests that each provider has brought, in the same order.
    pub fn received(&self) -> impl Iterator<Item = u64> {
        self.state.received.into_iter()
    }

    /// Drops every pending operation, and refuses new ones. Returns false if that was done before.
    pub fn begin_closing(&mut self) -> bool {
        let state = &mut self.state;
        if std::mem::replace(&mut state.closing, true) {
            return false;
        }
        state.regions.set_direct(false);
        for slot in 0..state.contacts.len() as Slot {
            let contact = &mut state.contacts[slot];
            contact.messages = 0;
            let session = &mut contact.session;
            session.held.clear();
            session.bulk.clear();
            (session.opened, session.one_sided) = (0, 0);
            session.inlet.take_care();
            session.routing.changed |= session.routing.wanted.is_some();
            if session.outlet.owes {
                state.list(slot);
            }
        }
        state.table = Default::default();
        state.queues = Default::default();
        state.claimed.clear();
        state.outbound.clear();
        state.inbound.clear();
        state.deferred.clear();
        state.flushes.clear();
        state.reports.queue.clear();
        true
    }

    /// Whether all that was reported done is sure to arrive.
    pub fn owes_nothing(&mut self) -> bool {
        self.providers.flush();
        self.providers.drained()
            && !self.state.contacts.iter().any(|contact| contact.session.outlet.owes)
    }

    /// Hangs up on every peer.
    pub fn end_closing(&mut self) {
        self.state.tallies = self.tallies().map(|(_, tally)| tally).collect();
        self.state.contacts = Default::default();
        self.state.regions = Default::default();
        self.state.census = Default::default();
        self.state.agenda.clear();
        self.state.cut_links.clear();
        self.providers.shut_down();
        // Not sooner: a peer that read a withdrawn loan would break the link that closing drains.
        self.state.rdma = Default::default();
    }
}
