//! Which providers can run here under the settings, and opening them.

use std::{net::SocketAddr, sync::Arc};

use super::{
    loopback::Loopback,
    ofi,
    reliable::{Carrier, Reliable, System},
    set::{Provider, Providers},
    sockets::Identity,
    tcp::{Bound, Tcp},
    udp::Udp,
    verbs,
};
use crate::{
    address::Address,
    error::{Error, ErrorKind, Result},
    settings::{ProviderName, Settings},
};

bitflags::bitflags! {
    /// What a provider can do beyond messages and one-sided operations, which all of them carry.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Abilities: u8 {
        /// Reaches other processes on this host.
        const LOCAL = 1;
        /// Reaches other hosts.
        const REMOTE = 1 << 1;
        /// Lets peers map allocated regions, and access them without the owner's help.
        const MAPPED_REGIONS = 1 << 2;
    }
}

/// One provider, as discovery found it. Only the library makes these.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProviderInfo {
    /// Its name in `TAGWIRE_PROVIDERS`.
    pub name: &'static str,
    /// Why it would not be used, if it would not.
    pub rejected: Option<String>,
    /// What it would use.
    pub detail: String,
    /// What it can do.
    pub abilities: Abilities,
}

fn abilities(provider: ProviderName) -> Abilities {
    match provider {
        ProviderName::Loopback => Abilities::empty(),
        ProviderName::Shm => Abilities::LOCAL | Abilities::MAPPED_REGIONS,
        ProviderName::Ofi
        | ProviderName::Tcp
        | ProviderName::VerbsUd
        | ProviderName::Verbs
        | ProviderName::Udp => Abilities::LOCAL | Abilities::REMOTE,
    }
}

/// What is asked of an endpoint's providers.
#[derive(Default)]
pub(crate) struct Request {
    pub settings: Settings,
    /// Some provider in use must have each of these.
    pub needs: Abilities,
    pub job_key: Option<Vec<u8>>,
    pub server: Option<Address>,
}

/// An endpoint's providers, before the check that they meet the request.
pub(crate) struct Opened {
    pub address: Address,
    pub providers: Providers,
    pub found: Vec<ProviderInfo>,
}

#[cfg(target_os = "linux")]
mod local {
    pub(super) use crate::address::this_host;

    use super::{Arc, Identity, Provider, Result, Settings};

    pub fn open(me: Arc<Identity>, host: u64, settings: &Settings) -> Result<Provider> {
        super::super::shm::Shm::new(me, host, settings.timeout).map(Provider::Shm)
    }
}

#[cfg(not(target_os = "linux"))]
mod local {
    use super::{Arc, Error, ErrorKind, Identity, Provider, Result, Settings};

    pub fn this_host() -> Result<u64> {
        Err(Error::new(ErrorKind::Unsupported, "it needs Linux"))
    }

    pub fn open(_me: Arc<Identity>, _host: u64, _settings: &Settings) -> Result<Provider> {
        unreachable!("there is no host to name")
    }
}

impl Request {
    fn allowed(&self, provider: ProviderName) -> Result<()> {
        let why = if !self.settings.allows(provider) {
            "TAGWIRE_PROVIDERS leaves it out"
        } else if self.server.is_some()
            && !matches!(provider, ProviderName::Loopback | ProviderName::Tcp | ProviderName::Udp)
        {
            "a server is reached at its host and port"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, why))
    }

    fn make_reliable<C: Carrier>(
        &self,
        carrier: C,
        bound: &Bound,
        me: &Arc<Identity>,
    ) -> Result<Reliable<C>> {
        let timeout = self.settings.timeout;
        Reliable::new(carrier, System::new(bound.interfaces.clone(), timeout)?, me.clone(), timeout)
    }

    /// Opens every provider that can run.
    pub fn try_all(&self) -> Result<Opened> {
        let settings = &self.settings;
        let place: Option<SocketAddr> = self.server.as_ref().and_then(Address::place);
        let host = self.allowed(ProviderName::Shm).and_then(|()| local::this_host());
        let datagrams =
            self.allowed(ProviderName::VerbsUd).and_then(|()| verbs::Datagrams::open(settings));
        // Peers that send datagrams learn from the TCP listener whether this endpoint lives.
        let listens = self.allowed(ProviderName::Tcp).or_else(|_| self.allowed(ProviderName::Udp));
        let listens = listens.or_else(|why| datagrams.as_ref().map(drop).map_err(|_| why));
        let mut bound = listens.and_then(|()| Tcp::bind(settings, place));
        let opening = self.allowed(ProviderName::Ofi).and_then(|()| ofi::Opening::new(settings));
        let ports = self.allowed(ProviderName::Verbs).and_then(|()| match opening {
            Ok(_) => Err(Error::new(
                ErrorKind::Unsupported,
                "ofi drives the fabric; to use verbs, leave ofi out of TAGWIRE_PROVIDERS",
            )),
            Err(_) => verbs::Ports::open(settings),
        });

        let mut address = self.server.clone().map_or_else(Address::random, Ok)?;
        if let Ok(host) = host {
            address = address.with_host(host);
        }
        if let Ok(bound) = &bound {
            address = bound.advertise(address);
        }
        if let Ok(opening) = &opening {
            address = opening.advertise(address);
        }
        if let Ok(ports) = &ports {
            address = ports.advertise(address);
        }
        if let (Ok(datagrams), Ok(_)) = (&datagrams, &bound) {
            address = datagrams.advertise(address);
        }
        let me = Arc::new(Identity { address: address.clone(), job_key: self.job_key.clone() });

        let loopback = Provider::Loopback(Loopback::new(address.clone()));
        let shm = host.and_then(|host| local::open(me.clone(), host, settings));
        let ofi = opening.and_then(|opening| opening.serve(me.clone(), settings));
        let verbs = ports.and_then(|ports| ports.serve(me.clone(), settings));
        let verbs_ud = datagrams.and_then(|carrier| {
            let bound = bound.as_ref().map_err(Error::clone)?;
            carrier.serve(|carrier| self.make_reliable(carrier, bound, &me))
        });
        let udp = self.allowed(ProviderName::Udp).and_then(|()| {
            let bound = bound.as_mut().map_err(|why| why.clone())?;
            let carrier = Udp::new(bound)?;
            Ok((Provider::Udp(self.make_reliable(carrier, bound, &me)?), bound.describe()))
        });
        let tcp = bound.and_then(|bound| {
            let detail = bound.describe();
            Ok((Provider::Tcp(Tcp::new(bound, me, settings)?), detail))
        });
        let outcomes = [
            (ProviderName::Loopback, Ok((loopback, "this endpoint".into()))),
            (ProviderName::Shm, shm.map(|shm| (shm, "anonymous shared memory".into()))),
            (ProviderName::Ofi, ofi.map(|(ofi, detail)| (Provider::Ofi(ofi), detail))),
            (ProviderName::Verbs, verbs.map(as_provider)),
            (ProviderName::VerbsUd, verbs_ud.map(as_provider)),
            (ProviderName::Tcp, tcp),
            (ProviderName::Udp, udp),
        ];

        let (mut open, mut found) = (Vec::new(), Vec::new());
        for (provider, outcome) in outcomes {
            let (rejected, detail) = match outcome {
                Ok((opened, detail)) => {
                    open.push(opened);
                    self.allowed(provider)
                        .map_or_else(|why| (Some(why), String::new()), |()| (None, detail))
                }
                Err(why) => (Some(why), String::new()),
            };
            let rejected = rejected.map(|why: Error| why.to_string());
            found.push(ProviderInfo {
                name: provider.as_str(),
                rejected,
                detail,
                abilities: abilities(provider),
            });
        }
        Ok(Opened { address, providers: Providers::new(open), found })
    }

    /// Opens the providers, or says of each one why it does not meet the request.
    pub fn open(&self) -> Result<Opened> {
        let opened = self.try_all()?;
        let in_use = opened.found.iter().filter(|info| info.rejected.is_none());
        let offered = in_use.fold(Abilities::empty(), |all, info| all | info.abilities);
        // What the user named, or gave settings for, must not be quietly left out.
        let settings = &self.settings;
        let configured =
            self.server.is_some() || settings.interfaces.is_set() || settings.ports.is_some();
        for (&provider, info) in ProviderName::ALL.iter().zip(&opened.found) {
            let insisted = settings.providers.is_some()
                || (configured && provider == ProviderName::Tcp)
                || (settings.ofi.is_some() && provider == ProviderName::Ofi);
            if let Some(why) =
                info.rejected.as_ref().filter(|_| insisted && self.allowed(provider).is_ok())
            {
                return Err(Error::new(
                    ErrorKind::System,
                    format!("provider {}: {why}", info.name),
                ));
            }
        }
        let alone = settings
            .providers
            .as_ref()
            .is_some_and(|names| names.iter().all(|&name| name == ProviderName::Loopback));
        let mut needs = self.needs;
        needs.set(Abilities::LOCAL, needs.contains(Abilities::LOCAL) || !alone);
        needs.set(Abilities::REMOTE, needs.contains(Abilities::REMOTE) || self.server.is_some());
        let missing = needs - offered;
        if missing.is_empty() {
            return Ok(opened);
        }
        let missing: Vec<_> = missing.iter_names().map(|(name, _)| name).collect();
        let missing = missing.join(" and ");
        let reasons = opened.found.iter().map(|info| {
            format!(
                "{}: {}",
                info.name,
                info.rejected.clone().unwrap_or_else(|| format!("it lacks {missing}"))
            )
        });
        let message =
            format!("no provider offers {missing} ({})", reasons.collect::<Vec<_>>().join("; "));
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

fn as_provider((opened, detail): (impl Into<Provider>, String)) -> (Provider, String) {
    (opened.into(), detail)
}

/// Every provider of this build, and whether it would be used under `settings`.
///
/// ```
/// let found = tagwire::providers(&tagwire::Settings::default())?;
/// assert!(found.iter().any(|provider| provider.name == "self" && provider.rejected.is_none()));
/// # Ok::<(), tagwire::Error>(())
/// ```
pub fn providers(settings: &Settings) -> Result<Vec<ProviderInfo>> {
    Ok(Request { settings: settings.clone(), ..Request::default() }.try_all()?.found)
}

#[cfg(feature = "sim")]
impl Request {
    /// Opens `self`, and `sim` on `host`.
    pub fn simulate(&self, host: super::sim::Host) -> Result<Opened> {
        let address = self.server.clone().unwrap_or_else(|| host.new_address());
        let sim = super::sim::Sim::new(host.clone(), address.clone(), self.job_key.clone());
        let mut open = vec![Provider::Loopback(Loopback::new(address.clone())), Provider::Sim(sim)];
        if host.has_datagrams() {
            let me = Arc::new(Identity { address: address.clone(), job_key: self.job_key.clone() });
            let [carrier, host] = [host.clone(), host].map(super::sim::SimCarrier);
            let datagrams = Reliable::new(carrier, host, me, self.settings.timeout)?;
            open.push(Provider::SimDatagrams(Box::new(datagrams)));
        }
        Ok(Opened { address, providers: Providers::new(open), found: Vec::new() })
    }
}
