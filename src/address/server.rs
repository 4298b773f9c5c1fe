//! Addresses that both sides compute from a place and a shared secret.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use super::{Address, Offers};
use crate::{
    error::{Error, Result},
    mac,
};

/// Refuses a mistaken count before it exhausts memory.
const MAX_RANGE: usize = 1 << 24;

impl Address {
    /// The address of the server at `place` ("host:port") that was given `secret`.
    ///
    /// It stays the same when the server restarts. The host must resolve to the same IP address for
    /// the server and its clients; of several, the lowest is used, IPv4 first. Use a long random
    /// secret: an eavesdropper can test guesses offline.
    pub fn server(place: &str, secret: &[u8]) -> Result<Self> {
        let place = place.trim();
        Self::at(resolve(place, place)?, secret)
    }

    /// The [`server`](Self::server) addresses of `nodes` hosts with `ports` ports each, ports
    /// varying fastest. IP addresses count up, as does the number that ends a host name.
    ///
    /// ```
    /// use tagwire::Address;
    ///
    /// let servers = Address::range("10.0.0.1", 2, 7000, 2, b"secret")?;
    /// assert_eq!(servers[2], Address::server("10.0.0.2:7000", b"secret")?);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn range(
        first_host: &str,
        nodes: usize,
        first_port: u16,
        ports: usize,
        secret: &[u8],
    ) -> Result<Vec<Self>> {
        if ports > (1 << 16) - usize::from(first_port) {
            return Err(Error::invalid(format!("{ports} ports from {first_port} go past 65535")));
        }
        if nodes.saturating_mul(ports.max(1)) > MAX_RANGE {
            return Err(Error::invalid(format!(
                "{nodes} nodes of {ports} ports are more than the {MAX_RANGE} that a range holds"
            )));
        }
        let mut addresses = Vec::new();
        for node in 0..nodes {
            let host = nth_host(first_host.trim(), node as u32)?;
            let ip = resolve((host.as_str(), first_port), &host)?.ip();
            for port in (first_port..=u16::MAX).take(ports) {
                addresses.push(Self::at(SocketAddr::new(ip, port), secret)?);
            }
        }
        Ok(addresses)
    }

    /// Where the server with this address listens.
    pub(crate) fn place(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.ips().first()?.addr(), self.port()?))
    }

    fn at(place: SocketAddr, secret: &[u8]) -> Result<Self> {
        if secret.is_empty() {
            return Err(Error::invalid("a server needs a secret, or anyone could connect to it"));
        }
        let (ip, port) = (place.ip().to_canonical(), place.port());
        if ip.is_unspecified() || port == 0 {
            return Err(Error::invalid(format!(
                "clients cannot find a server at {place}: give the host and port that they use"
            )));
        }
        let id = mac::sign(secret, &[b"id", ip.to_string().as_bytes(), &port.to_le_bytes()]);
        let token = mac::sign(secret, &[b"token"]);
        Ok(Self::new(u64::from_le_bytes(id), token).with_port(
            None,
            port,
            &[ip.into()],
            Offers::TCP | Offers::UDP,
        ))
    }
}

/// The lowest address, as resolvers differ in their order.
fn resolve(place: impl ToSocketAddrs, name: &str) -> Result<SocketAddr> {
    let failed = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!(
            "cannot resolve {name:?}: {cause}; name a server like node1:7000, 10.0.0.1:7000 \
             or [fd00::1]:7000"
        ))
    };
    place.to_socket_addrs().map_err(|e| failed(&e))?.min().ok_or_else(|| failed(&"no address"))
}

pub(super) fn nth_host(first: &str, n: u32) -> Result<String> {
    let next = match first.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(ip)) => ip.to_bits().checked_add(n).map(|i| Ipv4Addr::from(i).to_string()),
        Ok(IpAddr::V6(ip)) => {
            ip.to_bits().checked_add(n.into()).map(|i| Ipv6Addr::from(i).to_string())
        }
        Err(_) if n == 0 => Some(first.to_owned()),
        Err(_) => {
            let (name, domain) = first.split_at(first.find('.').unwrap_or(first.len()));
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let width = name.len() - stem.len();
            let number = name[stem.len()..].parse::<u64>().ok();
            let number = number.and_then(|number| number.checked_add(n.into()));
            number.map(|number| format!("{stem}{number:0width$}{domain}"))
        }
    };
    next.ok_or_else(|| {
        Error::invalid(format!(
            "cannot count {n} up from the host {first:?}: a range starts at an IP address, or at \
             a name that ends in a number, such as node01"
        ))
    })
}
