//! The settings, and the one table that defines them.

mod interfaces;
mod parse;
#[cfg(test)]
mod tests;

use std::{ffi::OsString, fmt, net::IpAddr, ops::RangeInclusive, time::Duration};

pub(crate) use interfaces::InterfaceFilter;
use tracing::level_filters::LevelFilter;

use crate::error::{Error, Result};

/// What `tagwire run` sets for each rank: its number, the job's size, and the way to the launcher.
pub(crate) const LAUNCH_VARIABLES: [&str; 3] = ["TAGWIRE_RANK", "TAGWIRE_SIZE", "TAGWIRE_RUN"];

/// A provider, as `TAGWIRE_PROVIDERS` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProviderName {
    /// `self`: an endpoint's messages to itself.
    Loopback,
    /// `shm`: shared memory within a host.
    Shm,
    /// `ofi`: a libfabric provider, for PSM, Omni-Path, EFA and Slingshot.
    Ofi,
    /// `verbs`: reliable connections on InfiniBand, RoCE or iWARP.
    Verbs,
    /// `verbs-ud`: reliable datagrams on InfiniBand or RoCE.
    VerbsUd,
    /// `tcp`: TCP sockets.
    Tcp,
    /// `udp`: reliable datagrams over UDP.
    Udp,
}

impl ProviderName {
    /// Every provider, fastest first.
    pub const ALL: &[Self] =
        &[Self::Loopback, Self::Shm, Self::Ofi, Self::Verbs, Self::VerbsUd, Self::Tcp, Self::Udp];

    /// The name in settings and statistics.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::Shm => "shm",
            Self::Ofi => "ofi",
            Self::Verbs => "verbs",
            Self::VerbsUd => "verbs-ud",
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }
}

impl fmt::Display for ProviderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Where peers should look for an endpoint that is behind NAT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Advertised {
    pub ip: IpAddr,
    /// `None` for the one that it listens on.
    pub port: Option<u16>,
}

/// One row of [`Settings::TABLE`].
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// The values that it takes.
    pub values: &'static str,
    /// Its value when unset or empty.
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
    /// Stores a trimmed, lower-case value, unless it is bad.
    store: fn(&mut Settings, &str) -> Option<()>,
}

/// How an endpoint is set up. [`Settings::TABLE`] lists what can be set.
///
/// ```
/// let mut settings = tagwire::Settings::from_env()?;
/// settings.set("TAGWIRE_PROVIDERS", "tcp")?;
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `None` for all that work.
    pub(crate) providers: Option<Vec<ProviderName>>,
    pub(crate) interfaces: InterfaceFilter,
    /// `None` to let the system choose.
    pub(crate) ports: Option<RangeInclusive<u16>>,
    /// Empty for all.
    pub(crate) verbs_devices: Vec<String>,
    /// Whether librdmacm connects every device, and not only those that need it.
    pub(crate) rdmacm: bool,
    /// The libfabric provider for `ofi`; `None` to go by the hardware.
    pub(crate) ofi: Option<String>,
    pub(crate) advertised: Option<Advertised>,
    pub(crate) connections: usize,
    pub(crate) timeout: Duration,
    pub(crate) join_timeout: Duration,
    pub(crate) unexpected: usize,
    /// `None` to go by the cores.
    nccl_threads: Option<usize>,
    pub(crate) stats: bool,
    pub(crate) report_after: Option<Duration>,
    pub(crate) report_signal: Option<libc::c_int>,
    log: LevelFilter,
    /// Variables that look like settings but are none, to be logged once there is a log.
    unknown: Vec<String>,
}

impl Settings {
    /// Whether `TAGWIRE_STATS` is on, for a plug-in that has counters of its own to print.
    pub fn prints_stats(&self) -> bool {
        self.stats
    }

    /// How many threads copy for NCCL, as `TAGWIRE_NCCL_THREADS` says.
    pub fn nccl_threads(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Each takes a port, and the chosen ones may have none to spare.
        self.nccl_threads.unwrap_or(if self.ports.is_some() { 0 } else { (cores / 4 * 2).min(4) })
    }

    /// The variables that [`Self::from_env`] met which look like settings, but are none.
    pub fn unknown(&self) -> &[String] {
        &self.unknown
    }

    /// Every setting.
    pub const TABLE: &[Setting] = &[
        Setting {
            name: "TAGWIRE_PROVIDERS",
            values: "all, or a comma list of self, shm, ofi, verbs, verbs-ud, tcp and udp",
            default: "all",
            meaning: "The providers to use. Each peer gets the fastest that reaches it; self is \
                      always on.",
            store: |to, text| parse::providers(text).map(|value| to.providers = value),
        },
        Setting {
            name: "TAGWIRE_IFACE",
            values: "all, or a comma list of names (eth0, ib*), addresses and subnets \
                     (10.1.0.0/16, fd00::/64); those after a ^ are excluded",
            default: "all",
            meaning: "The network interfaces to listen on and to send through.",
            store: |to, text| InterfaceFilter::parse(text).map(|value| to.interfaces = value),
        },
        Setting {
            name: "TAGWIRE_PORTS",
            values: "any, a port, or a range such as 50000-50100, within 1-65535",
            default: "any",
            meaning: "The ports to listen on, for firewalls. Each endpoint on a host takes one for \
                      TCP and UDP, and one more with verbs or ofi.",
            store: |to, text| parse::ports(text).map(|value| to.ports = value),
        },
        Setting {
            name: "TAGWIRE_VERBS_DEVICES",
            values: "all, or a comma list of device names (mlx5_0)",
            default: "all",
            meaning: "The RDMA devices to use.",
            store: |to, text| parse::names(text).map(|value| to.verbs_devices = value),
        },
        Setting {
            name: "TAGWIRE_VERBS_CONNECT",
            values: "auto or rdmacm",
            default: "auto",
            meaning: "How verbs connects: through librdmacm only on iWARP, or on every device. \
                      Peers must agree.",
            store: |to, text| matches!(text, "auto" | "rdmacm").then(|| to.rdmacm = text != "auto"),
        },
        Setting {
            name: "TAGWIRE_OFI",
            values: "auto, or the name of a libfabric provider other than tagwire (psm3, efa)",
            default: "auto",
            meaning: "What ofi runs over. With auto, it runs only on PSM, Omni-Path, EFA and \
                      Slingshot adapters. Peers must agree.",
            store: |to, text| parse::libfabric_provider(text).map(|value| to.ofi = value),
        },
        Setting {
            name: "TAGWIRE_ADVERTISE",
            values: "own, or an IP address with or without a port (192.0.2.7, 192.0.2.7:50000, \
                     [fd00::7]:50000)",
            default: "own",
            meaning: "Where peers should look for this endpoint, if it is behind NAT.",
            store: |to, text| parse::advertised(text).map(|value| to.advertised = value),
        },
        Setting {
            name: "TAGWIRE_CONNECTIONS",
            values: "a number",
            default: "1024",
            meaning: "The most connections to keep, incoming ones included, within half of the \
                      limit on open files. Further peers get datagrams.",
            store: |to, text| text.parse().ok().map(|value| to.connections = value),
        },
        Setting {
            name: "TAGWIRE_TIMEOUT",
            values: "a time from 1s to 12h, in ms, s, min or h",
            default: "30s",
            meaning: "How long a host may stay silent before its endpoints count as lost. A \
                      process that is only busy or stopped is never lost.",
            store: |to, text| {
                let allowed = Duration::from_secs(1)..=Duration::from_secs(12 * 3600);
                parse::time(text).filter(|time| allowed.contains(time)).map(|t| to.timeout = t)
            },
        },
        Setting {
            name: "TAGWIRE_JOIN_TIMEOUT",
            values: "a time, in ms, s, min or h",
            default: "5min",
            meaning: "How long a Rust program's join waits for the other ranks to start.",
            store: |to, text| parse::time(text).map(|value| to.join_timeout = value),
        },
        Setting {
            name: "TAGWIRE_UNEXPECTED",
            values: "a size of at least 1MiB, in bytes or with K, M, G or T (powers of 1024)",
            default: "256MiB",
            meaning: "The most payload that an endpoint buffers for messages whose receive is not \
                      yet posted. Beyond it, senders keep their data.",
            store: |to, text| {
                parse::size(text).filter(|&size| size >= 1 << 20).map(|size| to.unexpected = size)
            },
        },
        Setting {
            name: "TAGWIRE_NCCL_THREADS",
            values: "auto, or a number from 0 to 16",
            default: "auto",
            meaning: "The threads that copy long messages for NCCL, each with its own endpoint. \
                      With auto, 4 from 8 cores and 2 from 4, but none if the ports are limited.",
            store: |to, text| parse::nccl_threads(text).map(|value| to.nccl_threads = value),
        },
        Setting {
            name: "TAGWIRE_REPORT_AFTER",
            values: "never, or a time of at least 1s, in ms, s, min or h",
            default: "never",
            meaning: "Print a hang report on stderr whenever nothing has been sent or received for \
                      this long.",
            store: |to, text| parse::quiet_time(text).map(|value| to.report_after = value),
        },
        Setting {
            name: "TAGWIRE_REPORT_SIGNAL",
            values: "usr1, usr2, quit or none",
            default: "usr2",
            meaning: "The signal that prints a hang report, unless the program handles or ignores \
                      it.",
            store: |to, text| parse::signal(text).map(|value| to.report_signal = value),
        },
        Setting {
            name: "TAGWIRE_STATS",
            values: "1, on, yes or true; 0, off, no or false",
            default: "0",
            meaning: "At close, print on stderr what each provider sent and received.",
            store: |to, text| parse::switch(text).map(|value| to.stats = value),
        },
        Setting {
            name: "TAGWIRE_LOG",
            values: "off, error, warn, info, debug or trace",
            default: "off",
            meaning: "Log on stderr at this level, unless the program has its own tracing \
                      subscriber.",
            store: |to, text| text.parse().ok().map(|value| to.log = value),
        },
    ];

    /// The defaults, overridden by the environment. A bad value is an error; an unknown `TAGWIRE_`
    /// variable is only logged.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(std::env::vars_os())
    }

    fn from_variables(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if Self::TABLE.iter().any(|setting| setting.name == name) {
                settings.set(&name, &value.to_string_lossy())?;
            } else if name.starts_with("TAGWIRE_") && !LAUNCH_VARIABLES.contains(&&*name) {
                settings.unknown.push(name.into_owned());
            }
        }
        Ok(settings)
    }

    /// Changes one setting, as its environment variable would. Case and surrounding spaces do not
    /// matter, and an empty value restores the default.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let named = |setting: &&Setting| setting.name.eq_ignore_ascii_case(name.trim());
        let Some(Setting { name, values, default, store, .. }) = Self::TABLE.iter().find(named)
        else {
            let names: Vec<_> = Self::TABLE.iter().map(|setting| setting.name).collect();
            let names = names.join(", ");
            return Err(Error::invalid(format!("{name:?} is no setting; there are {names}")));
        };
        // Environment files hand their quotes on.
        let text = value.trim().trim_matches(['"', '\'']).trim();
        store(self, &if text.is_empty() { default } else { text }.to_lowercase()).ok_or_else(|| {
            Error::invalid(format!("{name}={value:?} is not valid; it takes {values}"))
        })
    }

    /// Whether `TAGWIRE_PROVIDERS` lets an endpoint use `provider`.
    pub fn allows(&self, provider: ProviderName) -> bool {
        provider == ProviderName::Loopback
            || self.providers.as_ref().is_none_or(|list| list.contains(&provider))
    }

    /// Starts logging to stderr if `TAGWIRE_LOG` asks for it and the process has no `tracing`
    /// subscriber yet.
    pub fn install_logger(&self) {
        if self.log != LevelFilter::OFF {
            let logger = tracing_subscriber::fmt().with_max_level(self.log);
            // It fails only if there is a subscriber already, which then gets our events.
            let _ = logger.with_writer(std::io::stderr).try_init();
        }
        for name in &self.unknown {
            tracing::warn!("{name} is not a setting of the tagwire library");
        }
    }
}

impl Default for Settings {
    /// The defaults in [`Settings::TABLE`], whatever the environment says.
    fn default() -> Self {
        let mut settings = Self {
            providers: None,
            interfaces: InterfaceFilter::default(),
            ports: None,
            verbs_devices: Vec::new(),
            rdmacm: false,
            ofi: None,
            advertised: None,
            connections: 0,
            timeout: Duration::ZERO,
            join_timeout: Duration::ZERO,
            unexpected: 0,
            nccl_threads: None,
            stats: false,
            report_after: None,
            report_signal: None,
            log: LevelFilter::OFF,
            unknown: Vec::new(),
        };
        for setting in Self::TABLE {
            settings.set(setting.name, setting.default).expect("the defaults are valid");
        }
        settings
    }
}
