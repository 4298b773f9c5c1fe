//! Addresses as bytes and as text.
//!
//! The bytes are a version, the id, the token and the length of what follows: sections, each a
//! kind, a length and that many bytes. Readers skip kinds they do not know, so a new provider needs
//! no new version.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ipnet::IpNet;

use super::{Address, FabricPort, Offers, Site};
use crate::error::{Error, ErrorKind, Result};

const VERSION: u8 = 1;
const TEXT_PREFIX: &str = "tagwire:";

const HOST: u8 = 1;
/// A byte with a bit for each provider, then the port.
const OFFERS: u8 = 2;
const IPS: u8 = 4;
/// The port at which the links of `verbs` or `ofi` start.
const SETUP: u8 = 7;
/// A queue pair, a LID, then a GID: none, its IPv4 address or all of it.
const VERBS_UD: u8 = 8;

/// The fixed part, then the sections of shm and tcp without any IP.
const BYTES_WITHOUT_IPS: usize = 26 + (2 + 8) + (2 + 3) + 2;
/// An IP is a byte for its prefix length, then its octets. IPv6 prefix lengths count from here.
const IPV6_PREFIXES: u8 = 64;

/// Those of `ips` for which an address has room.
pub(super) fn fitting(ips: &[IpNet]) -> Box<[IpNet]> {
    let mut room = Address::MAX_BYTES - BYTES_WITHOUT_IPS;
    let fits = |ip: &IpNet| {
        let left = room.checked_sub(if ip.addr().is_ipv4() { 1 + 4 } else { 1 + 16 });
        left.inspect(|&left| room = left).is_some()
    };
    ips.iter().copied().filter(fits).collect()
}

impl Address {
    /// The compact form, which [`Self::from_bytes`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut sections = Vec::new();
        let mut section = |kind: u8, bytes: &[u8]| {
            sections.extend([kind, bytes.len() as u8]);
            sections.extend(bytes);
        };
        if let Some(host) = self.site.host {
            section(HOST, &host.to_le_bytes());
        }
        section(OFFERS, &[&[self.offers.bits()][..], &self.port.to_le_bytes()].concat());
        if self.setup_port != 0 {
            section(SETUP, &self.setup_port.to_le_bytes());
        }
        if let Some(FabricPort { lid, gid }) = self.site.fabric_port {
            let gid = match Ipv6Addr::from(gid) {
                Ipv6Addr::UNSPECIFIED => &[],
                whole if whole.to_ipv4_mapped().is_some() => &gid[12..],
                _ => &gid[..],
            };
            section(VERBS_UD, &[&self.queue_pair[..], &lid.to_le_bytes(), gid].concat());
        }
        if !self.ips().is_empty() {
            section(IPS, &self.ips().iter().flat_map(encode_ip).collect::<Vec<_>>());
        }
        let len = sections.len() as u8;
        [&[VERSION][..], &self.id.to_le_bytes(), &self.token, &[len], &sections].concat()
    }

    /// The compact form in a field of `N` bytes, for hosts that allow no more. It names as many of
    /// the endpoint's IP addresses as fit, in order.
    ///
    /// # Errors
    /// `TooLarge` if it has IP addresses and none fits.
    pub fn to_field<const N: usize>(&self) -> Result<[u8; N]> {
        let naming = |ips: &[IpNet]| {
            let site = Arc::new(Site { ips: ips.into(), ..Site::clone(&self.site) });
            Self { site, ..self.clone() }.to_bytes()
        };
        let mut ips = Vec::new();
        for &ip in self.ips() {
            ips.push(ip);
            if naming(&ips).len() > N {
                ips.pop();
            }
        }
        let (bytes, mut field) = (naming(&ips), [0; N]);
        if bytes.len() > N || ips.is_empty() != self.ips().is_empty() {
            let advice = "name fewer providers in TAGWIRE_PROVIDERS, or use IPv4";
            let problem = format!("the endpoint's address does not fit in {N} bytes; {advice}");
            return Err(Error::new(ErrorKind::TooLarge, problem));
        }
        field[..bytes.len()].copy_from_slice(&bytes);
        Ok(field)
    }

    /// Reads what [`Self::to_bytes`] gave. Zeros may follow it, as in a fixed-size field.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes {
            [VERSION, rest @ ..] => decode(rest).ok_or_else(damaged),
            [] => Err(damaged()),
            [other, ..] => Err(Error::invalid(format!(
                "not an address of this tagwire: its format is {other}, not {VERSION}; \
                 run the same version of tagwire on both sides"
            ))),
        }
    }
}

fn damaged() -> Error {
    Error::invalid("the address is cut short or damaged; pass it on whole and unchanged")
}

fn encode_ip(ip: &IpNet) -> Vec<u8> {
    match ip.addr() {
        IpAddr::V4(v4) => [&[ip.prefix_len()][..], &v4.octets()].concat(),
        IpAddr::V6(v6) => [&[IPV6_PREFIXES + ip.prefix_len()][..], &v6.octets()].concat(),
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Takes a length byte and that many bytes.
fn take_counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let [len] = take(bytes)?;
    bytes.split_off(..usize::from(len))
}

fn decode(mut bytes: &[u8]) -> Option<Address> {
    let id = u64::from_le_bytes(take(&mut bytes)?);
    let token = take(&mut bytes)?;
    let mut sections = take_counted(&mut bytes)?;
    let (mut site, mut port, mut offers) = (Site::default(), 0, Offers::empty());
    let (mut setup_port, mut queue_pair) = (0, [0; 3]);
    while let Some([kind]) = take(&mut sections) {
        let section = take_counted(&mut sections)?;
        match kind {
            HOST => site.host = Some(u64::from_le_bytes(section.try_into().ok()?)),
            OFFERS => {
                let [bits, low, high] = section.try_into().ok()?;
                (offers, port) = (Offers::from_bits_retain(bits), u16::from_le_bytes([low, high]));
            }
            IPS => site.ips = decode_ips(section)?,
            SETUP => setup_port = u16::from_le_bytes(section.try_into().ok()?),
            VERBS_UD => (queue_pair, site.fabric_port) = decode_verbs_ud(section)?,
            _ => {}
        }
    }
    let padded = bytes.iter().all(|&byte| byte == 0);
    padded.then(|| Address {
        id,
        token,
        site: Arc::new(site),
        port,
        offers,
        setup_port,
        queue_pair,
    })
}

fn decode_verbs_ud(mut bytes: &[u8]) -> Option<([u8; 3], Option<FabricPort>)> {
    let (queue_pair, lid) = (take(&mut bytes)?, u16::from_le_bytes(take(&mut bytes)?));
    let gid = match *bytes {
        [] => [0; 16],
        [a, b, c, d] => Ipv4Addr::new(a, b, c, d).to_ipv6_mapped().octets(),
        _ => bytes.try_into().ok()?,
    };
    Some((queue_pair, Some(FabricPort { lid, gid })))
}

fn decode_ips(mut bytes: &[u8]) -> Option<Box<[IpNet]>> {
    let mut ips = Vec::new();
    while let Some([prefix]) = take(&mut bytes) {
        let ip = match prefix.checked_sub(IPV6_PREFIXES) {
            None => IpNet::new(take::<4>(&mut bytes)?.into(), prefix),
            Some(prefix) => IpNet::new(take::<16>(&mut bytes)?.into(), prefix),
        };
        ips.push(ip.ok()?);
    }
    Some(ips.into())
}

/// One word that needs no quoting in a shell. It holds the secret.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TEXT_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(self.to_bytes()))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text may hold a secret, so errors do not repeat it.
        let encoded = text.trim().strip_prefix(TEXT_PREFIX).ok_or_else(|| {
            Error::invalid(format!(
                "not an address: one starts with \"{TEXT_PREFIX}\"; \
                 to name a server by host and port, use Address::server with its secret"
            ))
        })?;
        Self::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| damaged())?)
    }
}
