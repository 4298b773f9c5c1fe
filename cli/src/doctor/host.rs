//! The host's limits and network interfaces.

use std::fs;

use if_addrs::IfAddr;
use rustix::process::{Resource, getrlimit};

use super::report::Check;

fn sysctl(path: &str) -> Option<u32> {
    fs::read_to_string(format!("/proc/sys/{path}")).ok()?.trim().parse().ok()
}

pub fn locked_memory(has_rdma: bool) -> Check {
    const NAME: &str = "locked memory";
    const ADVICE: &str = "set `ulimit -l unlimited`: memlock in /etc/security/limits.conf, \
                          LimitMEMLOCK for a service such as slurmd, or --ulimit memlock=-1 for a \
                          container";
    let Some(limit) = getrlimit(Resource::Memlock).current else {
        return Check::ok(NAME, "unlimited");
    };
    let kib = limit >> 10;
    match limit >> 20 {
        _ if !has_rdma => Check::ok(NAME, format!("{kib} KiB; only RDMA locks memory")),
        ..4 => Check::failed(NAME, format!("{kib} KiB is too little for RDMA's queues"), ADVICE),
        4..1024 => {
            Check::warning(NAME, format!("with {kib} KiB, long messages may be copied"), ADVICE)
        }
        _ => Check::ok(NAME, format!("{kib} KiB")),
    }
}

pub fn descriptors() -> Check {
    const NAME: &str = "open files";
    let limits = getrlimit(Resource::Nofile);
    let advice = match limits.maximum {
        Some(..4096) => {
            "start from a new login, as `ulimit -n` cannot pass this one's hard limit; if \
                         that is low too, raise nofile in /etc/security/limits.conf"
        }
        _ => "raise the limit with `ulimit -n 4096`",
    };
    match limits.current {
        Some(limit @ ..64) => Check::failed(NAME, format!("{limit} is too few"), advice),
        Some(limit @ ..1024) => {
            Check::warning(NAME, format!("{limit} leaves room for few connections"), advice)
        }
        Some(limit) => Check::ok(NAME, limit),
        None => Check::ok(NAME, "unlimited"),
    }
}

pub fn cross_memory_attach() -> Check {
    let state = match sysctl("kernel/yama/ptrace_scope") {
        None | Some(0) => "not restricted by Yama".into(),
        Some(scope) => format!("restricted by kernel.yama.ptrace_scope={scope}"),
    };
    Check::ok("cross-memory attach", format!("{state}; shm does not need it"))
}

/// Linux answers for any of its addresses on any interface, unless told not to. Peers then send
/// to the wrong port, which RoCE does not survive.
pub fn subnets() -> Check {
    const NAME: &str = "subnets";
    let interfaces = match if_addrs::get_if_addrs() {
        Ok(interfaces) => interfaces,
        Err(why) => return Check::skipped(NAME, format!("cannot list the interfaces: {why}")),
    };
    let nets = interfaces.iter().filter_map(|interface| match &interface.addr {
        IfAddr::V4(v4) if !interface.is_loopback() && !interface.is_link_local() => {
            let device = interface.name.split(':').next()?;
            Some((device, format!("{}/{}", v4.ip & v4.netmask, v4.prefixlen)))
        }
        _ => None,
    });
    let nets: Vec<_> = nets.collect();
    let strict = |device: &str| {
        let on =
            |scope, key| sysctl(&format!("net/ipv4/conf/{scope}/{key}")).is_some_and(|v| v > 0);
        ["arp_ignore", "arp_filter"].into_iter().any(|key| on("all", key) || on(device, key))
    };
    for (at, (one, net)) in nets.iter().enumerate() {
        let clashes = |(other, theirs): &&(&str, String)| {
            other != one && theirs == net && !(strict(one) && strict(other))
        };
        if let Some((other, _)) = nets[at..].iter().find(clashes) {
            let advice = "give each its own subnet, or set net.ipv4.conf.all.arp_ignore=1 and \
                          arp_announce=2 and route each by its source address";
            return Check::warning(NAME, format!("{one} and {other} are both on {net}"), advice);
        }
    }
    Check::ok(NAME, "no two interfaces answer for each other")
}
