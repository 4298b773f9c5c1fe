//! What the engine does about twice a second, as it has no clock to do it by.

use std::cmp::Reverse;

use super::{
    dialing::Reason,
    state::{Engine, State},
};
use crate::provider::{Class, contract::Slot};

/// How many senders that were never inserted are checked on at each tick.
const STRANGERS: usize = 16;
/// The most lanes that move at one tick, each way.
const MOVES: usize = 8;
/// Below this heat, a peer is not worth a connection.
const WARM: u16 = 32;
/// The ticks between two moves of one lane.
const REST: u8 = 8;

/// A lane that could move to a route of the other class.
struct Candidate {
    heat: u16,
    slot: Slot,
    route: u8,
}

impl State {
    /// Has the next tick check on a peer that is waited for with nothing posted.
    pub fn note_sought(&mut self, slot: Slot) {
        if self.census.of(Class::Datagram) > 0 {
            self.sought.insert(slot);
        }
    }
}

impl Engine {
    /// About half a second, or more, has passed.
    #[cold]
    pub fn tick(&mut self) {
        let census = &self.state.census;
        let (connected, datagram) = (census.of(Class::Connected), census.of(Class::Datagram));
        if connected + datagram == 0 {
            return;
        }
        (0..self.state.contacts.len() as Slot).for_each(|slot| self.age(slot));
        if datagram > 0 {
            self.check_on_peers();
        }
        if (datagram > 0 || self.state.census.excess() > 0) && !self.state.closing {
            self.rebalance();
        }
    }

    fn age(&mut self, slot: Slot) {
        let session = &mut self.state.contacts[slot].session;
        let routing = &mut session.routing;
        let frames = (session.outlet.sent() + session.inlet.received()) as u32;
        let recent = frames.wrapping_sub(std::mem::replace(&mut routing.frames, frames));
        routing.heat = (routing.heat / 2).saturating_add(recent.try_into().unwrap_or(u16::MAX));
        routing.rest = routing.rest.saturating_sub(1);
        routing.ties.iter_mut().for_each(|tie| tie.age = tie.age.saturating_add(1));
        let link = session.outlet.link();
        if link.is_none() && !routing.ties.is_empty() {
            self.state.reconsider(slot);
        } else if link.is_some() && recent == 0 && self.state.census.class(link) != Class::Local {
            routing.ties.shrink_to_fit();
            session.outlet.shrink();
            session.bulk.shrink();
            session.held.shrink();
        }
    }

    /// The settled lanes on a link of class `from`, and their best routes of class `to`.
    fn candidates(&self, from: Class, to: Class, least_heat: u16) -> Vec<Candidate> {
        let census = &self.state.census;
        let candidates = self.state.contacts.iter().zip(0..).filter_map(|(contact, slot)| {
            let (routing, link) = (&contact.session.routing, contact.session.outlet.link());
            let settled = routing.heat >= least_heat
                && routing.rest == 0
                && link.is_some()
                && routing.ties.iter().all(|tie| tie.up && census.class(tie.link) == from);
            // A connection is no gain if its provider is a worse one.
            let suits =
                |of| census.class_of(of) == to && (to == Class::Datagram || of < link.provider());
            let route =
                settled.then(|| self.providers.routes(&contact.address).position(suits))??;
            Some(Candidate { heat: routing.heat, slot, route: route as u8 })
        });
        candidates.collect()
    }

    /// Gives connections to the busiest peers, and takes them from idle ones if there is no room.
    fn rebalance(&mut self) {
        let mut hot = self.candidates(Class::Datagram, Class::Connected, WARM);
        let (room, excess) = (self.state.census.room(), self.state.census.excess());
        hot.sort_unstable_by_key(|it| Reverse(it.heat));
        hot.truncate(MOVES);
        let (admitted, waiting) = hot.split_at(room.min(hot.len()));
        admitted.iter().for_each(|it| self.relocate(it));
        if waiting.is_empty() && excess == 0 {
            return;
        }
        let mut cold = self.candidates(Class::Connected, Class::Datagram, 0);
        cold.sort_unstable_by_key(|it| it.heat);
        cold.truncate(MOVES);
        let (surplus, rest) = cold.split_at(excess.min(cold.len()));
        let outdone = rest.iter().zip(waiting).filter(|(cold, hot)| cold.heat < hot.heat / 2);
        surplus.iter().chain(outdone.map(|(cold, _)| cold)).for_each(|it| self.relocate(it));
    }

    fn relocate(&mut self, &Candidate { slot, route, .. }: &Candidate) {
        self.state.contacts[slot].session.routing.rest = REST;
        self.dial(slot, route, Reason::Move);
    }

    /// Nothing reports the death of a peer that is reached by datagrams, so ask after those that
    /// are waited for. Strangers get a turn too, or the dead ones would stay for ever.
    fn check_on_peers(&mut self) {
        let state = &mut self.state;
        let count = state.contacts.len();
        let swept = (state.swept..state.swept + STRANGERS).map(|at| (at % count) as Slot);
        state.swept = (state.swept + STRANGERS) % count;
        let receives = state.queues.iter().flat_map(|queues| queues.posted.iter());
        let awaited = (receives.map(|(_, pattern, _)| pattern.source))
            .chain(state.outbound.iter().map(|(_, operation)| operation.slot))
            .chain(state.inbound.iter().map(|(_, transfer)| transfer.slot))
            .chain(state.sought.drain())
            .chain(swept.filter(|&slot| state.contacts[slot].peer.is_none()));
        let mut last = Slot::MAX;
        for slot in awaited.filter(|&slot| (slot as usize) < count) {
            if std::mem::replace(&mut last, slot) != slot {
                let ties = state.contacts[slot].session.routing.ties.iter();
                ties.filter(|tie| tie.up).for_each(|tie| self.providers.expect(tie.link));
            }
        }
    }
}
