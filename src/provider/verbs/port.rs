//! Which ports can be used, under which address, and in what order.

use std::{
    net::{IpAddr, Ipv6Addr},
    path::PathBuf,
    sync::Arc,
};

use if_addrs::{IfAddr, Interface};
use ipnet::IpNet;

use super::{
    device::{Device, any_present, failure, unusable},
    sys::{self, Gid},
};
use crate::{
    error::Result,
    provider::survey::{PortState, RdmaPort},
    settings::Settings,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fabric {
    InfiniBand,
    RoCE,
    IWarp,
}

impl Fabric {
    pub fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoCE => "RoCE",
            Self::IWarp => "iWARP",
        }
    }
}

#[derive(Clone)]
pub(super) struct Port {
    pub device: Arc<Device>,
    pub number: u8,
    pub fabric: Fabric,
    pub state: PortState,
    pub lid: u16,
    pub gid: Gid,
    gid_index: u8,
    /// Whether the GID is for RoCE v2, which travels in IP packets.
    pub routable: bool,
    /// Whether packets need a global routing header even within the subnet.
    pub global: bool,
    /// As verbs counts it: 1 is 256 bytes, and each step doubles.
    pub mtu: u8,
    /// The IP address that it goes by, with its interface.
    pub ip: Option<(String, IpNet)>,
}

pub(super) const NO_DEVICE: &str = "this host has no RDMA device";

/// Every port of the devices that the settings allow, those nearest this thread first.
pub(super) fn find(settings: &Settings) -> Result<Vec<Port>> {
    if !any_present() {
        return Err(unusable(NO_DEVICE));
    }
    let named = &settings.verbs_devices;
    let wanted = |name: &str| named.is_empty() || named.contains(&name.to_lowercase());
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let (mut ports, mut troubles) = (Vec::new(), Vec::new());
    for device in Device::open_all(wanted, settings.rdmacm)? {
        let of = |device: Arc<Device>| -> Result<Vec<_>> {
            let numbers = 1..=device.attributes.phys_port_cnt;
            numbers.map(|number| Port::query(&device, number, &interfaces, settings)).collect()
        };
        match device.and_then(of) {
            Ok(found) => ports.extend(found),
            Err(why) => troubles.push(why.to_string()),
        }
    }
    if ports.is_empty() {
        return Err(unusable(match (troubles.is_empty(), named.is_empty()) {
            (false, _) => troubles.join("; "),
            (true, false) => "TAGWIRE_VERBS_DEVICES names no device here (see `rdma link`)".into(),
            (true, true) => "libibverbs can use none of this host's RDMA devices; install \
                             ibverbs-providers, and give a container /dev/infiniband"
                .into(),
        }));
    }
    ports.sort_by_cached_key(|port| {
        (crate::provider::numa::is_far(port.sysfs("numa_node")), port.fabric as u8, port.name())
    });
    Ok(ports)
}

/// The ports that are ready for traffic, or what is wrong with each.
pub(super) fn ready(settings: &Settings) -> Result<Vec<Port>> {
    let (ready, others): (Vec<_>, Vec<_>) =
        find(settings)?.into_iter().partition(|port| port.state == PortState::Ready);
    if ready.is_empty() {
        let troubles = others.iter().map(|port| format!("{}: {}", port.name(), port.state));
        return Err(unusable(troubles.collect::<Vec<_>>().join("; ")));
    }
    Ok(ready)
}

fn net_of(interface: &Interface) -> Option<IpNet> {
    let prefix = match &interface.addr {
        IfAddr::V4(v4) => v4.prefixlen,
        IfAddr::V6(v6) => v6.prefixlen,
    };
    IpNet::new(interface.ip(), prefix).ok()
}

pub(super) fn ip_of(gid: Gid) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

impl Port {
    fn query(
        device: &Arc<Device>,
        number: u8,
        interfaces: &[Interface],
        settings: &Settings,
    ) -> Result<Self> {
        let attributes = (device.port(number))
            .map_err(|cause| failure(&format!("query {}", device.name), &cause))?;
        let fabric = match attributes.link_layer {
            _ if device.iwarp => Fabric::IWarp,
            sys::LINK_LAYER_ETHERNET => Fabric::RoCE,
            _ => Fabric::InfiniBand,
        };
        let table = if fabric == Fabric::RoCE { attributes.gid_tbl_len.clamp(1, 256) } else { 1 };
        let gids: Vec<_> = (0..table).filter_map(|index| device.gid(number, index as u8)).collect();
        let mut port = Self {
            device: device.clone(),
            number,
            fabric,
            state: PortState::Ready,
            lid: attributes.lid,
            gid: gids.first().map(|entry| entry.gid).unwrap_or_default(),
            gid_index: 0,
            routable: false,
            global: fabric != Fabric::InfiniBand || attributes.flags & sys::QPF_GRH_REQUIRED != 0,
            mtu: attributes.active_mtu as u8,
            ip: None,
        };

        let owns = |entry: &sys::GidEntry, interface: &Interface| match fabric {
            Fabric::RoCE => ip_of(entry.gid) == interface.ip(),
            _ => {
                interface.index == Some(entry.ndev_ifindex)
                    || port.sysfs("net").join(&interface.name).exists()
            }
        };
        let pairs = gids.iter().flat_map(|entry| interfaces.iter().map(move |one| (entry, one)));
        let mut addresses: Vec<_> =
            pairs.filter(|(entry, one)| !one.is_link_local() && owns(entry, one)).collect();
        // RoCE v2 can be routed, and IPv4 is what fabrics are set up for.
        addresses.sort_by_key(|(entry, one)| {
            (entry.gid_type != sys::GID_TYPE_ROCE_V2, one.ip().is_ipv6())
        });
        let chosen =
            addresses.iter().find(|(_, one)| settings.interfaces.allows(&one.name, one.ip()));
        if let Some((entry, interface)) = chosen {
            (port.gid, port.gid_index) = (entry.gid, entry.gid_index as u8);
            port.routable = entry.gid_type == sys::GID_TYPE_ROCE_V2;
            port.ip = net_of(interface).map(|net| (interface.name.clone(), net));
        }

        let needs_ip = fabric != Fabric::InfiniBand || device.managed;
        port.state = match attributes.state {
            sys::PORT_ACTIVE if port.ip.is_some() || !needs_ip => PortState::Ready,
            sys::PORT_ACTIVE if addresses.is_empty() => PortState::NoAddress,
            sys::PORT_ACTIVE => PortState::Excluded,
            state if state > sys::PORT_DOWN && fabric == Fabric::InfiniBand => {
                PortState::NoSubnetManager
            }
            _ => PortState::Down,
        };
        Ok(port)
    }

    fn sysfs(&self, file: &str) -> PathBuf {
        ["/sys/class/infiniband", &self.device.name, "device", file].iter().collect()
    }

    pub fn name(&self) -> String {
        format!("{} port {}", self.device.name, self.number)
    }

    pub fn mtu_bytes(&self) -> usize {
        128 << self.mtu
    }

    pub fn describe(&self) -> String {
        let place = match &self.ip {
            Some((interface, net)) => format!("{interface} {}", net.addr()),
            None => format!("LID {}", self.lid),
        };
        let how = if self.device.managed { ", librdmacm" } else { "" };
        format!("{} ({}, {place}, MTU {}{how})", self.name(), self.fabric.name(), self.mtu_bytes())
    }

    pub fn report(&self) -> RdmaPort {
        RdmaPort {
            name: self.name(),
            fabric: self.fabric.name(),
            state: self.state,
            ip: self.ip.as_ref().map(|(_, net)| net.addr()),
        }
    }

    /// What names its subnet to a peer: its IP address, or on InfiniBand its GID.
    pub fn whereabouts(&self) -> Gid {
        match &self.ip {
            Some((_, net)) if self.device.managed => match net.addr() {
                IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
                IpAddr::V6(v6) => v6.octets(),
            },
            _ => self.gid,
        }
    }

    /// Whether a port with these [`Self::whereabouts`] is on the same subnet.
    pub fn is_near(&self, theirs: Gid) -> bool {
        match &self.ip {
            Some((_, net)) if self.fabric != Fabric::InfiniBand || self.device.managed => {
                net.contains(&ip_of(theirs))
            }
            _ => self.gid[..8] == theirs[..8],
        }
    }

    /// The way from here to another port.
    pub fn path_to(&self, lid: u16, dgid: Gid, global: bool) -> sys::AhAttr {
        let grh =
            sys::GlobalRoute { dgid, sgid_index: self.gid_index, hop_limit: 64, ..<_>::default() };
        let is_global = u8::from(global || self.global);
        sys::AhAttr { grh, dlid: lid, is_global, port_num: self.number, ..<_>::default() }
    }
}
