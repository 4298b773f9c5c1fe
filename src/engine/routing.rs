//! Which link carries a peer's lane: choosing, moving, striping, and giving up.
//!
//! Events from providers only note what happened. `Engine::route` decides, once no provider is
//! being polled.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{
    contact::Tie,
    state::{Engine, State},
    wire::{self, Checked, Violation, require},
};
use crate::{
    address::Address,
    error::{Error, ErrorKind},
    frame::{Body, Header},
    provider::{Link, contract::Slot},
};

/// Session numbers count up, but from anywhere after a restart, so only near ones can be compared.
const RECENT_SESSIONS: u32 = 1024;

impl State {
    /// Makes sure that there is a link to the peer, or that one is being sought.
    #[inline(always)]
    pub fn reach(&mut self, slot: Slot) {
        let session = &mut self.contacts[slot].session;
        if session.outlet.link().is_none() && !session.routing.redial {
            session.routing.redial = true;
            self.reconsider(slot);
        }
    }

    #[cold]
    pub fn reconsider(&mut self, slot: Slot) {
        self.contacts[slot].session.routing.changed = true;
        self.list(slot);
    }

    pub fn on_up(&mut self, link: Link, dialed: Option<Slot>, address: &Address) -> Slot {
        let slot = dialed.unwrap_or_else(|| self.contact(address));
        let contact = &mut self.contacts[slot];
        self.census.on_up(address.id());
        let session = &mut contact.session;
        if dialed.is_none() {
            self.census.add(link);
            session.routing.ties.push(Tie { link, ..Tie::default() });
        }
        let Some(tie) = session.tie(link) else { return slot };
        (tie.up, tie.fresh) = (true, true);
        if !session.outlet.started() {
            session.routing.provider = link.provider();
        }
        (session.routing.failed_dials, session.routing.silent) = (0, 0);
        self.reconsider(slot);
        slot
    }

    pub fn on_down(&mut self, link: Link, slot: Slot, why: Error) {
        let Some(&mut tie) = self.contacts[slot].session.tie(link) else { return };
        tracing::debug!(slot, ?link, %why, "link down");
        self.cut_ties(slot, |tie| tie.link == link);
        let contact = &mut self.contacts[slot];
        let (outlet, routing) = (&mut contact.session.outlet, &mut contact.session.routing);
        if routing.wanted == link {
            routing.wanted = Link::NONE;
        }
        let was_outlet = outlet.link() == link;
        if was_outlet {
            outlet.rewind();
            routing.doomed |= !outlet.keeps;
        }
        if tie.up {
            routing.breaks = routing.breaks.saturating_add(1);
            routing.redial = true;
        } else if why.kind() == ErrorKind::Busy && !tie.spare && !routing.rebuffed {
            // The peer would rather have datagrams. If they fail, it takes this route after all.
            (routing.rebuffed, routing.tried) = (true, routing.tried & !tie.bit());
            return self.reconsider(slot);
        } else if !tie.spare {
            routing.failed_dials = routing.failed_dials.saturating_add(1);
            routing.silent |= if tie.age >= 2 { tie.bit() } else { 0 };
        }
        let why = match why.kind() {
            ErrorKind::Busy => Error::new(ErrorKind::PeerLost, why.to_string()),
            _ => why,
        };
        // With several routes to try, the first one's failure says the most.
        if was_outlet
            || (outlet.link().is_none() && routing.failed_dials <= 1 && !routing.doomed)
            || why.kind() == ErrorKind::Access
        {
            contact.trouble = Some(Box::new(why));
        } else if let Some(earlier) =
            contact.trouble.as_mut().filter(|_| !tie.up && !outlet.started())
        {
            **earlier = Error::new(earlier.kind(), format!("{earlier}; {why}"));
        }
        self.reconsider(slot);
    }

    #[cold]
    pub fn on_violation(&mut self, link: Link, slot: Slot, Violation(what): Violation) {
        if self.contacts[slot].session.tie(link).is_some() {
            tracing::warn!(slot, "a peer broke the protocol: {what}");
            self.give_up(slot, format!("it broke the protocol with {what}"));
        }
    }

    fn give_up(&mut self, slot: Slot, why: impl Into<std::borrow::Cow<'static, str>>) {
        self.contacts[slot].trouble = Some(Box::new(Error::new(ErrorKind::PeerLost, why)));
        self.cut_ties(slot, |_| true);
        self.end_session(slot, ErrorKind::PeerLost);
    }

    /// A frame that steers the lane.
    #[cold]
    pub fn on_steering(&mut self, link: Link, slot: Slot, header: &Header) -> Checked {
        const RESTARTED: &str = "it restarted, or aborted its dealings with this endpoint";
        let (theirs, mine) = ((header.second >> 32) as u32, header.second as u32);
        let session = &mut self.contacts[slot].session;
        let Some(&mut tie) = session.tie(link) else { return Ok(()) };
        // A link that the peer gave up can be slower than the one that replaced it.
        let latest = session.latest_peer_number;
        let outrun = latest != 0 && (1..=RECENT_SESSIONS).contains(&latest.wrapping_sub(theirs));
        if outrun || (mine != 0 && mine != session.number) {
            self.on_down(
                link,
                slot,
                Error::new(ErrorKind::PeerLost, "it still deals with an earlier session"),
            );
            return Ok(());
        }
        if session.peer_number != 0 && session.peer_number != theirs {
            if tie.spoken {
                self.give_up(slot, RESTARTED);
                return Ok(());
            }
            self.contacts[slot].trouble =
                Some(Box::new(Error::new(ErrorKind::PeerLost, RESTARTED)));
            self.cut_ties(slot, |tie| tie.link != link);
            self.end_session(slot, ErrorKind::PeerLost);
        }
        let session = &mut self.contacts[slot].session;
        (session.peer_number, session.latest_peer_number) = (theirs, theirs);
        session.routing.breaks = 0;
        let tie = session.tie(link).expect("it was kept");
        let tie_was_heard = std::mem::replace(&mut tie.heard, true);
        match header.kind {
            wire::RESUME => {
                let follow = header.flags & wire::FOLLOW != 0 && !tie.retired;
                session.inlet.on_resume(link, header)?;
                if follow && session.outlet.link().is_some() && session.outlet.link() != link {
                    session.routing.wanted = link;
                }
            }
            wire::SKIP => session.inlet.on_skip(link, header.first),
            wire::ACK => session.outlet.on_ack(header.first)?,
            wire::DRAIN => session.inlet.on_drain(header.first),
            wire::RETIRE => tie.peer_retired = true,
            _ => require(false, "an unknown frame")?,
        }
        if self.closing {
            session.inlet.take_care();
        }
        if header.kind != wire::SKIP || !tie_was_heard {
            self.reconsider(slot);
        }
        Ok(())
    }
}

impl Engine {
    /// Acts on what has happened to the peer's links.
    #[cold]
    pub(super) fn route(&mut self, slot: Slot) {
        let session = &mut self.state.contacts[slot].session;
        session.routing.changed = false;
        if session.routing.doomed {
            return self.bury(slot);
        }
        self.weigh_fresh_links(slot);
        let session = &mut self.state.contacts[slot].session;
        // The dialer speaks first: its link may belong to a session that is not known yet.
        let may_move = session.tie(session.routing.wanted).is_some_and(|to| to.dialed || to.heard);
        if session.outlet.link().is_none() {
            self.find_link(slot);
        } else if !may_move || self.state.closing {
            session.outlet.cancel_drain();
        } else if session.outlet.drain() {
            let wanted = session.routing.wanted;
            self.move_lane(slot, wanted);
        }
        let rails = self.choose_rails(slot);
        self.retire_spare_links(slot, &rails);
    }

    /// When dials cross, both lanes settle on the link that the lower id dialed.
    fn prevails(&self, slot: Slot, tie: &Tie) -> bool {
        tie.dialed == (self.state.id < self.state.contacts[slot].address.id())
    }

    /// Decides whether the lane moves to a link that has come up.
    fn weigh_fresh_links(&mut self, slot: Slot) {
        for at in 0..self.state.contacts[slot].session.routing.ties.len() {
            let session = &mut self.state.contacts[slot].session;
            let fresh = std::mem::take(&mut session.routing.ties[at].fresh);
            let (tie, outlet) = (session.routing.ties[at], session.tie(session.outlet.link()));
            let Some(&mut outlet) = outlet.filter(|_| fresh) else { continue };
            let rail = self.providers.rail(tie.link);
            let better = if tie.link.provider() != outlet.link.provider() {
                tie.link.provider() < outlet.link.provider()
            } else if rail.is_some() && rail != self.providers.rail(outlet.link) {
                false
            } else {
                // Unless dials crossed, the newer link is there for a reason.
                self.prevails(slot, &tie) || !self.prevails(slot, &outlet)
            };
            if better || tie.requested {
                self.state.contacts[slot].session.routing.wanted = tie.link;
            }
        }
    }

    /// The links that the lane could take, best first.
    fn usable_links(&self, slot: Slot) -> SmallVec<Link, 4> {
        let ties = self.state.contacts[slot].session.routing.ties.iter().rev();
        let mut usable: SmallVec<_, 4> = ties.filter(|tie| tie.up && !tie.retired).collect();
        usable.sort_by_key(|tie| (tie.link.provider(), Reverse(self.prevails(slot, tie))));
        usable.iter().map(|tie| tie.link).collect()
    }

    fn find_link(&mut self, slot: Slot) {
        match self.usable_links(slot).first() {
            Some(&link) => self.move_lane(slot, link),
            None => self.seek_link(slot),
        }
    }

    /// Has the lane stripe over one link on each of its other rails, and returns those.
    fn choose_rails(&mut self, slot: Slot) -> SmallVec<Link, 4> {
        let outlet = &self.state.contacts[slot].session.outlet;
        let (own, mut chosen) = (outlet.link(), SmallVec::<Link, 4>::new());
        if own.is_none() || !outlet.keeps {
            return chosen;
        }
        for link in self.usable_links(slot) {
            let rail = self.providers.rail(link).filter(|&(of, _)| of == own.provider());
            if rail.is_some()
                && chosen.iter().chain([&own]).all(|&it| self.providers.rail(it) != rail)
            {
                chosen.push(link);
            }
        }
        let session = &mut self.state.contacts[slot].session;
        let mut ready = SmallVec::<Link, 4>::new();
        let greeting = wire::header(wire::ACK, 0, 0, session.numbers());
        for tie in &mut session.routing.ties {
            // The peer stripes over a link only once its dialer has spoken.
            if chosen.contains(&tie.link) && (tie.dialed || tie.heard || tie.spoken) {
                tie.striped = true;
                tie.spoken = tie.spoken || self.providers.send(tie.link, &greeting, &Body::of(&[]));
                ready.push(tie.link);
            }
        }
        session.outlet.set_rails(&ready);
        chosen
    }

    fn move_lane(&mut self, slot: Slot, link: Link) {
        tracing::debug!(slot, provider = self.providers.name(link.provider()), ?link, "lane moves");
        self.state.bank_tally(slot);
        let session = &mut self.state.contacts[slot].session;
        let tie = session.tie(link).expect("lanes move to known links");
        tie.spoken = true;
        let requested = tie.requested;
        session.routing.wanted = Link::NONE;
        session.routing.provider = link.provider();
        session.costs = self.providers.costs(link);
        // An acknowledgement may have been lost with the last link.
        session.inlet.ack_due |= session.outlet.started() || session.inlet.received() > 0;
        session.outlet.move_to(link, requested);
        if !session.outlet.keeps && self.has_spare(slot, link.provider()) {
            let contact = &mut self.state.contacts[slot];
            contact.session.outlet.start_keeping(self.providers.longest(&contact.address));
        }
    }

    /// A link is closed once both sides have said that they will never use it.
    fn retire_spare_links(&mut self, slot: Slot, rails: &[Link]) {
        let session = &mut self.state.contacts[slot].session;
        let (outlet, wanted, numbers) =
            (session.outlet.link(), session.routing.wanted, session.numbers());
        if outlet.is_none() {
            return;
        }
        for tie in &mut session.routing.ties {
            // Here too the dialer speaks first.
            let ours = tie.up && (tie.dialed || tie.heard || tie.spoken);
            if ours
                && !tie.retired
                && tie.link != outlet
                && tie.link != wanted
                && !rails.contains(&tie.link)
            {
                let header = wire::header(wire::RETIRE, 0, 0, numbers);
                tie.retired = self.providers.send(tie.link, &header, &Body::of(&[]));
                tie.spoken = true;
                session.routing.changed |= !tie.retired;
            }
        }
        self.state.cut_ties(slot, |tie| tie.retired && tie.peer_retired);
    }

    /// Declares the peer lost, after reading what it sent on any other link.
    pub(super) fn bury(&mut self, slot: Slot) {
        let number = self.state.contacts[slot].session.number;
        // Bounded, since a peer that lost only one link may still be sending on another.
        for _ in 0..1024 {
            let happened = self.poll_thoroughly();
            let linked = !self.state.contacts[slot].session.routing.ties.is_empty();
            if !happened || !(linked || self.providers.unfinished()) {
                break;
            }
        }
        let contact = &mut self.state.contacts[slot];
        let session = &contact.session;
        let found = !session.outlet.started() && session.routing.ties.iter().any(|tie| tie.up);
        if session.number != number || found {
            return;
        }
        let kind = contact
            .trouble
            .as_ref()
            .map(|why| why.kind())
            .filter(|&kind| kind == ErrorKind::Access);
        // An untouched link may be the peer's next life calling.
        self.state.cut_ties(slot, |tie| tie.dialed || tie.spoken || tie.heard);
        self.state.end_session(slot, kind.unwrap_or(ErrorKind::PeerLost));
    }
}
