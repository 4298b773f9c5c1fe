//! Tells a stopped endpoint from another program that takes a call and says nothing.
//!
//! Over TCP the two look alike. But an endpoint holds its port for UDP as well, and a kernel
//! reports a datagram that comes to a port which nobody holds.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

/// How long the report may take.
const ROUND_TRIP: Duration = Duration::from_millis(500);

/// The finding, in words.
pub(crate) const STRANGER: &str = "another program listens there and says nothing (check the \
    port; if the peer is only stopped, let UDP reach that port too)";

pub(crate) struct Suspicion {
    place: SocketAddr,
    patience: Duration,
    due: Instant,
    probe: Option<UdpSocket>,
}

impl Suspicion {
    /// Looks into it each time that the silence has lasted for another `patience`.
    pub fn new(place: SocketAddr, patience: Duration) -> Self {
        Self { place, patience, due: Instant::now() + patience, probe: None }
    }

    /// When to ask again.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// Whether no endpoint is there. In any doubt, one is.
    pub fn is_confirmed(&mut self, now: Instant) -> bool {
        if now < self.due {
            return false;
        }
        let Some(probe) = self.probe.take() else {
            (self.probe, self.due) = (self.send_probe().ok(), now + ROUND_TRIP);
            return false;
        };
        self.due = now + self.patience;
        matches!(probe.take_error(), Ok(Some(e)) if e.kind() == io::ErrorKind::ConnectionRefused)
    }

    fn send_probe(&self) -> io::Result<UdpSocket> {
        let socket = match self.place {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.connect(self.place)?;
        socket.send(&[]).map(|_| socket)
    }
}
