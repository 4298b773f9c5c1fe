//! The carrier of the `udp` provider: one socket for each address that the endpoint listens at.
//!
//! Datagrams of one length for one peer leave in a single system call, which the kernel or the
//! adapter cuts up (GSO). They arrive in batches, and joined where the kernel can (GRO).

mod port;

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, BorrowedFd},
};

use hashbrown::HashMap;
use quinn_udp::RecvMeta;

use self::port::Port;
use super::{
    reliable::Carrier,
    sockets,
    tcp::{Bound, Interfaces},
};
use crate::{address::Address, copy::append, error::Result};

/// The most that one system call sends, and that the kernel joins.
const RUN: usize = 65_000;
const JOINED: usize = 1 << 16;
/// Runs received in one system call.
const BATCH: usize = 8;
/// Receives between two that try every socket.
const ROUNDS: u32 = 8;
/// Bounds the cache of path lengths.
const HOSTS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    ip: IpAddr,
    port: u16,
    /// Which of this side's sockets leads there.
    socket: u8,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host {} port {}", self.ip, self.port)
    }
}

pub(crate) struct Udp {
    ports: Vec<Port>,
    /// The socket that last had something.
    hot: usize,
    rounds: u32,
    capacity: usize,
    /// Datagrams for one place, all as long as the first but for the last.
    run: Vec<u8>,
    bound_for: Option<(Place, usize)>,
    /// Empty until the first datagram.
    landing: Vec<u8>,
    longest: HashMap<IpAddr, usize>,
    interfaces: Interfaces,
}

impl Udp {
    pub fn new(bound: &mut Bound) -> Result<Self> {
        let ports = bound.datagram_sockets.drain(..).map(Port::new).collect::<io::Result<Vec<_>>>();
        let ports = ports.map_err(|cause| sockets::failure("set up a UDP socket", &cause))?;
        Ok(Self {
            capacity: ports.iter().map(|port| port.capacity).min().unwrap_or(0),
            ports,
            hot: 0,
            rounds: 0,
            run: Vec::new(),
            bound_for: None,
            landing: Vec::new(),
            longest: HashMap::new(),
            interfaces: bound.interfaces.clone(),
        })
    }

    /// The socket on the subnet of `ip`, or else any of its family.
    fn socket_for(&self, ip: IpAddr) -> Option<u8> {
        let near = |own: IpAddr| {
            self.interfaces.chosen().any(|it| it.net.addr() == own && it.net.contains(&ip))
        };
        let usable =
            self.ports.iter().zip(0..).filter(|(port, _)| port.ip.is_ipv4() == ip.is_ipv4());
        usable.min_by_key(|(port, _)| (!near(port.ip), port.ip.is_loopback())).map(|(_, at)| at)
    }

    fn receive_on(&mut self, socket: usize, each: &mut impl FnMut(Place, &[u8])) -> bool {
        if self.landing.is_empty() {
            self.landing = vec![0; BATCH * JOINED];
        }
        let mut runs = self.landing.chunks_mut(JOINED).map(io::IoSliceMut::new);
        let mut runs: [_; BATCH] = std::array::from_fn(|_| runs.next().expect("there is room"));
        let mut about = [RecvMeta::default(); BATCH];
        let count = self.ports[socket].receive(&mut runs, &mut about);
        for (run, about) in runs.iter().zip(&about[..count]) {
            let from = Place { ip: about.addr.ip(), port: about.addr.port(), socket: socket as u8 };
            run[..about.len].chunks(about.stride.max(1)).for_each(|datagram| each(from, datagram));
        }
        count > 0
    }
}

impl Carrier for Udp {
    type Place = Place;
    const NAME: &'static str = "udp";

    fn reaches(&self, to: &Address) -> bool {
        to.udp_port().is_some()
    }

    fn places(&mut self, to: &Address) -> Vec<Place> {
        let place = |at: SocketAddr| {
            Some(Place { ip: at.ip(), port: at.port(), socket: self.socket_for(at.ip())? })
        };
        self.interfaces.candidates(to, to.udp_port()).into_iter().filter_map(place).collect()
    }

    fn longest(&mut self, place: Place) -> usize {
        if self.longest.len() == HOSTS {
            self.longest.clear();
        }
        *self
            .longest
            .entry(place.ip)
            .or_insert_with(|| port::longest((place.ip, place.port).into()))
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn send(&mut self, to: Place, head: &[u8], rest: &[u8]) -> bool {
        let len = head.len() + rest.len();
        let joins = self.bound_for.is_some_and(|(place, segment)| {
            let room = RUN.min(segment * self.ports[usize::from(to.socket)].segments());
            place == to
                && len <= segment
                && self.run.len().is_multiple_of(segment)
                && self.run.len() + len <= room
        });
        if !joins && !self.flush() {
            return false;
        }
        self.bound_for.get_or_insert((to, len));
        self.run.extend_from_slice(head);
        append(rest, &mut self.run);
        true
    }

    fn flush(&mut self) -> bool {
        let Some((to, segment)) = self.bound_for else { return true };
        let gone =
            self.ports[usize::from(to.socket)].send((to.ip, to.port).into(), &self.run, segment);
        if gone {
            self.bound_for = None;
            self.run.clear();
        }
        gone
    }

    fn receive(&mut self, thorough: bool, mut each: impl FnMut(Place, &[u8])) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        if !thorough && !self.rounds.is_multiple_of(ROUNDS) {
            return self.receive_on(self.hot, &mut each);
        }
        let mut found = false;
        for socket in 0..self.ports.len() {
            if self.receive_on(socket, &mut each) {
                (self.hot, found) = (socket, true);
            }
        }
        found
    }

    // Only arrivals ring the descriptors, so what is there already has to be noticed now.
    fn arm(&mut self) -> bool {
        let waiting = self.ports.iter().position(Port::is_readable);
        self.hot = waiting.unwrap_or(self.hot);
        waiting.is_none()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ports.iter().map(|port| port.socket.as_fd()).collect()
    }
}
