//! One outgoing link: a race among the places where the peer may be.

use std::{
    io, mem,
    time::{Duration, Instant},
};

use mio::Token;
use socket2::{SockAddr, Socket};

use super::{
    channel::{Channel, Stop, hang_up},
    handshake::{Handshake, Refusal},
    office::Office,
    options,
    suspicion::{STRANGER, Suspicion},
};
use crate::{
    address::Address,
    error::{Error, ErrorKind},
    provider::contract::Slot,
};

/// The head start of a candidate that has not connected.
const STAGGER: Duration = Duration::from_millis(250);
/// The head start of one that has: it is probably the peer, being slow.
const CONNECTED_STAGGER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);
/// A request to dial again can be lost to a reset, so a bare hang-up gets a few more tries.
const HANG_UPS: u8 = 3;

pub(super) struct Dial {
    pub to: Address,
    pub slot: Slot,
    token: Token,
    /// Those not yet tried, last first.
    candidates: Vec<SockAddr>,
    attempts: Vec<Attempt>,
    last_start: Instant,
}

struct Attempt {
    place: SockAddr,
    state: State,
    hang_ups: u8,
}

enum State {
    Waiting {
        until: Instant,
    },
    Connecting {
        channel: Channel,
        deadline: Instant,
    },
    /// A Unix socket has its owner in its name, and is above suspicion.
    Greeted(Channel, Handshake, Option<Suspicion>),
    Proved(Channel, Handshake),
    Admitted(Socket),
    Failed(Stop),
}

impl Dial {
    pub fn new(mut candidates: Vec<SockAddr>, to: Address, slot: Slot, token: Token) -> Self {
        candidates.reverse();
        Self { to, slot, token, candidates, attempts: Vec::new(), last_start: Instant::now() }
    }

    /// Does all that can be done now. Returns the outcome once there is one.
    pub fn advance(&mut self, office: &mut Office, now: Instant) -> Option<Result<Socket, Error>> {
        loop {
            // Only one attempt at a time may send its proof, or the peer would admit two. It goes
            // first, so that the others catch up if it fails.
            for index in self.proving().into_iter().chain(0..self.attempts.len()) {
                if self.proving().is_some_and(|proving| proving != index) {
                    continue;
                }
                let attempt = &mut self.attempts[index];
                attempt.advance(&self.to, self.token, office, now);
                match mem::replace(&mut attempt.state, State::Waiting { until: now }) {
                    State::Admitted(socket) => return Some(Ok(socket)),
                    State::Failed(Stop::Refused(Refusal::OtherJob)) => {
                        return Some(Err(other_job(&attempt.place)));
                    }
                    // That was the peer, so its other places would say the same.
                    state @ State::Failed(Stop::Refused(Refusal::Full)) => {
                        attempt.state = state;
                        return Some(Err(Error::new(ErrorKind::Busy, self.failure().to_string())));
                    }
                    state => attempt.state = state,
                }
            }
            if self.next_start().is_none_or(|start| now < start) && !self.all_failed() {
                return None;
            }
            let Some(place) = self.candidates.pop() else { return Some(Err(self.failure())) };
            self.attempts.push(Attempt {
                place,
                state: State::Waiting { until: now },
                hang_ups: 0,
            });
            self.last_start = now;
        }
    }

    /// When to advance even if no socket stirs.
    pub fn alarm(&self) -> Option<Instant> {
        let alarms = self.attempts.iter().filter_map(|attempt| match attempt.state {
            State::Waiting { until: at } | State::Connecting { deadline: at, .. } => Some(at),
            State::Greeted(.., Some(ref suspicion)) => Some(suspicion.due()),
            _ => None,
        });
        alarms.chain(self.next_start()).min().filter(|_| self.proving().is_none())
    }

    /// Closes whatever is still open.
    pub fn end(self, office: &Office) {
        for channel in self.attempts.into_iter().filter_map(|attempt| attempt.state.into_channel())
        {
            hang_up(channel.socket, office.registry());
        }
    }

    fn proving(&self) -> Option<usize> {
        self.attempts.iter().position(|attempt| matches!(attempt.state, State::Proved(..)))
    }

    fn all_failed(&self) -> bool {
        self.attempts.iter().all(|attempt| matches!(attempt.state, State::Failed(_)))
    }

    fn next_start(&self) -> Option<Instant> {
        let head_start = match self.attempts.last()?.state {
            State::Failed(_) => Duration::ZERO,
            State::Connecting { .. } => STAGGER,
            _ => CONNECTED_STAGGER,
        };
        let wanted = !self.candidates.is_empty() && self.proving().is_none();
        wanted.then(|| self.last_start + head_start)
    }

    fn failure(&self) -> Error {
        let causes = self.attempts.iter().filter_map(|attempt| match &attempt.state {
            State::Failed(stop) => Some(format!("{}: {}", name(&attempt.place), explain(stop))),
            _ => None,
        });
        let mut causes = causes.collect::<Vec<_>>().join("; ");
        if causes.is_empty() {
            causes = format!(
                "no interface in use here leads to {:?} (check TAGWIRE_IFACE on both sides)",
                self.to
            );
        }
        let local = self.attempts.iter().any(|attempt| attempt.place.is_unix());
        let provider = if local { "shm" } else { "tcp" };
        Error::new(ErrorKind::PeerLost, format!("cannot reach the {provider} peer: {causes}"))
    }
}

impl Attempt {
    fn advance(&mut self, to: &Address, token: Token, office: &mut Office, now: Instant) {
        let again = State::Waiting { until: now + RETRY };
        loop {
            let stop = match self.step(to, token, office, now) {
                Ok(true) => continue,
                Ok(false) => return,
                Err(stop) => stop,
            };
            tracing::debug!("dialing {}: {}", name(&self.place), explain(&stop));
            self.hang_ups += u8::from(matches!(stop, Stop::HungUp));
            let next = match stop {
                Stop::Refused(Refusal::Again) => again,
                Stop::HungUp if self.hang_ups <= HANG_UPS => again,
                // A Unix socket's backlog is full, so its owner lives.
                Stop::Failed(e)
                    if e.kind() == io::ErrorKind::WouldBlock && self.place.is_unix() =>
                {
                    again
                }
                stop => State::Failed(stop),
            };
            if let Some(channel) = mem::replace(&mut self.state, next).into_channel() {
                hang_up(channel.socket, office.registry());
            }
            return;
        }
    }

    /// Moves to the next state if it can, and says whether it did.
    fn step(
        &mut self,
        to: &Address,
        token: Token,
        office: &mut Office,
        now: Instant,
    ) -> Result<bool, Stop> {
        match &mut self.state {
            State::Waiting { until } if *until <= now => {
                let channel = Channel::new(
                    options::call(&self.place, office.timeout)?,
                    office.registry(),
                    token,
                )?;
                self.state = State::Connecting { channel, deadline: now + office.timeout };
            }
            State::Connecting { channel, deadline } => {
                if let Some(cause) = channel.socket.take_error()? {
                    return Err(cause.into());
                }
                if channel.socket.peer_addr().is_err() {
                    let timed_out = io::Error::from(io::ErrorKind::TimedOut);
                    return if now < *deadline { Ok(false) } else { Err(timed_out.into()) };
                }
                let (handshake, hello) = Handshake::hello(to, office.nonces.next());
                channel.send(&hello);
                let suspicion = self.place.as_socket().map(|at| Suspicion::new(at, office.timeout));
                self.state.carry(|channel| State::Greeted(channel, handshake, suspicion), now);
            }
            State::Greeted(channel, handshake, suspicion) => {
                let Some(challenge) = channel.receive_checked()? else {
                    let stranger = suspicion.as_mut().is_some_and(|it| it.is_confirmed(now));
                    return if stranger { Err(Stop::Stranger) } else { Ok(false) };
                };
                let mut handshake = *handshake;
                channel.send(&handshake.prove(&office.me, &challenge)?);
                self.state.carry(|channel| State::Proved(channel, handshake), now);
            }
            State::Proved(channel, handshake) => {
                let Some(verdict) = channel.receive_checked()? else { return Ok(false) };
                handshake.conclude(&verdict)?;
                if !self.place.is_unix() {
                    options::limit_silence(&channel.socket, None)?;
                }
                self.state.carry(|channel| State::Admitted(channel.socket), now);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl State {
    fn into_channel(self) -> Option<Channel> {
        match self {
            Self::Connecting { channel, .. }
            | Self::Greeted(channel, ..)
            | Self::Proved(channel, _) => Some(channel),
            _ => None,
        }
    }

    /// Carries the channel over into the next state.
    fn carry(&mut self, next: impl FnOnce(Channel) -> Self, now: Instant) {
        if let Some(channel) = mem::replace(self, Self::Waiting { until: now }).into_channel() {
            *self = next(channel);
        }
    }
}

fn name(place: &SockAddr) -> String {
    match place.as_socket() {
        Some(place) => format!("host {} port {}", place.ip(), place.port()),
        None => "its socket on this host".into(),
    }
}

fn other_job(place: &SockAddr) -> Error {
    let place = name(place);
    let text = format!("the peer at {place} has a different job key; give both the same, or none");
    Error::new(ErrorKind::Access, text)
}

fn explain(stop: &Stop) -> String {
    use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};
    match stop {
        Stop::HungUp => "it hung up (is the peer closing, or another program there?)".into(),
        Stop::Stranger => STRANGER.into(),
        Stop::Refused(why) => why.explain(),
        Stop::Failed(cause) => match cause.kind() {
            ConnectionRefused => {
                "connection refused (the peer has exited, or has not started yet)".into()
            }
            TimedOut => "no answer within TAGWIRE_TIMEOUT (if the host is up, open \
                         TAGWIRE_PORTS in the firewall)"
                .into(),
            HostUnreachable | NetworkUnreachable => {
                format!("{cause} (choose a network that both hosts share with TAGWIRE_IFACE)")
            }
            _ => options::describe(cause),
        },
    }
}
