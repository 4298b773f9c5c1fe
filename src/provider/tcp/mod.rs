//! The `tcp` provider: a connection per link, made on demand.
//!
//! System calls are the whole cost, so it makes few. The first frame on a link in each round (the
//! time between two polls) leaves at once; later ones wait to share a write. The links that were
//! last active are read directly, and the others only when the switchboard says so.

mod bound;
#[cfg(any(test, feature = "fuzz"))]
pub(super) mod fuzz;
mod habit;
mod inbox;
mod interfaces;
mod link;
mod outbox;
mod polling;
mod rails;
#[cfg(test)]
mod tests;
mod watchdog;

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use {
    bound::Bound,
    interfaces::{Interfaces, any_like},
};

use self::{link::Link, outbox::Outbox, rails::Adapters};
use super::{
    contract::{Body, Costs, Descriptors, LinkIndex, Sink, Slot, Transport},
    pool::Pool,
    sockets::{Event, Identity, Switchboard},
};
use crate::{
    address::{Address, Offers},
    buffer::Buffer,
    error::Result,
    frame::{Header, MAX_BODY},
    settings::{ProviderName, Settings},
};

/// Up to this, copying a body costs less than a system call of its own would.
const SMALL_BODY: usize = 16 << 10;
/// A burst is written out whenever this much is held.
const BATCH: usize = 48 << 10;
/// Long frames that follow each other this closely are a burst, with no other work between them.
const BURST_GAP: Duration = Duration::from_micros(25);
/// A message in pieces is read straight into its buffer, and long writes are the cheapest.
const COSTS: Costs = Costs { frame: SMALL_BODY, eager: MAX_BODY };
/// For payloads that are packed first: small enough to stay in cache.
const PACKED_PIECE: usize = 60 << 10;
/// Nothing wakes a sleeper when bytes are acknowledged.
const DRAIN_NAP: Duration = Duration::from_millis(1);

/// What becomes of receipts that wait for a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Receipts {
    MayWait,
    Leave,
}

pub(crate) struct Tcp {
    /// Polls left until the next that does any work.
    idle_polls: u32,
    /// Working polls left until the next that asks the switchboard.
    direct_polls: u32,
    round: u64,
    board: Switchboard,
    /// By index; `None` unless the link is up.
    links: Vec<Option<Link>>,
    links_up: usize,
    /// Links with bytes in their outbox, and perhaps some that have just written them.
    holding: Vec<LinkIndex>,
    /// Links that every poll reads: those not yet read dry, and the last few that were.
    active: Vec<LinkIndex>,
    /// When to look for silent hosts; `None` while all is acknowledged.
    patrol: Option<Instant>,
    draining: bool,
    events: Vec<Event>,
    scratch: Vec<u8>,
    pool: Pool,
    interfaces: Interfaces,
    adapters: Adapters,
    timeout: Duration,
    /// The least that any link has been given.
    shortest_timeout: Duration,
    /// If not, it only listens, so that peers can tell whether this endpoint lives.
    carries: bool,
    /// Those that `udp` has not taken.
    _datagram_sockets: Vec<UdpSocket>,
}

impl Tcp {
    /// Starts to listen: at `serve`, or else where the settings say.
    pub fn bind(settings: &Settings, serve: Option<SocketAddr>) -> Result<Bound> {
        let mut offers = Offers::empty();
        offers.set(Offers::TCP, settings.allows(ProviderName::Tcp));
        offers.set(Offers::UDP, settings.allows(ProviderName::Udp));
        Bound::new(settings, serve, offers)
    }

    pub fn new(bound: Bound, me: Arc<Identity>, settings: &Settings) -> Result<Self> {
        Ok(Self {
            idle_polls: 0,
            direct_polls: 0,
            round: 1,
            board: Switchboard::new(bound.listeners, me, settings.timeout)?,
            links: Vec::new(),
            links_up: 0,
            holding: Vec::new(),
            active: Vec::new(),
            patrol: None,
            draining: false,
            events: Vec::new(),
            scratch: vec![0; inbox::SCRATCH],
            pool: Pool::default(),
            interfaces: bound.interfaces,
            adapters: Adapters::default(),
            timeout: settings.timeout,
            shortest_timeout: settings.timeout,
            carries: settings.allows(ProviderName::Tcp),
            _datagram_sockets: bound.datagram_sockets,
        })
    }

    /// Forgets a link, apart from its socket.
    fn retire(&mut self, index: LinkIndex) -> Option<Link> {
        let link = self.links.get_mut(index as usize)?.take()?;
        self.links_up -= 1;
        if link.holding {
            self.holding.retain(|&other| other != index);
        }
        if link.active {
            self.active.retain(|&other| other != index);
        }
        Some(link)
    }

    /// Has the next poll read the link.
    #[inline]
    fn activate(&mut self, index: LinkIndex) {
        let Some(link) = &mut self.links[index as usize] else { return };
        (link.misses, self.idle_polls) = (0, 0);
        if !link.active {
            link.active = true;
            self.active.push(index);
        }
    }

    #[cold]
    fn break_link(&mut self, index: LinkIndex, cause: io::Error) {
        if let Some(link) = &mut self.links[index as usize] {
            (link.broken, link.outbox) = (Some(cause), Outbox::default());
        }
        self.activate(index);
    }

    /// Writes what the links hold, as far as their sockets have room. Says whether any had.
    fn write_held(&mut self, receipts: Receipts) -> bool {
        let (mut wrote, mut next) = (false, 0);
        while let Some(&index) = self.holding.get(next) {
            let link = self.links[index as usize].as_mut().expect("only links that are up hold");
            let mut outcome = Ok(());
            if receipts == Receipts::Leave {
                link.habit.give_up(Instant::now);
            }
            if link.outbox.len() > 0
                && !link.outbox.blocked
                && !link.habit.keeps_waiting(Instant::now)
            {
                outcome = link.outbox.flush(self.board.socket(index), &mut self.pool);
                wrote = true;
            }
            link.holding = link.outbox.len() > 0 && outcome.is_ok();
            if link.holding {
                next += 1;
            } else {
                self.holding.swap_remove(next);
            }
            if let Err(cause) = outcome {
                self.break_link(index, cause);
            }
        }
        wrote
    }
}

impl Transport for Tcp {
    // The last route is a race among all the peer's addresses.
    fn routes(&self, to: &Address) -> usize {
        if self.carries && to.tcp_port().is_some() { usize::from(self.rails(to)) + 1 } else { 0 }
    }

    fn rails(&self, to: &Address) -> u8 {
        self.adapters.rails(&self.interfaces, to).len() as u8
    }

    fn rail(&self, link: LinkIndex) -> Option<u8> {
        self.links.get(link as usize)?.as_ref()?.rail
    }

    fn dial(&mut self, to: &Address, route: usize, slot: Slot) -> LinkIndex {
        (self.idle_polls, self.direct_polls) = (0, 0);
        let mut candidates = self.interfaces.candidates(to, to.tcp_port());
        if let Some(&rail) = self.adapters.rails(&self.interfaces, to).get(route) {
            candidates.retain(|place| place.ip() == rail);
        }
        self.board.dial(candidates.into_iter().map(Into::into).collect(), to, slot)
    }

    fn close(&mut self, link: LinkIndex) {
        self.retire(link);
        self.board.close(link);
    }

    fn costs(&self, _link: LinkIndex) -> Costs {
        COSTS
    }

    fn longest(&self) -> usize {
        MAX_BODY
    }

    fn piece(&mut self, link: LinkIndex, transfer: &Buffer, _left: usize) -> usize {
        match self.links.get(link as usize) {
            Some(Some(link)) if transfer.start().is_some() => link.outbox.piece(),
            _ => PACKED_PIECE,
        }
    }

    fn send(&mut self, index: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        let Some(Some(link)) = self.links.get_mut(index as usize) else { return false };
        if link.outbox.blocked || link.broken.is_some() {
            return false;
        }
        let first = link.round != self.round;
        let receipt = header.flags & Header::RECEIPT != 0;
        if !receipt {
            link.habit.on_frame(Instant::now);
        }
        let waits = receipt && link.outbox.len() == 0 && link.habit.is_established();
        let followed = body.is_followed() || waits;
        if !followed {
            link.round = self.round;
        }
        link.unconfirmed = true;
        let (socket, pool) = (self.board.socket(index), &mut self.pool);
        let outcome = match body.as_slice() {
            Some(bytes) if bytes.len() > SMALL_BODY => {
                let in_burst =
                    link.wrote_long_at.is_some_and(|at| !first && at.elapsed() < BURST_GAP);
                let outcome = link.outbox.send_through(socket, header, bytes, in_burst, pool);
                link.wrote_long_at = Some(Instant::now());
                outcome
            }
            _ => {
                link.outbox.hold(header, body, pool);
                let due = (first && !followed) || link.outbox.len() >= BATCH;
                if due { link.outbox.flush(socket, pool).map(|()| true) } else { Ok(true) }
            }
        };
        if receipt {
            link.habit.on_receipt(Instant::now(), link.inbox.latest_len, waits);
        }
        if link.outbox.len() > 0 && !link.holding {
            link.holding = true;
            self.holding.push(index);
        } else if link.outbox.len() == 0 && self.holding.pop_if(|last| *last == index).is_some() {
            link.holding = false;
        }
        if first {
            // An answer is likely.
            self.activate(index);
            self.start_patrol();
        }
        outcome.unwrap_or_else(|cause| {
            self.break_link(index, cause);
            // A cursor has been read, so its frame counts as taken.
            body.as_slice().is_none()
        })
    }

    fn flush(&mut self) {
        self.round += 1;
        self.write_held(Receipts::MayWait);
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        if self.idle_polls > 0 && !thorough {
            self.idle_polls -= 1;
            return false;
        }
        self.work(sink, thorough)
    }

    #[inline]
    fn unfinished(&self) -> bool {
        !self.holding.is_empty() || self.board.unfinished()
    }

    // Closing a socket with unread input resets it, which drops all that is unacknowledged.
    fn drained(&mut self) -> bool {
        self.write_held(Receipts::Leave);
        self.draining = !self.links.iter_mut().zip(0..).all(|(link, index)| {
            link.as_mut().is_none_or(|link| link.is_drained(self.board.socket(index)))
        });
        !self.draining
    }

    fn doze(&mut self) -> Option<Duration> {
        for at in 0..self.active.len() {
            let index = self.active[at];
            if let Some(link) = &mut self.links[index as usize] {
                link.unmute(index, &self.board);
            }
        }
        // An edge that was reported, and not followed by an empty read, will not come again.
        let unread = |&index: &LinkIndex| {
            self.links[index as usize]
                .as_ref()
                .is_some_and(|link| link.misses == 0 || link.broken.is_some())
        };
        if self.active.iter().any(unread) || self.write_held(Receipts::Leave) {
            return Some(Duration::ZERO);
        }
        let patrol = self.patrol.map(|at| at.saturating_duration_since(Instant::now()));
        let drain = std::mem::take(&mut self.draining).then_some(DRAIN_NAP);
        [self.board.doze(), patrol, drain].into_iter().flatten().min()
    }

    fn descriptors(&self) -> Option<Descriptors<'_>> {
        Some(self.board.descriptors())
    }
}
