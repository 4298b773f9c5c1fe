//! Incoming connections, from the listener to their admission.
//!
//! Strangers can hold [`MAX_VISITORS`] descriptors and no more. Whoever is shown out for being slow
//! is asked to dial again, so a real peer loses only time.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    time::{Duration, Instant},
};

use mio::{Events, Interest, Poll, Token, unix::SourceFd};
use rustix::event::{PollFd, PollFlags, Timespec};
use slab::Slab;
use socket2::Socket;

use super::{
    channel::{Channel, Stop, hang_up},
    handshake::{Handshake, Refusal, Reply},
    office::Office,
    options,
};
use crate::address::Address;

/// Tokens below this one are links; those above it are visitors.
pub(super) const LISTENERS: Token = Token(1 << 30);
pub(super) const MAX_VISITORS: usize = 64;
/// How long a visitor keeps its place while others wait, before and after a valid hello.
const GRACE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];
const PAUSE: Duration = Duration::from_millis(20);
/// How long connections wait for a free descriptor before they are told that there is none.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Door {
    listeners: Vec<Socket>,
    /// Watches the listeners alone.
    doorstep: Poll,
    rings: Events,
    visitors: Slab<Visitor>,
    /// When to accept again, if connections were left waiting.
    resume: Option<Instant>,
    starved_since: Option<Instant>,
    /// A descriptor to give up in order to tell a dialer that there are no others.
    spare: Option<Socket>,
}

struct Visitor {
    channel: Channel,
    handshake: Option<Handshake>,
    since: Instant,
}

impl Door {
    pub fn new(listeners: Vec<Socket>, office: &Office) -> io::Result<Self> {
        let doorstep = Poll::new()?;
        for listener in &listeners {
            listener.set_nonblocking(true)?;
            for registry in [office.registry(), doorstep.registry()] {
                let source = &mut SourceFd(&listener.as_raw_fd());
                registry.register(source, LISTENERS, Interest::READABLE)?;
            }
        }
        Ok(Self {
            doorstep,
            rings: Events::with_capacity(listeners.len().max(1)),
            visitors: Slab::new(),
            resume: None,
            starved_since: None,
            spare: listeners.first().map(Socket::try_clone).transpose()?,
            listeners,
        })
    }

    pub fn doorstep(&self) -> BorrowedFd<'_> {
        self.doorstep.registry().as_fd()
    }

    pub fn is_busy(&self) -> bool {
        !self.visitors.is_empty() || self.resume.is_some()
    }

    /// When to call [`Self::tend`] even if no socket stirs.
    pub fn alarm(&self, office: &Office) -> Option<Instant> {
        let expiries = self.visitors.iter().map(|(_, visitor)| visitor.since + office.timeout);
        expiries.chain(self.resume).min()
    }

    /// Shows out visitors that overstayed, and accepts new ones as far as there is room.
    pub fn tend(&mut self, office: &Office, now: Instant) {
        while self.evict(office, now, |_| office.timeout) {}
        // Connections that are left waiting must not keep the doorstep readable.
        let _ = self.doorstep.poll(&mut self.rings, Some(Duration::ZERO));
        if self.spare.is_none() {
            self.spare = self.listeners.first().and_then(|listener| listener.try_clone().ok());
        }
        self.resume = None;
        for listener in 0..self.listeners.len() {
            // A flood of connections must not hold up the poll.
            if (0..2 * MAX_VISITORS).all(|_| self.accept(listener, office, now)) {
                self.resume = Some(now);
            }
        }
        if self.resume.is_none() {
            self.starved_since = None;
        }
    }

    /// Deals with one waiting connection, and says whether to go on.
    fn accept(&mut self, listener: usize, office: &Office, now: Instant) -> bool {
        // `accept` reports a lack of descriptors even when nobody waits, so look first.
        let mut waiting = [PollFd::new(&self.listeners[listener], PollFlags::IN)];
        if rustix::event::poll(&mut waiting, Some(&Timespec::default())) == Ok(0) {
            return false;
        }
        let grace = |visitor: &Visitor| GRACE[usize::from(visitor.handshake.is_some())];
        if self.visitors.len() < MAX_VISITORS || self.evict(office, now, grace) {
            match self.listeners[listener].accept() {
                Ok((socket, from)) => {
                    self.starved_since = None;
                    if let Err(cause) = self.let_in(socket, !from.is_unix(), office, now) {
                        tracing::debug!("dropped a new connection: {cause}");
                    }
                    return true;
                }
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return false,
                Err(cause) if options::is_out_of_files(&cause) => {
                    if self.evict(office, now, grace) || self.turn_away(listener, &cause, now) {
                        return true;
                    }
                }
                Err(cause) => tracing::debug!("cannot accept a connection: {cause}"),
            }
        }
        self.resume = Some(now + PAUSE);
        false
    }

    fn let_in(
        &mut self,
        socket: Socket,
        tcp: bool,
        office: &Office,
        now: Instant,
    ) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        if tcp {
            options::tune_tcp(&socket, office.timeout)?;
        }
        let token = Token(LISTENERS.0 + 1 + self.visitors.vacant_key());
        let channel = Channel::new(socket, office.registry(), token)?;
        self.visitors.insert(Visitor { channel, handshake: None, since: now });
        Ok(())
    }

    /// Out of descriptors for long, fails a dialer rather than leave it waiting for ever.
    fn turn_away(&mut self, listener: usize, cause: &io::Error, now: Instant) -> bool {
        let since = *self.starved_since.get_or_insert_with(|| {
            tracing::warn!("cannot accept a connection: {}", options::describe(cause));
            now
        });
        if now < since + PATIENCE || self.spare.take().is_none() {
            return false;
        }
        let listener = &self.listeners[listener];
        let notice = Reply::refusing(Refusal::OutOfFiles(options::file_limit()));
        let told = listener.accept().map(|(socket, _)| Channel::send_on(&socket, &notice)).is_ok();
        self.spare = listener.try_clone().ok();
        told
    }

    /// Shows out the visitor that is furthest past its `allowance`, if any is.
    fn evict(
        &mut self,
        office: &Office,
        now: Instant,
        allowance: impl Fn(&Visitor) -> Duration,
    ) -> bool {
        let ends = self.visitors.iter().map(|(key, v)| (v.since + allowance(v), key));
        let Some((_, key)) = ends.min().filter(|&(end, _)| end <= now) else { return false };
        let Visitor { channel, .. } = self.visitors.remove(key);
        channel.send(&Reply::refusing(Refusal::Again));
        hang_up(channel.socket, office.registry());
        true
    }

    /// Advances the handshake of the visitor with `token`. Returns it once it is admitted.
    pub fn serve(
        &mut self,
        token: Token,
        office: &mut Office,
        admits: impl FnOnce(&Address) -> bool,
    ) -> Option<(Socket, Address)> {
        let key = token.0 - LISTENERS.0 - 1;
        let outcome = self.visitors.get_mut(key)?.advance(office, admits).transpose()?;
        let Visitor { channel, .. } = self.visitors.remove(key);
        match outcome {
            Ok(address) => return Some((channel.socket, address)),
            Err(Stop::Refused(why)) => {
                let from = channel.socket.peer_addr().ok().and_then(|from| from.as_socket());
                tracing::info!(?from, ?why, "refused a connection");
                channel.send(&Reply::refusing(why));
            }
            Err(_) => {}
        }
        hang_up(channel.socket, office.registry());
        None
    }
}

impl Visitor {
    fn advance(
        &mut self,
        office: &mut Office,
        admits: impl FnOnce(&Address) -> bool,
    ) -> Result<Option<Address>, Stop> {
        let Some(handshake) = &self.handshake else {
            let Some(hello) = self.channel.receive_checked()? else { return Ok(None) };
            let nonce = office.nonces.next();
            let (handshake, challenge) = Handshake::challenge(&office.me, &hello, nonce)?;
            self.channel.send(&challenge);
            self.handshake = Some(handshake);
            return self.advance(office, admits);
        };
        let Some(proof) = self.channel.receive()? else { return Ok(None) };
        let (verdict, admitted) = handshake.judge(&office.me, &proof)?;
        if admitted.as_ref().is_some_and(|address| !admits(address)) {
            return Err(Refusal::Full.into());
        }
        self.channel.send(&verdict);
        admitted.map(Some).ok_or(Refusal::OtherJob.into())
    }
}
