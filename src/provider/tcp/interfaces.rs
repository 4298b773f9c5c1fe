//! This host's IP addresses: which to offer, and which of a peer's to try.

use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
};

use if_addrs::IfAddr;
use ipnet::IpNet;

use crate::{
    address::{Address, this_host},
    error::{Error, Result},
    provider::sockets,
    settings::InterfaceFilter,
};

/// How the interfaces of containers and virtual machines start. They seldom lead to other hosts.
const BRIDGES: [&str; 8] = ["docker", "br-", "virbr", "cni", "podman", "lxc", "lxd", "kube"];

#[derive(Clone)]
pub(crate) struct Interface {
    pub name: String,
    pub net: IpNet,
    /// Whether `TAGWIRE_IFACE` allows it.
    pub chosen: bool,
}

impl Interface {
    pub fn is_bridge(&self) -> bool {
        is_bridge(&self.name)
    }
}

fn is_bridge(name: &str) -> bool {
    BRIDGES.iter().any(|start| name.starts_with(start))
}

#[derive(Clone)]
pub(crate) struct Interfaces {
    /// The most useful first.
    pub all: Vec<Interface>,
    /// Whether `TAGWIRE_IFACE` is set.
    pub filtered: bool,
    /// `None` on a system that cannot tell.
    pub location: Option<u64>,
}

impl Interfaces {
    pub fn find(filter: &InterfaceFilter) -> Result<Self> {
        let mut found = if_addrs::get_if_addrs()
            .map_err(|cause| sockets::failure("list the network interfaces", &cause))?;
        found.retain(|interface| !interface.is_link_local() && is_assigned(interface.ip()));
        // An address has room for only so many. One that is down may be about to come up.
        found.sort_by_key(|interface| {
            let bridge = is_bridge(&interface.name);
            let ipv6 = interface.ip().is_ipv6();
            (ipv6 && interface.is_loopback(), !interface.is_oper_up(), bridge, ipv6)
        });
        let all = found.into_iter().filter_map(|interface| {
            let prefix = match &interface.addr {
                IfAddr::V4(v4) => v4.prefixlen,
                IfAddr::V6(v6) => v6.prefixlen,
            };
            let net = IpNet::new(interface.ip(), prefix).ok()?;
            let chosen = filter.allows(&interface.name, net.addr());
            Some(Interface { name: interface.name, net, chosen })
        });
        let this =
            Self { all: all.collect(), filtered: filter.is_set(), location: this_host().ok() };
        if this.chosen().next().is_some() {
            return Ok(this);
        }
        Err(Error::invalid(if this.all.is_empty() {
            "no network interface has an IP address; bring one up, if only lo".into()
        } else {
            format!("TAGWIRE_IFACE allows no interface of this host, which has {}", list(&this.all))
        }))
    }

    pub fn chosen(&self) -> impl Iterator<Item = &Interface> {
        self.all.iter().filter(|interface| interface.chosen)
    }

    /// Where to look for `to`, the likeliest place first.
    pub fn candidates(&self, to: &Address, port: Option<u16>) -> Vec<SocketAddr> {
        let Some(port) = port else { return Vec::new() };
        let elsewhere = to.location().is_some_and(|theirs| Some(theirs) != self.location);
        let is_own = |ip: IpAddr| self.all.iter().any(|own| own.net.addr() == ip);
        let mut places: Vec<_> = (to.ips().iter().map(IpNet::addr))
            .filter(|&ip| !(elsewhere && (ip.is_loopback() || is_own(ip))))
            .map(|ip| SocketAddr::new(ip, port))
            .filter(|&place| !self.filtered || self.is_near(place.ip()) || self.routes_to(place))
            .collect();
        places.sort_by_key(|place| (!place.ip().is_loopback(), !self.is_near(place.ip())));
        places
    }

    fn is_near(&self, ip: IpAddr) -> bool {
        self.chosen().any(|own| own.net.contains(&ip))
    }

    /// Whether the system would send to `place` from a chosen address. Nothing is sent.
    fn routes_to(&self, place: SocketAddr) -> bool {
        // Without a socket the dial will fail too, and say why.
        let Ok(probe) = UdpSocket::bind((any_like(place.ip()), 0)) else { return true };
        let source = probe.connect(place).and_then(|()| probe.local_addr());
        source.is_ok_and(|source| self.chosen().any(|own| own.net.addr() == source.ip()))
    }
}

/// The wildcard address of the same family.
pub(crate) fn any_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() }
}

/// False for an IPv6 address that is still being checked for duplicates, or has failed the check.
fn is_assigned(ip: IpAddr) -> bool {
    ip.is_ipv4()
        || !UdpSocket::bind((ip, 0)).is_err_and(|e| e.kind() == io::ErrorKind::AddrNotAvailable)
}

pub(super) fn list<'a>(interfaces: impl IntoIterator<Item = &'a Interface>) -> String {
    let entry = |interface: &Interface| format!("{} {}", interface.name, interface.net);
    interfaces.into_iter().map(entry).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Offers;

    fn candidates(theirs: &str, location: Option<u64>) -> String {
        let nets = |list: &str| list.split(' ').map(|net| net.parse().unwrap()).collect::<Vec<_>>();
        let own = nets("127.0.0.1/8 10.1.0.1/16 172.17.0.1/16").into_iter();
        let all = own.map(|net| Interface { name: String::new(), net, chosen: true }).collect();
        let here = Interfaces { all, filtered: false, location: Some(1) };
        let to = Address::random().unwrap().with_port(location, 9, &nets(theirs), Offers::TCP);
        here.candidates(&to, Some(9))
            .iter()
            .map(|at| at.ip().to_string())
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn another_host_is_never_sought_at_our_own_addresses() {
        let theirs = "127.0.0.1/8 172.17.0.1/16 10.9.0.2/16 10.1.0.2/16 ::1/128";
        assert_eq!(candidates(theirs, Some(2)), "10.1.0.2 10.9.0.2");
    }

    #[test]
    fn this_host_is_sought_on_loopback_first() {
        assert_eq!(candidates("10.1.0.1/16 127.0.0.1/8", Some(1)), "127.0.0.1 10.1.0.1");
        assert_eq!(candidates("10.1.0.1/32", None), "10.1.0.1");
    }
}
