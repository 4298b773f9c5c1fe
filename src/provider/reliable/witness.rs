//! Connections to the listeners of silent peers, which tell the dead from the stopped.
//!
//! A refusal means that the process is gone. A connection that stays open means that its kernel
//! lives and it does not run, since a running endpoint hangs up on the nonsense that it is sent.
//! Or else another program has the port, which a [`Suspicion`] finds out.

use std::{
    io::{self, ErrorKind, Read},
    mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use hashbrown::HashMap;
use socket2::Socket;

use super::host::Testimony;
use crate::{
    address::Address,
    provider::{
        contract::LinkIndex,
        sockets::{self, Suspicion},
        tcp::Interfaces,
    },
};

/// Bounds the descriptors that this takes.
const MOST: usize = 32;
/// How long a stopped peer keeps its witness while others lack one.
const TERM: Duration = Duration::from_secs(10);
/// A longer time between two looks is this process's own absence.
const LONGEST_STEP: Duration = Duration::from_secs(1);
/// Another host may have one of the peer's addresses, and be quicker to refuse.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Witnesses {
    interfaces: Interfaces,
    timeout: Duration,
    called: HashMap<LinkIndex, Witness>,
}

struct Witness {
    calls: Vec<(SocketAddr, Socket)>,
    /// Once a call is connected.
    suspicion: Option<Suspicion>,
    refused: Option<SocketAddr>,
    /// For how long the peer's kernel has not answered.
    silence: Duration,
    started: Instant,
    looked: Instant,
}

impl Witnesses {
    pub fn new(interfaces: Interfaces, timeout: Duration) -> Self {
        Self { interfaces, timeout, called: HashMap::new() }
    }

    pub fn dismiss(&mut self, link: LinkIndex) {
        self.called.remove(&link);
    }

    pub fn inquire(&mut self, link: LinkIndex, peer: &Address) -> Testimony {
        let now = Instant::now();
        if !self.called.contains_key(&link) && self.called.len() == MOST {
            let served =
                |_: &_, old: &mut Witness| old.suspicion.is_some() && now > old.started + TERM;
            if self.called.extract_if(served).next().is_none() {
                return Testimony::Patience;
            }
        }
        let witness = self.called.entry(link).or_insert_with(|| Witness {
            calls: Vec::new(),
            suspicion: None,
            refused: None,
            silence: Duration::ZERO,
            started: now,
            looked: now,
        });
        let mut step = (now - mem::replace(&mut witness.looked, now)).min(LONGEST_STEP);
        if witness.calls.is_empty() {
            for place in self.interfaces.candidates(peer, peer.port()) {
                match sockets::call(&place.into(), self.timeout) {
                    Ok(socket) => witness.calls.push((place, socket)),
                    // That says nothing of the peer.
                    Err(cause) if sockets::is_out_of_files(&cause) => step = Duration::ZERO,
                    Err(cause) => witness.note(place, &cause),
                }
            }
        }
        witness.silence += step;
        let testimony = witness.listen(self.timeout);
        if !matches!(testimony, Testimony::Patience) {
            self.dismiss(link);
        }
        testimony
    }
}

impl Witness {
    fn note(&mut self, place: SocketAddr, cause: &io::Error) {
        match cause.kind() {
            ErrorKind::ConnectionRefused => self.refused = Some(place),
            ErrorKind::TimedOut if self.suspicion.is_some() => self.silence = Duration::MAX,
            _ => {}
        }
    }

    fn listen(&mut self, timeout: Duration) -> Testimony {
        let mut connected = false;
        for (place, mut socket) in mem::take(&mut self.calls) {
            match socket.read(&mut [0; 64]) {
                Ok(_) => return Testimony::Running,
                Err(cause)
                    if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected) =>
                {
                    if socket.peer_addr().is_ok() {
                        if self.suspicion.is_none() {
                            self.suspicion = Some(Suspicion::new(place, timeout));
                            let _ = socket.send_with_flags(b"?", sockets::SEND_FLAGS);
                        }
                        (connected, self.calls) = (true, vec![(place, socket)]);
                        (self.refused, self.silence) = (None, Duration::ZERO);
                        break;
                    }
                    self.calls.push((place, socket));
                }
                Err(cause) => self.note(place, &cause),
            }
        }
        self.suspicion.take_if(|_| !connected);
        if self.suspicion.as_mut().is_some_and(|it| it.is_confirmed(self.looked)) {
            return Testimony::Gone(sockets::STRANGER.into());
        }
        match self.refused {
            Some(place) if self.calls.is_empty() || self.silence >= HEAD_START => Testimony::Gone(
                format!("it has exited, or has not started yet ({place} refuses connections)"),
            ),
            _ if self.silence >= timeout => Testimony::Gone(format!(
                "its host has not answered for {timeout:?} (check the host and the network, open \
                 TAGWIRE_PORTS to TCP and UDP in the firewall, or raise TAGWIRE_TIMEOUT)"
            )),
            _ => Testimony::Patience,
        }
    }
}
