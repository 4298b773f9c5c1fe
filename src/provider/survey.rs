//! What this host has for RDMA, step by step, for diagnosis.

use std::{fmt, net::IpAddr};

use crate::error::Result;

/// How far this host gets towards RDMA. See [`rdma_survey`](crate::rdma_survey).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RdmaSurvey {
    /// Whether this build has the `verbs` feature.
    pub built: bool,
    /// Whether the kernel offers any RDMA device.
    pub hardware: bool,
    /// Whether libibverbs loads.
    pub library: Result<()>,
    /// The ports of the devices that the settings allow, the preferred one first.
    pub ports: Result<Vec<RdmaPort>>,
}

/// One port of an RDMA device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RdmaPort {
    /// The device and the port's number.
    pub name: String,
    /// InfiniBand, RoCE or iWARP.
    pub fabric: &'static str,
    /// Whether it can carry traffic.
    pub state: PortState,
    /// The IP address that it goes by, if any.
    pub ip: Option<IpAddr>,
}

/// The first thing that keeps a port from carrying traffic. It displays as what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortState {
    /// It has no link.
    Down,
    /// It has an InfiniBand link, which no subnet manager has configured.
    NoSubnetManager,
    /// It needs an IP address, and its interface has none.
    NoAddress,
    /// `TAGWIRE_IFACE` leaves its interface out.
    Excluded,
    /// Nothing does.
    Ready,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Down => "its link is down; check the cable, and bring its interface up",
            Self::NoSubnetManager => {
                "no subnet manager has configured it; start opensm on one host, or on the switch"
            }
            Self::NoAddress => "its interface has no IP address; give it one with `ip address add`",
            Self::Excluded => "TAGWIRE_IFACE leaves its interface out",
            Self::Ready => "ready",
        })
    }
}
