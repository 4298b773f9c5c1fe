//! Flow control, and memory that stays bounded.

use crate::harness::*;

const CAP: usize = 1 << 20;
const CAPPED: [(&str, &str); 1] = [("TAGWIRE_UNEXPECTED", "1M")];

fn capped<const N: usize>(on: Fabric) -> [Node; N] {
    let world = on.world();
    std::array::from_fn(|_| world.node_with(&CAPPED, |builder| builder))
}

/// Sends from `memory`, one message at a time as a blocking sender would, until one is held back.
/// Returns how many were posted, the held one included.
fn flood(from: &Node, to: &Node, memory: &Memory) -> u64 {
    let peer = from.peer(to);
    for count in 0..CAP as u64 {
        let how = Options::new(1).data(count).flags(Flags::IMMEDIATE);
        let posted = unsafe { from.endpoint.send(peer, 0, TAG, memory.buffer(), how) }.unwrap();
        let completed = || from.take_where(|entry| entry.context == 1).is_some();
        let soon = || (0..2000).any(|_| (from.world.step(), completed()).1);
        if posted == Posted::Pending && !soon() {
            // After a round trip, only a lack of credit can be holding it.
            from.reach(to);
            to.reach(from);
            if !completed() {
                return count + 1;
            }
        }
    }
    panic!("the sender was never held back")
}

#[apply(everywhere)]
fn a_blocking_flood_stalls_at_its_source_until_receives_are_posted(on: Fabric) {
    for len in [0, 8, 1000, 20_000] {
        let [a, b, c] = capped(on);
        let senders = if on == Fabric::Own { vec![&a] } else { vec![&a, &c] };
        let memory = a.world.keep(Memory::new(&payload(1, len)));
        let counts: Vec<_> = senders.iter().map(|sender| flood(sender, &b, &memory)).collect();
        for (sender, count) in senders.into_iter().zip(counts) {
            for n in 0..count {
                assert_eq!(b.recv(b.from(sender), len).holds(&payload(1, len)).data, Some(n));
            }
            assert_eq!(sender.entry(1).error, None);
        }
    }
}

#[apply(between_endpoints)]
fn a_flooded_receivers_memory_stays_under_the_cap(on: Fabric) {
    isolated(|| {
        for len in [0, 8, 1000, 20_000] {
            let [b, herald] = capped(on);
            let memory = b.world.keep(Memory::new(&payload(1, len)));
            herald.reach(&b);
            // libfabric makes its own pool at the first long packet.
            all_ok([&herald.send(&b, TAG, &blank(9000)), &b.recv(ANY, 9000)]);
            let before = heap_in_use();
            let senders = (0..2).map(|_| {
                let sender = b.world.node_with(&CAPPED, |builder| builder);
                (flood(&sender, &b, &memory), sender)
            });
            let (counts, senders): (Vec<_>, Vec<_>) = senders.unzip();
            // What the senders hold is not the receiver's.
            senders.iter().for_each(crate::closing::close);
            b.world.linger();
            let grown = heap_in_use().saturating_sub(before);
            assert!(grown <= CAP, "{counts:?} messages of {len} bytes took {grown} bytes");
            let held = std::iter::from_fn(|| b.endpoint.claim(ANY).unwrap()).count();
            assert!(held + counts.len() >= counts.iter().sum::<u64>() as usize);
        }
    });
}

#[apply(everywhere)]
fn the_last_message_of_a_flood_is_received_first(on: Fabric) {
    let [a, b] = capped(on);
    for (count, len) in [(12_000, 8), (1_000, 4000), (100, 40_000)] {
        let sent: Vec<_> = (0..count).map(|n| a.send(&b, TAG, &payload(n, len))).collect();
        let last = a.send(&b, Tag::bits(1), b"last");
        b.recv(Filter::new(Tag::bits(1)), 4).holds(b"last");
        last.ok();
        let buffered = sent.iter().filter(|send| send.outcome().is_some()).count();
        assert!(buffered * len <= CAP, "{buffered} messages of {len} bytes were buffered");
        let received: Vec<_> = (0..count).map(|_| b.recv(ANY, len)).collect();
        for (n, op) in received.iter().enumerate() {
            op.holds(&payload(n, len));
        }
        all_ok(&sent);
    }
}

#[apply(between_endpoints)]
fn floods_in_every_direction_cannot_deadlock(on: Fabric) {
    let nodes: [Node; 3] = capped(on);
    let pairs = || nodes.iter().flat_map(|from| nodes.iter().map(move |to| (from, to)));
    let mut sent = Vec::new();
    for n in 0..300 {
        sent.extend(
            pairs().map(|(from, to)| from.send(to, Tag::bits(n), &payload(n as usize, 4000))),
        );
    }
    let received = |n| {
        pairs().map(move |(from, to)| {
            (n, to.recv(Filter::new(Tag::bits(n)).from(to.peer(from)), 4000))
        })
    };
    for n in (0..300).rev() {
        for (n, op) in received(n).collect::<Vec<_>>() {
            op.holds(&payload(n as usize, 4000));
        }
    }
    all_ok(&sent);
}

#[apply(everywhere)]
fn credit_returns_however_messages_are_consumed(on: Fabric) {
    let [a, b] = capped(on);
    // Many times the cap, and each send completes before its receive is posted.
    for n in 0..1500 {
        a.send(&b, TAG, &payload(n, 4000)).ok();
        b.arrival(ANY);
        match n % 3 {
            0 => _ = b.recv(ANY, 4000).holds(&payload(n, 4000)),
            1 => _ = b.recv(ANY, 1).fails(ErrorKind::Truncated),
            _ => b.endpoint.discard(b.endpoint.claim(ANY).unwrap().unwrap()).unwrap(),
        }
        b.reach(&a);
    }
}

#[apply(between_endpoints)]
fn one_flooder_does_not_starve_a_later_peer(on: Fabric) {
    let [a, b, c] = capped(on);
    flood(&a, &b, &a.world.keep(Memory::new(&blank(4000))));
    c.send(&b, Tag::bits(1), b"buffered").ok();
    b.recv(Filter::new(Tag::bits(1)), 8).holds(b"buffered");
}

#[apply(between_processes)]
fn live_peers_are_cheap_and_departed_ones_leave_no_residue(on: Fabric) {
    serve_ten_crowds::<100>(on);
}

pub fn serve_ten_crowds<const CROWD: usize>(on: Fabric) {
    const BUDGET_PER_PEER: usize = 16 << 10;
    // Clients are in a process of their own, so that only the server's memory is counted.
    role(|server: String| {
        raise_the_limit_on_open_files();
        match server.parse::<Address>() {
            Ok(server) => {
                for _ in 0..10 {
                    let crowd = [(); CROWD].map(|()| on.builder().crowded(true).build().unwrap());
                    for client in &crowd {
                        send_blocking(client, client.insert(&server).unwrap(), b"hello");
                    }
                    for client in crowd.iter() {
                        recv_blocking(client, ANY, 0);
                    }
                }
            }
            Err(_) => {
                let server = on.builder().crowded(true).build().unwrap();
                say(server.address());
                let start = heap_in_use();
                for _ in 0..10 {
                    let crowd = [(); CROWD].map(|()| greet(&server));
                    say(heap_in_use() - start);
                    for peer in crowd {
                        send_blocking(&server, peer, b"");
                        eventually("the peer to be idle", || {
                            (server.progress(), server.remove(peer).ok()).1
                        });
                    }
                }
            }
        }
    });
    let mut server = Child::start("");
    let mut clients = Child::start(server.hear::<Address>());
    let heap = [0; 10].map(|_| server.hear::<usize>());
    clients.succeeds();
    server.succeeds();
    println!("{} bytes for each of {CROWD} live peers", heap[0] / CROWD);
    assert!(heap[0] < CROWD * BUDGET_PER_PEER, "{heap:?}");
    // Under 100 bytes for each of the peers that came and went in between.
    // Each crowd also has one libfabric address, and the last 64 of those stay connected.
    let allowed = 5 * (CROWD * 100 + if on.is_ofi() { 8 << 10 } else { 0 });
    assert!(heap[7..].iter().min().unwrap().saturating_sub(heap[2]) < allowed, "{heap:?}");
}

/// Waits for a message from a new client, and inserts it.
fn greet(server: &Endpoint) -> Peer {
    let memory = Memory::new(&blank(5));
    unsafe { server.recv(ANY, memory.buffer(), Options::default()) }.unwrap();
    let Source::Stranger(client) = await_entry(server).source else { panic!("a known client") };
    server.insert(&server.address_of(client).unwrap()).unwrap()
}

#[apply(simulated)]
fn a_post_that_answers_again_has_no_effect_and_succeeds_later(on: Fabric) {
    use tagwire::atomic::{Op as Atomic, Type};
    let [a, b] = capped(on);
    let window = b.window(Backing::Registered, READ_WRITE, &[0; 2048]);
    let (target, ones) = (a.target(&window, 0), 1u64.to_ne_bytes().repeat(256));
    let add =
        || a.endpoint.inject_atomic(target, Atomic::Sum, Type::U64, &ones, Options::default());
    let inject = || a.endpoint.inject(target.peer, 0, TAG, b"x", Options::default());
    a.reach(&b);
    b.host.freeze();
    let posts: [&dyn Fn() -> _; 2] = [&inject, &add];
    let [injected, added] = posts.map(|post| (0..1 << 20).position(|_| post().is_err()).unwrap());
    assert_eq!(posts.map(|post| refusal(post())), [ErrorKind::Again; 2]);
    b.host.thaw();
    a.flush(None).ok();
    for post in posts {
        post().unwrap();
    }
    a.flush(None).ok();
    assert_eq!(word(&window.read()), added as u64 + 1);
    let claims = std::iter::from_fn(|| b.endpoint.claim(ANY).unwrap());
    assert_eq!(claims.count(), injected + 1);
}
