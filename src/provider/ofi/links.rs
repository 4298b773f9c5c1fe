//! All the links of one tagwire endpoint, and what a poll does with them.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::{inbox::Tenant, link::Link, station::Station};
use crate::{
    error::{Error, ErrorKind},
    frame::{Body, Header},
    provider::{
        contract::{LinkIndex, Sink},
        pool::Pool,
        sockets::{self, Event, Switchboard},
    },
};

/// A link takes frames while no more than this many of its packets wait.
const BACKLOG: usize = 4;
/// A hang-up on the socket can overtake the last packets of a peer that exits without closing.
const STRAGGLERS: Duration = Duration::from_millis(5);

pub struct Links {
    /// By the switchboard's index; `None` while it dials, and once the link is down.
    all: Vec<Option<Link>>,
    pub count: usize,
    /// The links that are not at rest, and perhaps some that have just come to it.
    pub listed: Vec<LinkIndex>,
    pub board: Switchboard,
    pub round: u64,
    tenant: Tenant,
    timeout: Duration,
    events: Vec<Event>,
    stirred: Vec<LinkIndex>,
    pool: Pool,
}

impl Links {
    pub fn new(board: Switchboard, timeout: Duration, station: &mut Station) -> Self {
        Self {
            all: Vec::new(),
            count: 0,
            listed: Vec::new(),
            board,
            round: 1,
            tenant: station.inboxes.stirred.insert(Vec::new()),
            timeout,
            events: Vec::new(),
            stirred: Vec::new(),
            pool: Pool::default(),
        }
    }

    /// Gives the station back all that the endpoint has of it.
    pub fn leave(&mut self, station: &mut Station) {
        self.all.drain(..).flatten().for_each(|link| link.end(station));
        station.inboxes.stirred.remove(self.tenant);
    }

    /// Forgets a link, apart from its socket.
    pub fn remove(&mut self, index: LinkIndex, station: &mut Station) {
        if let Some(link) = self.all.get_mut(index as usize).and_then(Option::take) {
            self.count -= 1;
            self.listed.retain(|&other| other != index);
            link.end(station);
        }
    }

    /// The link, if there is one, which polls tend from now on.
    #[inline]
    fn list<'a>(
        all: &'a mut [Option<Link>],
        listed: &mut Vec<LinkIndex>,
        index: LinkIndex,
    ) -> Option<&'a mut Link> {
        let link = all.get_mut(index as usize)?.as_mut()?;
        if !mem::replace(&mut link.listed, true) {
            listed.push(index);
        }
        Some(link)
    }

    #[inline]
    pub fn send(
        &mut self,
        index: LinkIndex,
        (header, body): (&Header, &Body<'_>),
        station: &mut Station,
    ) -> bool {
        let Some(link) = Self::list(&mut self.all, &mut self.listed, index) else { return false };
        if link.broken.is_some() || link.greeting.is_some() || link.outgoing.queue.len() > BACKLOG {
            return false;
        }
        let outcome = link.push(header, body, station, &mut self.pool);
        link.check(outcome);
        // The first frame of a round leaves at once. Later ones wait to share a packet.
        let lone = !body.is_followed() && mem::replace(&mut link.round, self.round) != self.round;
        link.post(usize::from(!lone), station);
        true
    }

    /// Posts what the links hold, as far as they have room. Says whether any had.
    #[inline]
    pub fn post_held(&mut self, station: &mut Station) -> bool {
        let mut posted = false;
        for &index in &self.listed {
            posted |= self.all[index as usize].as_mut().expect("it is listed").post(0, station);
        }
        posted
    }

    pub fn owe_anything(&self) -> bool {
        let mut listed = self.listed.iter().filter_map(|&index| self.all[index as usize].as_ref());
        listed.any(|link| link.broken.is_none() && link.outgoing.owes())
    }

    /// Deals with dials, notes and hang-ups. Returns whether there were any.
    pub fn ask_switchboard(&mut self, sink: &mut impl Sink, station: &mut Station) -> bool {
        self.board.poll_admitting(&mut self.events, |address, ahead| sink.admits(address, ahead));
        let happened = !self.events.is_empty();
        for event in self.events.drain(..) {
            let index = match event {
                Event::Up { link: index, dialed, address } => {
                    let (mut link, socket) = (Link::new(address, dialed), self.board.socket(index));
                    let outcome = sockets::limit_silence(socket, Some(self.timeout))
                        .and_then(|()| link.begin((self.tenant, index), socket, station));
                    link.check(outcome);
                    self.all.resize_with(self.all.len().max(index as usize + 1), || None);
                    self.all[index as usize] = Some(link);
                    self.count += 1;
                    index
                }
                Event::Failed { link, slot, why } => {
                    sink.down(link, slot, why);
                    continue;
                }
                Event::Ready { link } => link,
            };
            if let Some(link) = Self::list(&mut self.all, &mut self.listed, index)
                && link.broken.is_none()
            {
                let outcome = link.read_socket(self.board.socket(index), station);
                link.check(outcome);
            }
        }
        happened
    }

    /// Delivers what the station has sorted for this endpoint. Returns whether it had anything.
    #[inline]
    pub fn deliver(&mut self, sink: &mut impl Sink, station: &mut Station) -> bool {
        mem::swap(&mut self.stirred, &mut station.inboxes.stirred[self.tenant]);
        let happened = !self.stirred.is_empty();
        for index in self.stirred.drain(..) {
            if let Some(link) = Self::list(&mut self.all, &mut self.listed, index) {
                let outcome = link.deliver(index, station, (sink, &mut self.pool));
                link.check(outcome);
            }
        }
        happened
    }

    /// Acts on the listed links' timers. Broken ones are reported if the station is `dry`.
    /// Returns whether any was.
    #[inline]
    pub fn tend(
        &mut self,
        (now, dry): (Instant, bool),
        sink: &mut impl Sink,
        station: &mut Station,
    ) -> bool {
        let mut ended = None;
        self.listed.retain(|&index| {
            let link = self.all[index as usize].as_mut().expect("it is listed");
            match &link.broken {
                // Others' traffic may keep the station from ever running dry.
                Some((_, since))
                    if now > *since + if dry { STRAGGLERS } else { 40 * STRAGGLERS } =>
                {
                    ended = Some(index)
                }
                Some(_) => {}
                None => {
                    let socket = self.board.socket(index);
                    let outcome = link.keep_time((now, self.timeout), socket, station);
                    link.check(outcome);
                }
            }
            link.listed = !link.is_at_rest();
            link.listed
        });
        ended.map(|index| self.bury(index, sink, station)).is_some()
    }

    #[cold]
    fn bury(&mut self, index: LinkIndex, sink: &mut impl Sink, station: &mut Station) {
        let link = self.all[index as usize].as_ref().expect("it is listed");
        let (cause, _) = link.broken.as_ref().expect("it is broken");
        let host = self.board.socket(index).peer_addr().ok().and_then(|at| at.as_socket());
        let host = host.map(|at| format!(" at host {} port {}", at.ip(), at.port()));
        let why = format!("the ofi link to the peer{} failed: {cause}", host.unwrap_or_default());
        let slot = link.slot;
        self.remove(index, station);
        match slot {
            Some(slot) => sink.down(index, slot, Error::new(ErrorKind::PeerLost, why)),
            None => {
                tracing::info!("{why}");
                self.board.close(index);
            }
        }
    }
}
