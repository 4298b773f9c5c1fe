//! The listeners, which exist before the address that names them.

use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    ops::RangeInclusive,
};

use socket2::{Domain, Socket, Type};

use super::interfaces::{self, Interfaces};
use crate::{
    address::{Address, Offers},
    error::{Error, ErrorKind, Result},
    provider::sockets,
    settings::{Advertised, Settings},
};

/// A port that the system finds free on one address may be taken on another.
const TRIES_FOR_ANY_PORT: usize = 100;

pub(crate) struct Bound {
    pub listeners: Vec<Socket>,
    /// At the same addresses and port. Even unread, they tell a stopped endpoint from a stranger.
    pub datagram_sockets: Vec<UdpSocket>,
    pub interfaces: Interfaces,
    offers: Offers,
    advertised: Option<Advertised>,
    pub port: u16,
    serve: Option<SocketAddr>,
}

impl Bound {
    pub fn new(settings: &Settings, serve: Option<SocketAddr>, offers: Offers) -> Result<Self> {
        let interfaces = Interfaces::find(&settings.interfaces)?;
        let Listening { listeners, datagram_sockets, port } = match serve {
            Some(place) => listen(&[place.ip()], place.port()).map_err(|cause| {
                let advice = "give an address of this host, and a port that is free";
                let cause = sockets::describe(&cause);
                Error::new(ErrorKind::System, format!("cannot serve at {place}: {cause}; {advice}"))
            })?,
            None => {
                let ips = interfaces.chosen().map(|interface| interface.net.addr());
                let widen = |ip| if interfaces.filtered { ip } else { interfaces::any_like(ip) };
                let mut ips: Vec<_> = ips.map(widen).collect();
                ips.sort();
                ips.dedup();
                listen_within(&ips, settings.ports.clone())?
            }
        };
        let advertised = settings.advertised;
        Ok(Self { listeners, datagram_sockets, interfaces, offers, advertised, port, serve })
    }

    /// Adds the way here to `address`. A server's address holds it already.
    pub fn advertise(&self, address: Address) -> Address {
        if self.serve.is_some() {
            return address;
        }
        let (ips, port): (Vec<_>, _) = match self.advertised {
            Some(Advertised { ip, port }) => (vec![ip.into()], port.unwrap_or(self.port)),
            None => (self.interfaces.chosen().map(|interface| interface.net).collect(), self.port),
        };
        address.with_port(self.interfaces.location, port, &ips, self.offers)
    }

    /// Gives `address` the IP addresses at which this listens, unless it has some already.
    pub fn name_ips(&self, address: Address) -> Address {
        let ips: Vec<_> = self.interfaces.chosen().map(|interface| interface.net).collect();
        let ips = if address.ips().is_empty() { ips } else { address.ips().to_vec() };
        address.with_ips(self.interfaces.location, &ips)
    }

    /// Where it listens, in words.
    pub fn describe(&self) -> String {
        match self.serve {
            Some(place) => format!("serving at {place}"),
            None => format!("port {} on {}", self.port, interfaces::list(self.interfaces.chosen())),
        }
    }
}

struct Listening {
    listeners: Vec<Socket>,
    datagram_sockets: Vec<UdpSocket>,
    port: u16,
}

fn listen_within(ips: &[IpAddr], range: Option<RangeInclusive<u16>>) -> Result<Listening> {
    // Two endpoints that race for a port can both lose it, hence the second pass.
    let (ports, passes) = range.clone().map_or((0..=0, TRIES_FOR_ANY_PORT), |range| (range, 2));
    for port in std::iter::repeat_n(ports, passes).flatten() {
        match listen(ips, port) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {}
            Err(cause) if port != 0 => {
                return Err(sockets::failure(
                    &format!("listen on port {port} of TAGWIRE_PORTS"),
                    &cause,
                ));
            }
            outcome => return outcome.map_err(|cause| sockets::failure("listen for TCP", &cause)),
        }
    }
    let text = match range.map(RangeInclusive::into_inner) {
        Some((first, last)) => format!(
            "every port of TAGWIRE_PORTS={first}-{last} is in use; \
             widen it, as each endpoint on a host takes one"
        ),
        None => "no TCP port is free; widen net.ipv4.ip_local_port_range".into(),
    };
    Err(Error::new(ErrorKind::System, text))
}

/// Listens on one port, or if that is 0 on any one, at each of `ips`.
fn listen(ips: &[IpAddr], mut port: u16) -> io::Result<Listening> {
    let (mut listeners, mut datagram_sockets) = (Vec::new(), Vec::new());
    for &ip in ips {
        let place = SocketAddr::new(ip, port);
        let listener = sockets::open(Domain::for_address(place))?;
        if ip.is_ipv6() {
            listener.set_only_v6(true)?;
        }
        // A restart must not wait for the last run's connections to expire.
        listener.set_reuse_address(true)?;
        listener.bind(&place.into())?;
        listener.listen(i32::MAX)?;
        port = listener.local_addr()?.as_socket().map_or(port, |place| place.port());
        listeners.push(listener);
        let socket = Socket::new(Domain::for_address(place), Type::DGRAM, None)?;
        if ip.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.bind(&SocketAddr::new(ip, port).into())?;
        datagram_sockets.push(socket.into());
    }
    Ok(Listening { listeners, datagram_sockets, port })
}
