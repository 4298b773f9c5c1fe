//! Rails: several adapters of one speed, each of which shares a subnet with a peer.

use std::{cell::OnceCell, fs, net::IpAddr};

use ipnet::IpNet;

use super::interfaces::Interfaces;
use crate::{address::Address, provider::numa};

/// ARPHRD_ETHER and ARPHRD_INFINIBAND. Other kinds are tunnels over these.
const HARDWARE: [i64; 2] = [1, 32];
const MOST: usize = 4;

struct Adapter {
    name: String,
    net: IpNet,
    speed: Option<i64>,
}

/// Those near this thread's memory come first. They are looked up when a peer first needs them.
#[derive(Default)]
pub(super) struct Adapters(OnceCell<Vec<Adapter>>);

fn attribute(interface: &str, name: &str) -> Option<i64> {
    fs::read_to_string(format!("/sys/class/net/{interface}/{name}")).ok()?.trim().parse().ok()
}

fn find(interfaces: &Interfaces) -> Vec<Adapter> {
    let mut adapters: Vec<_> = (interfaces.chosen())
        .filter(|it| !it.net.addr().is_loopback() && !it.is_bridge())
        .map(|it| {
            let real = attribute(&it.name, "type").is_some_and(|kind| HARDWARE.contains(&kind));
            let speed = attribute(&it.name, "speed").filter(|&speed| real && speed > 0);
            Adapter { name: it.name.clone(), net: it.net, speed }
        })
        // Of a virtual adapter nothing is known, unless the user vouches for it.
        .filter(|adapter| adapter.speed.is_some() || interfaces.filtered)
        .collect();
    adapters.sort_by_cached_key(|it| {
        numa::is_far(format!("/sys/class/net/{}/device/numa_node", it.name))
    });
    adapters
}

/// The peer's address on each of the fastest adapters that lead to it, if they are several.
fn choose(adapters: &[Adapter], theirs: &[IpNet]) -> Vec<IpAddr> {
    let mut rails: Vec<(&Adapter, IpAddr)> = Vec::new();
    for adapter in adapters {
        let on_it = |ip: &IpAddr| adapter.net.contains(ip) && *ip != adapter.net.addr();
        let Some(ip) = theirs.iter().map(IpNet::addr).find(on_it) else { continue };
        // The kernel sends all of a subnet's traffic through one interface.
        if !rails.iter().any(|(other, _)| other.name == adapter.name || other.net.contains(&ip)) {
            rails.push((adapter, ip));
        }
    }
    // Stripes arrive in order, so a slower rail would hold the others back.
    let fastest = rails.iter().map(|(adapter, _)| adapter.speed).max();
    rails.retain(|(adapter, _)| Some(adapter.speed) == fastest);
    rails.iter().take(if rails.len() > 1 { MOST } else { 0 }).map(|&(_, ip)| ip).collect()
}

impl Adapters {
    pub fn rails(&self, interfaces: &Interfaces, to: &Address) -> Vec<IpAddr> {
        if to.ips().len() < 2 || to.location() == interfaces.location {
            return Vec::new();
        }
        choose(self.0.get_or_init(|| find(interfaces)), to.ips())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rails_are_the_fastest_distinct_adapters_on_distinct_shared_subnets() {
        let rails = |own: &[(&str, &str, i64)]| {
            let adapter = |&(name, net, speed): &(&str, &str, i64)| Adapter {
                name: name.into(),
                net: net.parse().unwrap(),
                speed: Some(speed),
            };
            let theirs =
                ["10.1.0.2/16", "10.2.0.2/16", "10.3.0.2/16"].map(|net| net.parse().unwrap());
            let chosen = choose(&own.iter().map(adapter).collect::<Vec<_>>(), &theirs);
            chosen.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" ")
        };
        let (a, b) = (("a", "10.1.0.1/16", 100), ("b", "10.2.0.1/16", 100));
        assert_eq!(rails(&[b, ("slow", "10.3.0.1/16", 1), a]), "10.2.0.2 10.1.0.2");
        assert_eq!(rails(&[a, ("slow", "10.3.0.1/16", 1)]), "");
        assert_eq!(rails(&[a, ("a", "10.2.0.1/16", 100)]), "");
        assert_eq!(rails(&[a, ("b", "10.1.0.9/16", 100)]), "");
        assert_eq!(rails(&[a, ("b", "10.9.0.1/16", 100)]), "");
    }
}
