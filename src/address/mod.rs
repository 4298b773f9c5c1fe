//! An endpoint's name: who it is, the token that admits to it, and where it listens.

mod codec;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod server;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, fmt, sync::Arc};

use ipnet::IpNet;

use crate::{error::Result, mac};

/// The secret that an endpoint demands of its peers.
pub(crate) type Token = [u8; 16];

/// All that a peer needs to reach an endpoint, **including the secret that admits it**.
///
/// Pass it to peers as bytes or as text, and keep it out of logs: `Display` shows the secret,
/// `Debug` does not.
///
/// ```
/// use tagwire::Address;
///
/// let address = Address::server("127.0.0.1:7000", b"a long random secret")?;
/// assert_eq!(address.to_string().parse::<Address>()?, address);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    id: u64,
    token: Token,
    site: Arc<Site>,
    /// Where it listens for TCP, if only to show that it lives, and for UDP. 0 if it does not.
    port: u16,
    offers: Offers,
    /// Where the links of `ofi` start if it offers that, or else those of `verbs`; 0 if nowhere.
    setup_port: u16,
    /// Its queue pair for `verbs-ud`, if the site has a fabric port.
    queue_pair: [u8; 3],
}

bitflags::bitflags! {
    /// The providers that an endpoint can be reached by.
    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    pub(crate) struct Offers: u8 {
        const SHM = 1;
        const TCP = 1 << 1;
        const UDP = 1 << 2;
        const OFI = 1 << 3;
    }
}

/// What the endpoints of one host have in common.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Site {
    host: Option<u64>,
    ips: Box<[IpNet]>,
    fabric_port: Option<FabricPort>,
}

/// A port on an RDMA fabric. A name that the fabric does not route by is zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FabricPort {
    pub lid: u16,
    pub gid: [u8; 16],
}

impl Address {
    /// The most bytes that [`Self::to_bytes`] gives for the address of an endpoint.
    pub const MAX_BYTES: usize = 112;

    pub(crate) fn new(id: u64, token: Token) -> Self {
        Self {
            id,
            token,
            site: Arc::default(),
            port: 0,
            offers: Offers::empty(),
            setup_port: 0,
            queue_pair: [0; 3],
        }
    }

    /// A new identity and token, which no provider reaches yet.
    pub(crate) fn random() -> Result<Self> {
        Ok(Self::new(u64::from_le_bytes(mac::random()?), mac::random()?))
    }

    /// Offers shared memory to the endpoints for which [`this_host`] gives `host`.
    pub(crate) fn with_host(mut self, host: u64) -> Self {
        Arc::make_mut(&mut self.site).host = Some(host);
        self.offers |= Offers::SHM;
        self
    }

    /// Names as many of `ips`, in order, as [`Self::MAX_BYTES`] has room for.
    pub(crate) fn with_ips(mut self, location: Option<u64>, ips: &[IpNet]) -> Self {
        let site = Arc::make_mut(&mut self.site);
        site.host = site.host.or(location);
        site.ips = codec::fitting(ips);
        self
    }

    pub(crate) fn with_port(
        self,
        location: Option<u64>,
        port: u16,
        ips: &[IpNet],
        offers: Offers,
    ) -> Self {
        Self { port, offers: self.offers | offers, ..self.with_ips(location, ips) }
    }

    #[cfg_attr(not(all(feature = "verbs", target_os = "linux")), allow(dead_code))]
    pub(crate) fn with_verbs(self, setup_port: u16) -> Self {
        Self { setup_port, ..self }.trimmed()
    }

    pub(crate) fn with_ofi(self, setup_port: u16) -> Self {
        Self { setup_port, offers: self.offers | Offers::OFI, ..self }.trimmed()
    }

    #[cfg_attr(not(all(feature = "verbs", target_os = "linux")), allow(dead_code))]
    pub(crate) fn with_verbs_ud(mut self, port: FabricPort, queue_pair: u32) -> Self {
        let [queue_pair @ .., _] = queue_pair.to_le_bytes();
        Arc::make_mut(&mut self.site).fabric_port = Some(port);
        Self { queue_pair, ..self }.trimmed()
    }

    #[cfg_attr(not(all(feature = "verbs", target_os = "linux")), allow(dead_code))]
    pub(crate) fn verbs_ud(&self) -> Option<(FabricPort, u32)> {
        let [low, middle, high] = self.queue_pair;
        Some((self.site.fabric_port?, u32::from_le_bytes([low, middle, high, 0])))
    }

    /// Gives up its last IP addresses, as far as it must to fit in [`Self::MAX_BYTES`].
    fn trimmed(mut self) -> Self {
        while self.to_bytes().len() > Self::MAX_BYTES {
            let ips = &mut Arc::make_mut(&mut self.site).ips;
            *ips = ips[..ips.len() - 1].into();
        }
        self
    }

    #[cfg_attr(not(all(feature = "verbs", target_os = "linux")), allow(dead_code))]
    pub(crate) fn verbs_port(&self) -> Option<u16> {
        Some(self.setup_port).filter(|&port| port != 0 && !self.offers.contains(Offers::OFI))
    }

    pub(crate) fn ofi_port(&self) -> Option<u16> {
        Some(self.setup_port).filter(|&port| port != 0 && self.offers.contains(Offers::OFI))
    }

    /// The endpoint's identity, which is no secret. Equal ids mean the same endpoint.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn token(&self) -> &Token {
        &self.token
    }

    /// Its [`this_host`], if it offers shared memory.
    pub(crate) fn host(&self) -> Option<u64> {
        self.site.host.filter(|_| self.offers.contains(Offers::SHM))
    }

    /// Its [`this_host`], if known, whatever it offers.
    pub(crate) fn location(&self) -> Option<u64> {
        self.site.host
    }

    pub(crate) fn port(&self) -> Option<u16> {
        Some(self.port).filter(|&port| port != 0)
    }

    pub(crate) fn tcp_port(&self) -> Option<u16> {
        self.port().filter(|_| self.offers.contains(Offers::TCP))
    }

    pub(crate) fn udp_port(&self) -> Option<u16> {
        self.port().filter(|_| self.offers.contains(Offers::UDP))
    }

    /// Its IP addresses, each with the prefix length of its subnet.
    pub(crate) fn ips(&self) -> &[IpNet] {
        &self.site.ips
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "endpoint {:016x}", self.id)?;
        if let Some(host) = self.host() {
            write!(f, ", shm on host {host:016x}")?;
        }
        if let Some(port) = self.port() {
            write!(f, ", port {port} at")?;
            self.ips().iter().try_for_each(|ip| write!(f, " {}", ip.addr()))?;
        }
        Ok(())
    }
}

/// Lets the addresses in a table share one copy of each host's details.
#[derive(Default)]
pub(crate) struct Interner(HashSet<Arc<Site>>);

impl Interner {
    /// An equal address that takes no memory beyond its own 40 bytes, if its host was seen before.
    pub fn intern(&mut self, address: &Address) -> Address {
        if let Some(site) = self.0.get(&address.site) {
            return Address { site: site.clone(), ..*address };
        }
        // Forget departed hosts rather than grow.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|site| Arc::strong_count(site) > 1);
            self.0.reserve(self.0.len());
        }
        self.0.insert(address.site.clone());
        address.clone()
    }
}

/// Names this boot of this kernel and this thread's network namespace: all that share the name
/// share loopback and abstract Unix sockets.
pub(crate) fn this_host() -> Result<u64> {
    use crate::error::Error;
    const BOOT: &str = "/proc/sys/kernel/random/boot_id";
    const NAMESPACE: &str = "/proc/thread-self/ns/net";

    let boot = std::fs::read(BOOT).map_err(|e| Error::system(&format!("read {BOOT}"), e))?;
    let namespace = std::fs::read_link(NAMESPACE)
        .map_err(|e| Error::system(&format!("read {NAMESPACE}"), e))?;
    Ok(u64::from_le_bytes(mac::sign(&boot, &[namespace.as_os_str().as_encoded_bytes()])))
}
