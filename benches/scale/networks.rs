//! Bandwidth between two network namespaces: with packets dropped, and over one rail and two.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use tagwire::{Endpoint, Filter, Level, Options, Peer};

use crate::{Helper, TAG, endpoint, hear};

const LEN: usize = 1 << 20;
const WINDOW: usize = 8;
const SPELL: Duration = Duration::from_millis(900);

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

fn open(providers: &str, devices: &str) -> Endpoint {
    endpoint(&[("TAGWIRE_PROVIDERS", providers), ("TAGWIRE_IFACE", devices)])
}

/// Opens an endpoint for each line of its input, and takes messages until an empty one.
pub fn far() {
    println!("up");
    let mut place = vec![0u8; LEN];
    while let Some(line) = hear() {
        let (providers, devices) = line.split_once(' ').unwrap();
        let endpoint = open(providers, devices);
        println!("{}", endpoint.address());
        let (mut posted, mut over) = (0, false);
        while !over {
            for _ in posted..WINDOW {
                // SAFETY: the buffer outlasts the endpoint, and is never read.
                unsafe {
                    endpoint.recv(Filter::new(TAG), place[..].as_mut().into(), Options::default())
                }
                .unwrap();
            }
            posted = WINDOW - endpoint.poll(|entry| over |= entry.len == 0);
        }
    }
}

/// Messages delivered in a second, with `window` of them on their way.
fn rate(endpoint: &Endpoint, peer: Peer, bytes: &[u8], window: usize, spell: Duration) -> f64 {
    let (start, mut posted, mut done) = (Instant::now(), 0, 0);
    while posted == 0 || done < posted || start.elapsed() < spell {
        if posted < done + window && (posted == 0 || start.elapsed() < spell) {
            let how = Options::default().level(Level::Delivery);
            // SAFETY: this returns only when every send has ended.
            unsafe { endpoint.send(peer, 0, TAG, bytes.into(), how) }.unwrap();
            posted += 1;
        }
        done += endpoint.poll(|entry| endpoint.explain(&entry).unwrap());
    }
    done as f64 / start.elapsed().as_secs_f64()
}

fn measure(far: &mut Helper, title: &str, providers: &str, devices: &str) -> f64 {
    far.tell(&format!("{providers} {devices}"));
    let endpoint = open(providers, devices);
    let (peer, bytes) = (endpoint.insert(&far.hear().parse().unwrap()).unwrap(), vec![1; LEN]);
    rate(&endpoint, peer, &bytes, WINDOW, SPELL / 6);
    let bandwidth = rate(&endpoint, peer, &bytes, WINDOW, SPELL) * LEN as f64 / 1e6;
    let round_trip = 1e6 / rate(&endpoint, peer, &bytes[..8], 1, SPELL / 6);
    endpoint.inject(peer, 0, TAG, &[], Options::default()).unwrap();
    println!("{title:44} {bandwidth:6.0} MB/s, round trip {round_trip:5.1} us");
    bandwidth
}

pub fn near() {
    let far = &mut Helper::start(&["taskset", "--cpu-list", "1", "unshare", "--net"], &["far"]);
    far.hear();
    let pid = far.process.id();
    let on_both = |command: &str| shell(&format!("{command}; nsenter -t {pid} -n {command}"));
    for n in 0..2 {
        shell(&format!(
            "ip link add rail{n} type veth peer rail{n} netns {pid}
             ip address add 10.9.{n}.1/24 dev rail{n}
             nsenter -t {pid} -n ip address add 10.9.{n}.2/24 dev rail{n}"
        ));
        on_both(&format!("ip link set rail{n} up"));
    }
    measure(far, "tcp", "tcp", "rail0");
    // With offloads, veth passes a run of datagrams as one packet, to be dropped as one.
    for (what, segments) in [("udp", 65535), ("udp, each datagram a packet", 1)] {
        on_both(&format!("ip link set rail0 gso_max_segs {segments}"));
        let whole = measure(far, what, "udp", "rail0");
        on_both(
            "nft 'table inet faults { chain arrival { type filter hook prerouting priority 0; \
             numgen random mod 100 < 1 drop; }; }'",
        );
        let lossy = measure(far, &format!("{what}, 1% dropped"), "udp", "rail0");
        on_both("nft flush ruleset");
        println!("  keeps {:.2} of its bandwidth", lossy / whole);
    }
    on_both("ip link set rail0 gso_max_segs 65535");
    measure(far, "tcp, two rails", "tcp", "rail*");
    for n in 0..2 {
        on_both(&format!("tc qdisc add dev rail{n} root tbf rate 2gbit burst 256k latency 20ms"));
    }
    let one = measure(far, "tcp, one rail of 2 Gbit/s", "tcp", "rail0");
    let two = measure(far, "tcp, two rails of 2 Gbit/s", "tcp", "rail*");
    println!("  two carry {:.2}x as much", two / one);
    measure(far, "udp, one rail of 2 Gbit/s", "udp", "rail0");
}

pub fn run() {
    let mut command = Command::new("taskset");
    command
        .args(["--cpu-list", "0", "unshare", "--map-root-user", "--net"])
        .arg(std::env::current_exe().unwrap())
        .arg("near");
    assert!(command.status().unwrap().success(), "this needs user namespaces, ip, tc and nft");
}
