//! A provider's sockets: it turns dials and incoming connections into admitted links, and says when
//! those stir.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd},
    sync::Arc,
    time::{Duration, Instant},
};

use mio::{Events, Poll, Token, unix::SourceFd};
use slab::Slab;
use socket2::{SockAddr, Socket};

use super::{
    channel::{BOTH_WAYS, hang_up},
    dial::Dial,
    door::{Door, LISTENERS},
    handshake::Identity,
    office::Office,
    options::failure,
};
use crate::{
    address::Address,
    error::{Error, Result},
    provider::contract::{Descriptors, LinkIndex, Slot},
};

#[derive(Debug)]
pub(crate) enum Event {
    /// The peer at `address` is admitted. Read from the link now: no `Ready` need follow for what
    /// has already arrived. The acceptor's side is up first.
    Up { link: LinkIndex, dialed: Option<Slot>, address: Address },
    /// A dial failed. Its index stays reserved until it is closed.
    Failed { link: LinkIndex, slot: Slot, why: Error },
    /// A link that is up may have turned readable or writable, or been hung up. Edge-triggered.
    Ready { link: LinkIndex },
}

enum Line {
    Dialing(Box<Dial>),
    Up(Socket),
    Failed,
}

pub(crate) struct Switchboard {
    office: Office,
    door: Door,
    lines: Slab<Line>,
    dials: usize,
    /// No dial needs attention before this, unless its socket stirs.
    dial_alarm: Option<Instant>,
    /// Outcomes of dials that ended within `dial`.
    early: Vec<Event>,
    /// An `Option` only so that a poll can borrow it.
    stirred: Option<Events>,
    unfinished: bool,
}

impl Switchboard {
    /// `listeners` are bound and listening. `timeout` is how long a silent host is given.
    pub fn new(listeners: Vec<Socket>, me: Arc<Identity>, timeout: Duration) -> Result<Self> {
        let failed = |cause| failure("watch sockets", &cause);
        let office = Office::new(Poll::new().map_err(failed)?, me, timeout)?;
        Ok(Self {
            door: Door::new(listeners, &office).map_err(failed)?,
            office,
            lines: Slab::new(),
            dials: 0,
            dial_alarm: None,
            early: Vec::new(),
            stirred: Some(Events::with_capacity(256)),
            unfinished: false,
        })
    }

    /// Starts a link to `to`, trying `candidates` in order. A later poll reports the outcome.
    pub fn dial(&mut self, candidates: Vec<SockAddr>, to: &Address, slot: Slot) -> LinkIndex {
        let link = self.lines.vacant_key();
        let dial = Dial::new(candidates, to.clone(), slot, Token(link));
        self.lines.insert(Line::Dialing(Box::new(dial)));
        self.dials += 1;
        let outcome = self.advance(link, Instant::now());
        self.early.extend(outcome);
        self.unfinished = true;
        link as LinkIndex
    }

    /// Adds what happened to `events`, without waiting. An idle poll is one system call.
    pub fn poll(&mut self, events: &mut Vec<Event>) {
        self.poll_admitting(events, |_, _| true);
    }

    /// The same, but a peer gets in only if `admits` agrees, given how many this poll has let in.
    pub fn poll_admitting(
        &mut self,
        events: &mut Vec<Event>,
        mut admits: impl FnMut(&Address, usize) -> bool,
    ) {
        let mut ahead = 0;
        events.append(&mut self.early);
        let Some(mut stirred) = self.stirred.take() else { return };
        // With no wait there is nothing to interrupt, and no other failure is possible.
        let _ = self.office.poll.poll(&mut stirred, Some(Duration::ZERO));
        let mut knocked = false;
        for token in stirred.iter().map(|event| event.token()) {
            events.extend(match self.lines.get(token.0) {
                Some(Line::Up(_)) => Some(Event::Ready { link: token.0 as LinkIndex }),
                Some(_) => self.advance(token.0, Instant::now()),
                None if token > LISTENERS => {
                    self.admit(token, |address| admits(address, ahead)).inspect(|_| ahead += 1)
                }
                None => {
                    knocked |= token == LISTENERS;
                    None
                }
            });
        }
        self.stirred = Some(stirred);
        if knocked || self.unfinished {
            self.keep_time(knocked, events);
        }
    }

    /// The socket of a link that is up and not yet closed.
    #[inline]
    pub fn socket(&self, link: LinkIndex) -> &Socket {
        match &self.lines[link as usize] {
            Line::Up(socket) => socket,
            _ => unreachable!("link {link} is not up"),
        }
    }

    /// Stops watching a link that is up: no `Ready` comes, and no descriptor shows its traffic.
    pub fn mute(&self, link: LinkIndex) {
        // This fails only if it is muted already.
        let _ = self.office.registry().deregister(&mut SourceFd(&self.socket(link).as_raw_fd()));
    }

    /// Watches a muted link again. A `Ready` follows if it is readable or writable now.
    pub fn unmute(&self, link: LinkIndex) -> io::Result<()> {
        let source = &mut SourceFd(&self.socket(link).as_raw_fd());
        self.office.registry().register(source, Token(link as usize), BOTH_WAYS)
    }

    /// Ends a link or a dial, and frees its index.
    pub fn close(&mut self, link: LinkIndex) {
        match self.lines.try_remove(link as usize) {
            Some(Line::Up(socket)) => hang_up(socket, self.office.registry()),
            Some(Line::Dialing(dial)) => {
                self.dials -= 1;
                dial.end(&self.office);
            }
            _ => {}
        }
        self.early.retain(|event| {
            let (Event::Up { link: of, .. }
            | Event::Failed { link: of, .. }
            | Event::Ready { link: of }) = event;
            *of != link
        });
        self.take_stock();
    }

    /// Whether dials or handshakes are under way. They may last, as a peer may be stopped, but
    /// [`Self::doze`] and the traffic descriptor cover them.
    #[inline]
    pub fn unfinished(&self) -> bool {
        self.unfinished
    }

    /// The longest safe sleep on the traffic descriptor.
    pub fn doze(&mut self) -> Option<Duration> {
        if !self.early.is_empty() {
            return Some(Duration::ZERO);
        }
        let alarm = self.dial_alarm.into_iter().chain(self.door.alarm(&self.office)).min();
        alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()))
    }

    pub fn descriptors(&self) -> Descriptors<'_> {
        Descriptors { doorstep: self.door.doorstep(), traffic: self.office.registry().as_fd() }
    }

    fn keep_time(&mut self, knocked: bool, events: &mut Vec<Event>) {
        let now = Instant::now();
        if knocked || self.door.alarm(&self.office).is_some_and(|alarm| alarm <= now) {
            self.door.tend(&self.office, now);
        }
        if self.dial_alarm.take_if(|alarm| *alarm <= now).is_some() {
            events.extend((0..self.lines.capacity()).filter_map(|link| self.advance(link, now)));
        }
        self.take_stock();
    }

    fn take_stock(&mut self) {
        self.dial_alarm = self.dial_alarm.filter(|_| self.dials > 0);
        self.unfinished = self.dials > 0 || self.door.is_busy() || !self.early.is_empty();
    }

    /// Advances `link` if it is a dial.
    fn advance(&mut self, link: usize, now: Instant) -> Option<Event> {
        let line = self.lines.get_mut(link)?;
        let Line::Dialing(dial) = line else { return None };
        let Some(outcome) = dial.advance(&mut self.office, now) else {
            self.dial_alarm = self.dial_alarm.into_iter().chain(dial.alarm()).min();
            return None;
        };
        let (link, slot) = (link as LinkIndex, dial.slot);
        let (next, event) = match outcome {
            Ok(socket) => {
                (Line::Up(socket), Event::Up { link, dialed: Some(slot), address: dial.to.clone() })
            }
            Err(why) => (Line::Failed, Event::Failed { link, slot, why }),
        };
        if let Line::Dialing(dial) = mem::replace(line, next) {
            dial.end(&self.office);
        }
        self.dials -= 1;
        Some(event)
    }

    fn admit(&mut self, visitor: Token, admits: impl FnOnce(&Address) -> bool) -> Option<Event> {
        let (socket, address) = self.door.serve(visitor, &mut self.office, admits)?;
        let (link, registry) = (self.lines.vacant_key(), self.office.registry());
        let source = &mut SourceFd(&socket.as_raw_fd());
        if let Err(cause) = registry.reregister(source, Token(link), BOTH_WAYS) {
            tracing::warn!("cannot watch the link from {address:?}: {cause}");
            hang_up(socket, registry);
            return None;
        }
        self.lines.insert(Line::Up(socket));
        Some(Event::Up { link: link as LinkIndex, dialed: None, address })
    }
}
