//! Two hosts, which are network namespaces, and the faults between them.

use std::{
    env, fs,
    io::Write,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::harness::*;

const LONGEST: usize = 4 << 20;
/// With this setting each host gets a container bridge too, at the same address.
const EVERY_DEVICE: (&str, &str) = ("TAGWIRE_IFACE", "all");

fn succeeds(script: &str) -> bool {
    Command::new("sh").args(["-ec", script]).status().unwrap().success()
}

fn shell(script: &str) {
    assert!(succeeds(script), "{script}");
}

fn unshared(options: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command.args(options).arg(env::current_exe().unwrap());
    command
}

/// The bytes that this host has sent through `device`; `None` if it has none such.
fn sent_through(device: &str) -> Option<usize> {
    let table = fs::read_to_string("/proc/self/net/dev").unwrap();
    let line = table.lines().find_map(|line| line.trim().strip_prefix(&format!("{device}:")))?;
    line.split_whitespace().nth(8)?.parse().ok()
}

/// The near host. The far one sends back every message.
struct Near {
    endpoint: Endpoint,
    peer: Peer,
    far: Child,
}

impl Near {
    fn echo(&self, seed: usize, len: usize) {
        let bytes = payload(seed, len);
        send_blocking(&self.endpoint, self.peer, &bytes);
        assert_bytes(&recv_blocking(&self.endpoint, ANY.from(self.peer), len), &bytes);
    }

    fn providers(&self) -> Vec<&str> {
        self.endpoint.stats().iter().map(|traffic| traffic.provider).collect()
    }

    /// Drops the packets that `which` picks on their way in, at both hosts, and no others.
    fn drop_packets(&self, which: Option<&str>) {
        let rule = which.map_or(String::new(), |which| format!("{which} counter drop;"));
        let rules = format!(
            "flush ruleset; table inet faults {{ chain arrival {{ \
             type filter hook prerouting priority 0; {rule} }}; }}"
        );
        shell(&self.at_both_hosts(&format!("nft '{rules}'")));
    }

    /// Whether each host has dropped a packet since [`Self::drop_packets`].
    fn both_have_dropped(&self) -> bool {
        succeeds(&self.at_both_hosts("nft list ruleset | grep -q 'packets [1-9]'"))
    }

    fn at_both_hosts(&self, command: &str) -> String {
        format!("{command}; nsenter -t {} -n {command}", self.far.id())
    }
}

/// Joins two new hosts by the devices `rail0` and on, and runs `test` on one of them.
fn between_hosts(
    providers: &str,
    rails: usize,
    settings: &[(&str, &str)],
    test: impl FnOnce(Near),
) {
    let open =
        || builder(providers, &[&[("TAGWIRE_IFACE", "rail*")], settings].concat()).build().unwrap();
    role(|part: String| {
        if part == "far" {
            say("up");
            eventually("the devices", || {
                thread::sleep(Duration::from_millis(5));
                sent_through("ready")
            });
            let endpoint = open();
            say(endpoint.address());
            let near = eventually("a message", || {
                endpoint.wait(Some(Duration::from_millis(1)), drop);
                endpoint.peek(ANY).unwrap()
            });
            let Source::Stranger(near) = near.source else { unreachable!() };
            let near = endpoint.insert(&endpoint.address_of(near).unwrap()).unwrap();
            loop {
                send_blocking(&endpoint, near, &recv_blocking(&endpoint, ANY, LONGEST));
            }
        }
        let far = Child::start_with(unshared(&["--net"]), "far");
        far.hear::<String>();
        let (pid, there) = (far.id(), format!("nsenter -t {} -n", far.id()));
        for n in 0..rails {
            shell(&format!(
                "ip link add rail{n} type veth peer rail{n} netns {pid}
                 ip address add 10.9.{n}.1/24 dev rail{n}; ip link set rail{n} up
                 {there} ip address add 10.9.{n}.2/24 dev rail{n}; {there} ip link set rail{n} up"
            ));
        }
        for host in ["", &there].iter().filter(|_| settings.contains(&EVERY_DEVICE)) {
            shell(&format!(
                "{host} ip link add docker0 type bridge
                 {host} ip link add container master docker0 type veth peer inside
                 {host} ip address add 172.17.0.1/16 dev docker0
                 for device in lo docker0 container inside; do {host} ip link set $device up; done"
            ));
        }
        shell(&format!("{there} ip link add ready type veth peer unused"));
        let endpoint = open();
        let peer = endpoint.insert(&far.hear()).unwrap();
        test(Near { endpoint, peer, far });
    });
    const OPTIONS: [&str; 2] = ["--map-root-user", "--net"];
    let trial = Command::new("unshare")
        .args(OPTIONS)
        .args(["sh", "-c", "ip link && nft list ruleset"])
        .output();
    if trial.is_ok_and(|trial| trial.status.success()) {
        return Child::start_with(unshared(&OPTIONS), "near").succeeds();
    }
    let test = thread::current().name().unwrap().to_owned();
    let notice = format!("NOT RUN: {test} needs user namespaces, ip and nft\n");
    assert!(env::var_os("CI").is_none(), "{notice}");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

#[apply(over_udp)]
fn datagrams_arrive_once_and_in_order_though_the_network_drops_some(_on: Fabric) {
    between_hosts("udp", 1, &[], |near| {
        // Else a dropped packet would be a whole run of datagrams, and most would be spared.
        shell(&near.at_both_hosts("ip link set rail0 gso_max_segs 1"));
        for percent in [1, 10] {
            near.drop_packets(Some(&format!("meta l4proto udp numgen random mod 100 < {percent}")));
            // Chance may spare a whole round.
            eventually("each host to drop a datagram", || {
                (0..21).for_each(|n| near.echo(n, SIZES[n % SIZES.len()]));
                near.both_have_dropped().then_some(())
            });
        }
    });
}

#[apply(switching)]
fn a_route_that_never_answers_gives_way_to_the_next(_on: Fabric) {
    between_hosts("tcp,udp", 1, &[("TAGWIRE_CONNECTIONS", "0")], |near| {
        near.drop_packets(Some("meta l4proto udp"));
        near.echo(1, 100_000);
        assert_eq!(near.providers(), ["tcp"]);
    });
}

#[apply(switching)]
fn datagrams_stand_in_for_connections_that_never_answer(_on: Fabric) {
    between_hosts("tcp,udp", 1, &[], |near| {
        near.drop_packets(Some("meta l4proto tcp"));
        near.echo(1, 100_000);
        assert_eq!(near.providers(), ["udp"]);
    });
}

#[apply(over_udp)]
fn a_firewall_and_a_silent_host_are_told_apart(_on: Fabric) {
    between_hosts("udp", 1, &[("TAGWIRE_TIMEOUT", "2s")], |near| {
        for (dropped, words) in
            [("meta l4proto udp", "firewall drops"), ("iif rail0", "host has not answered")]
        {
            near.drop_packets(Some(dropped));
            unsafe { near.endpoint.send(near.peer, 0, TAG, Buffer::EMPTY, Options::default()) }
                .unwrap();
            let why = near.endpoint.explain(&await_entry(&near.endpoint)).unwrap_err().to_string();
            assert!(why.contains("udp peer at host 10.9.0.2 port") && why.contains(words), "{why}");
        }
    });
}

#[apply(switching)]
fn rails_share_transfers_outlast_each_other_and_return(_on: Fabric) {
    between_hosts("tcp,udp", 2, &[], |near| {
        let shared = || {
            eventually("both rails to carry their share", || {
                let sent = || ["rail0", "rail1"].map(|rail| sent_through(rail).unwrap());
                let before = sent();
                near.echo(1, LONGEST);
                let after = sent();
                (0..2).all(|rail| after[rail] - before[rail] > LONGEST / 3).then_some(())
            })
        };
        for rail in ["rail0", "rail1"] {
            shared();
            // It falls silent while transfers run.
            thread::scope(|threads| {
                let (endpoint, peer) = (&near.endpoint, near.peer);
                let start = Instant::now();
                threads.spawn(move || {
                    for n in (0..).take_while(|_| start.elapsed() < Duration::from_secs(1)) {
                        let bytes = payload(n, LONGEST - n);
                        send_blocking(endpoint, peer, &bytes);
                        assert_bytes(&recv_blocking(endpoint, ANY, LONGEST), &bytes);
                    }
                });
                near.drop_packets(Some(&format!("iif {rail}")));
            });
            near.echo(2, LONGEST);
            near.drop_packets(None);
        }
        shared();
        shell("ip link set rail0 down");
        near.echo(3, LONGEST);
        assert_eq!(near.providers(), ["tcp"]);
    });
}

#[apply(over_networks)]
fn a_bridge_address_that_both_hosts_have_is_passed_over(on: Fabric) {
    // With one port on both, a call to the bridge's address reaches the caller itself.
    let settings = [EVERY_DEVICE, ("TAGWIRE_PORTS", "7000")];
    between_hosts(on.providers(0), 1, &settings, |near| {
        assert!(format!("{:?}", near.endpoint.lookup(near.peer)).contains("172.17.0.1"));
        near.echo(1, LONGEST);
        assert!(sent_through("rail0").unwrap() > LONGEST);
    });
}

/// `TIMEOUT` after the host's last word, give or take the pace of probes.
fn falls_silent(on: Fabric, rails: usize, linked: bool, sending: bool) {
    const TIMEOUT: Duration = Duration::from_secs(3);
    between_hosts(on.providers(0), rails, &[("TAGWIRE_TIMEOUT", "3s")], |near| {
        if linked {
            near.echo(1, LONGEST);
        }
        let (start, bytes, how) = (Instant::now(), blank(LARGE), Options::default());
        near.drop_packets(Some("iifname \"rail*\""));
        let (at, peer) = (&near.endpoint, near.peer);
        match sending {
            true => _ = unsafe { at.send(peer, 0, TAG, bytes[..].into(), how) }.unwrap(),
            false => _ = unsafe { at.recv(ANY.from(peer), Buffer::EMPTY, how) }.unwrap(),
        }
        let why = at.explain(&await_entry(at)).unwrap_err();
        let took = start.elapsed();
        assert!(why.to_string().contains("TAGWIRE_TIMEOUT"), "{why}");
        assert!((TIMEOUT / 2..TIMEOUT * (2 + rails as u32 * 3 / 2)).contains(&took), "{took:?}");
    });
}

#[apply(over_networks)]
fn a_silent_host_fails_a_receive_after_the_timeout(on: Fabric) {
    falls_silent(on, 1, true, false);
}

#[apply(over_networks)]
fn a_silent_host_fails_a_transfer_after_the_timeout(on: Fabric) {
    falls_silent(on, 1, true, true);
}

#[apply(switching)]
fn a_silent_host_fails_first_contact_after_the_timeout(on: Fabric) {
    falls_silent(on, 1, false, true);
}

#[apply(switching)]
fn a_host_that_is_silent_on_every_rail_is_lost_after_the_timeout(on: Fabric) {
    falls_silent(on, 2, true, false);
}
