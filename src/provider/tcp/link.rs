//! One admitted connection.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use socket2::Socket;

use super::{habit::Habit, inbox::Inbox, outbox::Outbox, watchdog::Watchdog};
use crate::{
    error::{Error, ErrorKind},
    provider::{
        contract::{LinkIndex, Slot},
        sockets::Switchboard,
    },
};

/// Enough to outweigh the two system calls that muting takes.
const MUTE_AFTER: u32 = 32;
/// A silent rail holds up the others, and giving it up loses nothing.
const RAIL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Link {
    pub slot: Slot,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub habit: Habit,
    pub watchdog: Watchdog,
    /// Why it can send no more. It goes down once all that has arrived is delivered.
    pub broken: Option<io::Error>,
    /// The last round in which it sent a frame.
    pub round: u64,
    /// When its last write of a long frame ended.
    pub wrote_long_at: Option<Instant>,
    /// Whether it is in `Tcp::holding`.
    pub holding: bool,
    /// Whether it is in `Tcp::active`.
    pub active: bool,
    /// Reads in a row that found nothing.
    pub misses: u32,
    /// Polls that found something since it last had to be watched.
    hits: u32,
    /// Whether it wrote bytes that are not known to be acknowledged.
    pub unconfirmed: bool,
    pub rail: Option<u8>,
    /// How long the other host may leave bytes unacknowledged.
    pub timeout: Duration,
    remote: Option<SocketAddr>,
}

impl Link {
    pub fn new(socket: &Socket, slot: Slot, timeout: Duration, rails: &[IpAddr]) -> Self {
        let remote = socket.peer_addr().ok().and_then(|remote| remote.as_socket());
        let rail = remote.and_then(|remote| rails.iter().position(|&ip| ip == remote.ip()));
        let timeout = if rail.is_some() { timeout.min(RAIL_TIMEOUT) } else { timeout };
        // Loopback has no congestion, and an algorithm that paces (BBR) only slows it. Where the
        // system forbids the choice, its own stays.
        #[cfg(target_os = "linux")]
        if remote.is_some_and(|remote| remote.ip().is_loopback()) {
            let _ = socket.set_tcp_congestion(b"reno");
        }
        Self {
            slot,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            habit: Habit::default(),
            watchdog: Watchdog::new(socket, timeout),
            broken: None,
            round: 0,
            wrote_long_at: None,
            holding: false,
            active: false,
            misses: 0,
            hits: 0,
            // The handshake's last message.
            unconfirmed: true,
            rail: rail.map(|rail| rail as u8),
            timeout,
            remote,
        }
    }

    /// Notes that a poll found something. A link that every poll reads anyway is muted, since
    /// telling the switchboard of each arrival adds to the latency.
    #[inline]
    pub fn hit(&mut self, index: LinkIndex, board: &Switchboard) {
        self.hits = self.hits.saturating_add(1);
        if self.hits == MUTE_AFTER {
            board.mute(index);
        }
    }

    /// Has the switchboard watch the link, if it does not.
    pub fn unmute(&mut self, index: LinkIndex, board: &Switchboard) {
        if std::mem::take(&mut self.hits) >= MUTE_AFTER
            && let Err(cause) = board.unmute(index)
        {
            self.broken = Some(cause);
        }
    }

    /// Whether the peer's kernel has all that this link took, or never will.
    pub fn is_drained(&mut self, socket: &Socket) -> bool {
        self.unconfirmed = self.unconfirmed
            && self.broken.is_none()
            && (self.outbox.len() > 0 || !Watchdog::acknowledged(socket));
        !self.unconfirmed
    }

    /// The end of the link in words.
    pub fn obituary(&self, cause: &io::Error) -> Error {
        use io::ErrorKind::*;
        let timeout = self.timeout;
        let what = match cause.kind() {
            UnexpectedEof | BrokenPipe | ConnectionReset => "closed or exited".into(),
            TimedOut | HostUnreachable | NetworkUnreachable => format!(
                "is lost: its host has not answered for {timeout:?} \
                 (check the host and the network, or raise TAGWIRE_TIMEOUT)"
            ),
            _ => format!("is lost: {cause}"),
        };
        let place = self.remote.map(|at| format!(" at host {} port {}", at.ip(), at.port()));
        Error::new(ErrorKind::PeerLost, format!("the tcp peer{} {what}", place.unwrap_or_default()))
    }
}
