//! Tokens, job keys, and servers at well-known places.

use std::{
    net::{Ipv4Addr, TcpListener},
    rc::Rc,
    sync::atomic::{AtomicU32, Ordering},
};

use crate::harness::*;

const SECRET: &[u8] = b"known to the server and its clients";

/// A free port at a loopback address that no other test uses.
pub fn vacant_place() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(1);
    let host = (std::process::id() % 0x7FFF + 1) << 8 | TAKEN.fetch_add(1, Ordering::Relaxed);
    let probe = TcpListener::bind((Ipv4Addr::from(127 << 24 | host), 0)).unwrap();
    probe.local_addr().unwrap().to_string()
}

fn serve(world: &Rc<World>, place: &str) -> Node {
    world.node_with(&[], |builder| builder.serve(place, SECRET))
}

#[apply(between_endpoints)]
fn traffic_needs_equal_job_keys(on: Fabric) {
    let keys: [Option<&[u8]>; 4] = [None, Some(b""), Some(b"job"), Some(b"job\0")];
    for (ours, theirs) in keys.into_iter().flat_map(|ours| keys.map(|theirs| (ours, theirs))) {
        let world = on.world();
        let [a, b] = [ours, theirs].map(|key| {
            world.node_with(&[], |builder| key.into_iter().fold(builder, |it, key| it.job_key(key)))
        });
        let window = b.window(Backing::Allocated, READ_WRITE, &[0; 8]);
        let target = a.target(&window, 0);
        let ops = [a.send(&b, TAG, b"x"), a.fetch_add(target, 1), a.get(target, 8)];
        if ours == theirs {
            b.recv(ANY, 1).holds(b"x");
            all_ok(&ops);
            continue;
        }
        for op in &ops {
            op.fails(ErrorKind::Access);
        }
        a.put(target, &[1; 8]).fails(ErrorKind::Access);
        a.endpoint.inject(target.peer, 0, TAG, b"x", Options::new(1)).unwrap();
        assert_eq!(a.entry(1).error, Some(ErrorKind::Access));
        b.assert_no_entries();
        assert_eq!((b.endpoint.peek(ANY).unwrap(), window.read()), (None, vec![0; 8]));
        world.expect_no_traffic();
    }
}

#[apply(between_endpoints)]
fn an_address_with_the_wrong_token_is_not_admitted(on: Fabric) {
    let [a, b, c] = on.nodes();
    let mut bytes = b.address().to_bytes();
    // The token follows a version byte and the id.
    bytes[9] ^= 1;
    let forged = Address::from_bytes(&bytes).unwrap();
    assert_eq!(forged.id(), b.address().id());
    for sender in [&a, &c] {
        assert!(sender.send(&forged, TAG, b"x").wait().error.is_some());
        b.assert_no_entries();
        assert_eq!(b.endpoint.peek(ANY).unwrap(), None);
        sender.endpoint.remove(sender.peer(&forged)).unwrap();
        sender.reach(&b);
    }
}

#[apply(over_sockets)]
fn a_server_answers_clients_that_know_its_place_and_secret(on: Fabric) {
    let (world, place) = (on.world(), vacant_place());
    let (server, client, outsider) = (serve(&world, &place), world.node(), world.node());
    let guess = Address::server(&place, b"a guess").unwrap();
    assert!(outsider.send(&guess, TAG, b"no").wait().error.is_some());

    let address = Address::server(&place, SECRET).unwrap();
    client.send(&address, TAG, b"hello").ok();
    let Source::Stranger(caller) = server.recv(ANY, 5).holds(b"hello").source else { panic!() };
    server.send(&server.endpoint.address_of(caller).unwrap(), TAG, b"welcome").ok();
    client.recv(client.from(&address), 7).holds(b"welcome");
}

#[apply(over_sockets)]
fn a_send_succeeds_once_the_server_has_started(on: Fabric) {
    let (world, place) = (on.world(), vacant_place());
    let (client, address) = (world.node(), Address::server(&place, SECRET).unwrap());
    client.send(&address, TAG, b"early").fails(ErrorKind::PeerLost);
    let server = serve(&world, &place);
    client.send(&address, TAG, b"later").ok();
    server.recv(ANY, 5).holds(b"later");
}

#[apply(over_sockets)]
fn a_restarted_server_keeps_its_address_and_inherits_no_traffic(on: Fabric) {
    let (world, place) = (on.world(), vacant_place());
    let (client, old) = (world.node(), serve(&world, &place));
    let text = old.address().to_string();
    let stale =
        [client.send_at(&old, Level::Match, b"stale"), client.send(&old, TAG, &blank(LARGE))];
    let _unsent = old.send(&client, TAG, &blank(LARGE));
    client.reach(&old);
    client.arrival(ANY);
    old.endpoint.close();

    let new = serve(&world, &place);
    assert_eq!(new.address().to_string(), text);
    // The new server calls before the client has noticed anything.
    let greeting = new.send_with(&client, 1, TAG, b"back", Options::default());
    assert_eq!(client.recv(ANY.group(1), 4).holds(b"back").source, Source::Peer(Peer(0)));
    greeting.ok();
    for op in &stale {
        op.fails(ErrorKind::PeerLost);
    }

    // What the old server announced and never sent cannot be fetched from the new one.
    let fresh = [new.send(&client, TAG, &payload(1, LARGE)), client.send(&new, TAG, b"fresh")];
    let received = client.recv(ANY, LARGE);
    let received = if received.wait().error.is_some() { client.recv(ANY, LARGE) } else { received };
    received.holds(&payload(1, LARGE));
    new.recv(ANY, 5).holds(b"fresh");
    all_ok(&fresh);
}

#[apply(over_sockets)]
fn a_range_inserts_with_ports_varying_fastest(on: Fabric) {
    let [a] = on.nodes();
    a.world.expect_no_traffic();
    a.endpoint.insert_all(&Address::range("127.0.0.1", 2, 70, 2, SECRET).unwrap());
    for (index, place) in ["1:70", "1:71", "2:70", "2:71"].into_iter().enumerate() {
        let wanted = Address::server(&format!("127.0.0.{place}"), SECRET).unwrap();
        assert_eq!(a.endpoint.lookup(Peer(index as u32)).unwrap(), wanted);
    }
}
