//! The budget for connections, and what happens beyond it.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    rc::Rc,
    time::{Duration, Instant},
};

use crate::harness::*;

fn node(world: &Rc<World>, connections: &str) -> Node {
    world.node_with(&[("TAGWIRE_CONNECTIONS", connections)], |builder| builder)
}

fn carried(node: &Node, provider: &str) -> u64 {
    let stats = node.endpoint.stats();
    stats.iter().find(|traffic| traffic.provider == provider).map_or(0, |traffic| traffic.messages)
}

#[apply(switching)]
fn peers_beyond_the_budget_get_datagrams_whoever_dials(on: Fabric) {
    for inbound in [false, true] {
        let world = on.world();
        let hub = node(&world, "3");
        let others: Vec<_> = (0..10).map(|_| node(&world, "")).collect();
        for other in &others {
            if inbound {
                other.reach(&hub)
            } else {
                hub.reach(other)
            }
            assert!(hub.endpoint.connections() <= 3);
        }
        others.iter().for_each(|other| hub.reach(other));
        let each = if inbound { 1 } else { 2 };
        assert_eq!([carried(&hub, "tcp"), carried(&hub, "udp")], [3 * each, 7 * each]);
    }
}

#[apply(switching)]
fn a_peer_without_datagrams_is_served_beyond_the_budget(on: Fabric) {
    let world = on.world();
    let hub = node(&world, "0");
    let [caller, called] =
        [(); 2].map(|()| world.node_with(&[("TAGWIRE_PROVIDERS", "tcp")], |it| it));
    caller.reach(&hub);
    hub.reach(&called);
    assert_eq!(hub.endpoint.connections(), 2);
}

#[apply(switching)]
fn the_connection_moves_to_the_busiest_peer_and_order_holds(on: Fabric) {
    let world = on.world();
    let [hub, idle, busy] = ["1", "", ""].map(|connections| node(&world, connections));
    hub.reach(&idle);
    let mut count = 0;
    eventually("the busy peer's connection", || {
        let sent: Vec<_> =
            (count..count + 20).map(|n| hub.send(&busy, TAG, &payload(n, n % 20 * 900))).collect();
        (count..count + 20)
            .for_each(|n| _ = busy.recv(ANY, 20_000).holds(&payload(n, n % 20 * 900)));
        all_ok(&sent);
        count += 20;
        std::thread::sleep(Duration::from_millis(10));
        assert!(hub.endpoint.connections() <= 1);
        (carried(&hub, "tcp") > 100).then_some(())
    });
    assert!(carried(&hub, "udp") >= 20);
    hub.reach(&idle);
    assert_eq!([idle.endpoint.connections(), busy.endpoint.connections()], [0, 1]);
}

#[apply(switching)]
fn a_low_limit_on_open_files_leaves_peers_to_datagrams(on: Fabric) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    isolated(|| {
        let (world, limit) = (on.world(), getrlimit(Resource::Nofile));
        setrlimit(Resource::Nofile, Rlimit { current: Some(40), ..limit }).unwrap();
        let hub = node(&world, "");
        setrlimit(Resource::Nofile, limit).unwrap();
        (0..24).for_each(|_| hub.reach(&node(&world, "")));
        assert_eq!([carried(&hub, "tcp"), carried(&hub, "udp")], [20, 4]);
    });
}

#[apply(between_survivors)]
fn a_sender_can_close_while_its_receiver_computes(on: Fabric) {
    role(|parent: Address| {
        let [a] = on.nodes();
        a.send(&parent, TAG, b"first").ok();
        std::thread::sleep(Duration::from_millis(100));
        a.send(&parent, TAG, b"later").ok();
    });
    let [b] = on.nodes();
    b.world.expect_no_traffic();
    Child::start(b.address()).succeeds();
    b.recv(ANY, 5).holds(b"first");
    b.recv(ANY, 5).holds(b"later");
}

#[apply(over_udp)]
fn stray_datagrams_are_ignored_and_never_answered_at_greater_length(on: Fabric) {
    let [a, b] = on.nodes();
    let port = port_of(b.address());
    let stranger = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    stranger.connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).unwrap();
    stranger.set_nonblocking(true).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut sent, mut answered) = (0, 0);
    for n in 0..500 {
        let mut datagram = vec![0; [0, 27, 28, 68, 69, 572, 3000][n % 7]];
        rng.fill(&mut datagram);
        if let Some(kind) = datagram.get_mut(8) {
            *kind %= 10;
        }
        sent += stranger.send(&datagram).unwrap();
        a.reach(&b);
        answered += stranger.recv(&mut [0; 4096]).unwrap_or(0);
    }
    assert!(0 < answered && answered < sent / 10, "{answered} bytes answered {sent}");
    b.assert_no_entries();
}

#[apply(switching)]
fn an_advertised_address_is_the_one_that_peers_try_and_errors_name(on: Fabric) {
    let world = on.world();
    let a = node(&world, "");
    let reachable = world.node_with(&[("TAGWIRE_ADVERTISE", "127.0.0.1")], |it| it);
    a.reach(&reachable);
    // It listens at 127.0.0.1 alone.
    let astray = world.node_with(&[("TAGWIRE_ADVERTISE", "127.0.0.9")], |it| it);
    let start = Instant::now();
    let entry = a.send(&astray, TAG, b"lost").fails(ErrorKind::PeerLost);
    let why = a.endpoint.explain(&entry).unwrap_err().to_string();
    assert!(start.elapsed() < PATIENCE / 2);
    for words in ["tcp peer: host 127.0.0.9 port", "udp peer at host 127.0.0.9 port"] {
        assert!(why.contains(words), "{why}");
    }
}
