//! The `ofi` provider: links over a libfabric provider's reliable datagrams, for the fabrics that
//! only their vendors can drive.
//!
//! A link starts as a socket, which admits the peer and carries the two libfabric addresses. It
//! then stays open, to wake a peer that sleeps and so that the peer's kernel reports its death.
//! Frames are copied into packets, of which a window may be on their way. Only sends and receives
//! are asked of libfabric, which every provider has.

mod bell;
mod choice;
mod inbox;
mod lease;
mod library;
mod link;
mod links;
mod lockstep;
mod outgoing;
mod packets;
mod port;
mod roster;
mod station;
mod wire;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use self::{lease::Lease, links::Links};
use super::{
    contract::{Body, Costs, Descriptors, LinkIndex, Sink, Slot, Transport},
    slowness::warn_of_slowness,
    sockets::{Identity, Switchboard},
    tcp::{Bound, Interfaces},
};
use crate::{
    address::{Address, Offers},
    buffer::Buffer,
    error::Result,
    frame::{Header, MAX_BODY},
    settings::Settings,
};

const COSTS: Costs = Costs { frame: 16 << 10, eager: 64 << 10 };
const PIECE: usize = 60 << 10;
/// Polls between two looks at the sockets, while a link is being admitted and otherwise.
const QUIET_POLLS: [u32; 2] = [8, 1024];
/// Nothing on the fabric ends a sleep, so naps are short after traffic, and grow with the silence.
const NAPS: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(10)];
/// After this much silence with nothing to wait for, it sleeps until it is rung.
const AFTERGLOW: Duration = Duration::from_millis(2);

/// The libfabric endpoint and the listener, which exist before the address that names them.
pub(crate) struct Opening {
    station: Lease,
    bound: Bound,
}

impl Opening {
    pub fn new(settings: &Settings) -> Result<Self> {
        let providers = choice::candidates(settings)?;
        let bound = Bound::new(settings, None, Offers::empty())?;
        let station = Lease::new(providers, &bound.interfaces);
        // One that was asked for fails the endpoint, which says it all.
        if let (Err(why), None, None) = (&station, &settings.providers, &settings.ofi) {
            warn_of_slowness(why);
        }
        Ok(Self { station: station?, bound })
    }

    pub fn advertise(&self, address: Address) -> Address {
        self.bound.name_ips(address).with_ofi(self.bound.port)
    }

    /// The provider, and what it uses in words.
    pub fn serve(self, me: Arc<Identity>, settings: &Settings) -> Result<(Ofi, String)> {
        let Self { station, bound: Bound { listeners, interfaces, .. } } = self;
        let board = Switchboard::new(listeners, me, settings.timeout)?;
        let links = Links::new(board, settings.timeout, &mut station.lock());
        let detail = station.lock().describe();
        Ok((Ofi { quiet_polls: 0, links, busy_at: Instant::now(), interfaces, station }, detail))
    }
}

pub(crate) struct Ofi {
    /// Polls left until the next that looks at the sockets.
    quiet_polls: u32,
    links: Links,
    /// When something last happened.
    busy_at: Instant,
    interfaces: Interfaces,
    /// Other endpoints of the process may use it too, so unlike other providers this takes a lock.
    station: Lease,
}

impl Ofi {
    #[inline(never)]
    fn work(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        let (links, station) = (&mut self.links, &mut *self.station.lock());
        links.round += 1;
        let mut happened = links.post_held(station);
        if thorough || self.quiet_polls == 0 {
            happened |= links.ask_switchboard(sink, station);
            self.quiet_polls = QUIET_POLLS[usize::from(!links.board.unfinished())];
        }
        self.quiet_polls -= 1;
        let reaped = links.count > 0 && station.reap();
        happened |= reaped | links.deliver(sink, station);
        if happened || !links.listed.is_empty() {
            let now = Instant::now();
            happened |= links.tend((now, !reaped), sink, station);
            if happened {
                self.busy_at = now;
            }
        }
        happened
    }
}

impl Transport for Ofi {
    fn routes(&self, to: &Address) -> usize {
        usize::from(to.ofi_port().is_some())
    }

    fn dial(&mut self, to: &Address, _route: usize, slot: Slot) -> LinkIndex {
        self.quiet_polls = 0;
        let places = self.interfaces.candidates(to, to.ofi_port());
        self.links.board.dial(places.into_iter().map(Into::into).collect(), to, slot)
    }

    fn close(&mut self, link: LinkIndex) {
        self.links.remove(link, &mut self.station.lock());
        self.links.board.close(link);
    }

    fn costs(&self, _link: LinkIndex) -> Costs {
        COSTS
    }

    fn longest(&self) -> usize {
        MAX_BODY
    }

    fn piece(&mut self, _link: LinkIndex, _transfer: &Buffer, _left: usize) -> usize {
        PIECE
    }

    fn send(&mut self, link: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        self.links.send(link, (header, body), &mut self.station.lock())
    }

    fn flush(&mut self) {
        self.links.round += 1;
        if !self.links.listed.is_empty() && self.links.post_held(&mut self.station.lock()) {
            self.busy_at = Instant::now();
        }
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        if self.links.count == 0 && self.quiet_polls > 0 && !thorough {
            self.quiet_polls -= 1;
            return false;
        }
        self.work(sink, thorough)
    }

    #[inline]
    fn unfinished(&self) -> bool {
        !self.links.listed.is_empty() || self.links.board.unfinished()
    }

    fn drained(&mut self) -> bool {
        self.flush();
        !self.links.owe_anything()
    }

    fn doze(&mut self) -> Option<Duration> {
        let silence = self.busy_at.elapsed();
        let polls = !self.links.listed.is_empty() || (self.links.count > 0 && silence < AFTERGLOW);
        let nap = polls.then(|| (silence / 4).clamp(NAPS[0], NAPS[1]));
        nap.into_iter().chain(self.links.board.doze()).min()
    }

    // A ring has to wake even a progress thread that has nothing to do.
    fn descriptors(&self) -> Option<Descriptors<'_>> {
        let both = self.links.board.descriptors().traffic;
        Some(Descriptors { doorstep: both, traffic: both })
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        self.links.leave(&mut self.station.lock());
    }
}
