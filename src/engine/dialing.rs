//! Which route to dial: the best that the budget allows, and the next if it fails or stays silent.

use super::{contact::Tie, state::Engine};
use crate::{
    error::{Error, ErrorKind, Result},
    operation::Peer,
    provider::{Class, contract::Slot},
};

/// A peer whose links keep breaking before it says a word is given up after this many.
const SILENT_BREAKS: u8 = 32;

/// Why a link is dialed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The lane has none.
    Need,
    /// The lane is to move there.
    Move,
    /// It is to carry stripes.
    Rail,
}

impl Engine {
    /// Whether `provider` has a spare route to the peer.
    pub(super) fn has_spare(&self, slot: Slot, provider: u8) -> bool {
        let routes = self.providers.routes(&self.state.contacts[slot].address);
        routes.filter(|&of| of == provider).count() > 1
    }

    /// Where frames are kept, or will be, a route that failed a moment ago gets a second chance,
    /// unless it was silent: that would multiply the timeout.
    fn is_persistent(&self, slot: Slot) -> bool {
        let session = &self.state.contacts[slot].session;
        session.outlet.keeps || self.has_spare(slot, session.routing.provider)
    }

    /// The lane has no link to go to: dials one, waits for a dial, or gives the peer up.
    pub(super) fn seek_link(&mut self, slot: Slot) {
        let persistent = self.is_persistent(slot);
        let contact = &mut self.state.contacts[slot];
        let routing = &contact.session.routing;
        let dials = || routing.ties.iter().filter(|tie| !tie.up);
        // The ticks that a dial has to itself. One within the host is only ever slow.
        let is_young = |tie: &Tie| match self.state.census.class(tie.link) {
            Class::Local => true,
            Class::Connected => tie.age < 2,
            Class::Datagram => tie.age < 5,
        };
        if !routing.redial || dials().any(is_young) {
            return;
        }
        let routes = self.providers.routes(&contact.address).count();
        let refused = routing.failed_dials > 0
            && contact.trouble.as_ref().is_some_and(|why| why.kind() == ErrorKind::Access);
        let (tries, breaks) = if persistent { (2 * routes, SILENT_BREAKS) } else { (routes, 1) };
        if routes == 0 {
            let why = "no provider in use here can reach it; see TAGWIRE_PROVIDERS and TAGWIRE_IFACE on both sides";
            contact.trouble = Some(Box::new(Error::new(ErrorKind::PeerLost, why)));
        }
        let hopeful = usize::from(routing.failed_dials) < tries
            && (routing.silent.count_ones() as usize) < routes;
        if !refused && hopeful && routing.breaks < breaks {
            self.dial_best(slot);
        } else if refused || dials().next().is_none() {
            self.bury(slot);
        }
    }

    /// Dials the best route that has not had its turn, if there is one.
    #[cold]
    pub(super) fn dial_best(&mut self, slot: Slot) {
        let (census, contact) = (&self.state.census, &self.state.contacts[slot]);
        let (routing, persistent) = (&contact.session.routing, self.is_persistent(slot));
        let thrifty = census.room() == 0 || routing.rebuffed;
        let dialing = routing.ties.iter().filter(|tie| !tie.up).fold(0, |all, tie| all | tie.bit());
        let best = |excluded: u16| {
            let routes = self.providers.routes(&contact.address).zip(0..);
            let open = routes.filter(|&(_, route)| (excluded | routing.silent) & 1 << route == 0);
            let costly = |provider| thrifty && census.class_of(provider) == Class::Connected;
            open.min_by_key(|&(provider, _)| costly(provider)).map(|(_, route)| route)
        };
        let (route, tried) = match best(routing.tried | dialing) {
            None if persistent || dialing == 0 => (best(dialing), 0),
            route => (route, routing.tried),
        };
        if let Some(route) = route {
            self.state.contacts[slot].session.routing.tried = tried | 1 << route;
            self.dial(slot, route, Reason::Need);
        }
    }

    pub(super) fn dial(&mut self, slot: Slot, route: u8, reason: Reason) {
        let contact = &mut self.state.contacts[slot];
        let link = self.providers.dial(&contact.address, route.into(), slot);
        self.state.census.add(link);
        let (requested, spare) = (reason == Reason::Move, reason != Reason::Need);
        let tie = Tie { link, route, dialed: true, requested, spare, ..Tie::default() };
        contact.session.routing.ties.push(tie);
        self.state.stirred = true;
    }

    /// Dials the rails that the lane lacks, as far as the budget goes.
    #[cold]
    pub(super) fn seek_rails(&mut self, slot: Slot) {
        let contact = &mut self.state.contacts[slot];
        contact.session.routing.rest = 1;
        let provider = contact.session.outlet.link().provider();
        let first = self.providers.routes(&contact.address).position(|of| of == provider);
        let Some(first) = first else { return };
        for rail in 0..self.providers.rails(provider, &contact.address) {
            let route = (first + usize::from(rail)) as u8;
            let covers = |tie: &Tie| match tie.up {
                true => !tie.retired && self.providers.rail(tie.link) == Some((provider, rail)),
                false => tie.route == route,
            };
            let ties = &self.state.contacts[slot].session.routing.ties;
            if !ties.iter().any(covers) && self.state.census.room() > 0 {
                self.dial(slot, route, Reason::Rail);
            }
        }
    }

    pub fn reroute(&mut self, peer: Peer, route: usize) -> Result<()> {
        let slot = self.state.slot_of(peer)?;
        let routes = self.providers.routes(&self.state.contacts[slot].address).count();
        if route >= routes {
            let message = format!("peer {} has {routes} routes, counted from 0", peer.0);
            return Err(Error::invalid(message));
        }
        self.dial(slot, route as u8, Reason::Move);
        self.state.reach(slot);
        Ok(())
    }
}
