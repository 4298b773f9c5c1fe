//! Peers in other processes that die, stop or exit.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::harness::*;

/// How soon a death must be reported.
const NOTICE: Duration = Duration::from_secs(2);

/// A child that offers a region, and otherwise leaves its endpoint to the progress thread.
fn idle_peer(on: Fabric, backing: Backing) {
    let world = on.world();
    let node = world.node_with(&[], |builder| builder.auto_progress(true));
    let window = node.window(backing, READ_WRITE, &payload(1, LARGE));
    say(node.address());
    say(window.region.key().0);
    stay()
}

fn start_idle_peer(a: &Node, backing: Backing) -> (Child, Address, Target) {
    let child = Child::start(backing == Backing::Allocated);
    let address = child.hear();
    let target = Target { peer: a.peer(&address), key: Key(child.hear()), offset: 0 };
    (child, address, target)
}

fn play_idle_peer(on: Fabric) {
    role(|allocated: bool| idle_peer(on, BACKINGS[usize::from(allocated)]));
}

/// One of each kind of operation that cannot succeed without the peer.
fn needy(a: &Node, address: &Address, target: Target) -> [Op; 6] {
    [
        a.send_at(address, Level::Match, b"x"),
        a.send(address, TAG, &blank(LARGE)),
        a.recv(a.from(address), 8),
        a.put_with(target, &blank(LARGE), Options::default().flags(Flags::FENCE)),
        a.get(target, 8),
        a.fetch_add(target, 1),
    ]
}

#[track_caller]
fn assert_lost(a: &Node, ops: &[Op], since: Instant) {
    for op in ops {
        let entry = op.fails(ErrorKind::PeerLost);
        let words = a.endpoint.explain(&entry).unwrap_err().to_string();
        assert!(words.contains("peer 0"), "{words}");
    }
    assert!(since.elapsed() < NOTICE, "it took {:?}", since.elapsed());
}

#[apply(between_processes)]
fn a_peer_killed_before_first_contact_fails_every_operation(on: Fabric) {
    play_idle_peer(on);
    let [a] = on.nodes();
    a.world.expect_no_traffic();
    let (mut child, address, target) = start_idle_peer(&a, Backing::Registered);
    child.kill();
    assert_lost(&a, &[a.recv(a.from(&address), 8)], Instant::now());
    assert_lost(&a, &[a.send(&address, TAG, b"x")], Instant::now());
    assert_lost(&a, &needy(&a, &address, target), Instant::now());
}

#[apply(between_processes)]
fn looking_for_a_killed_peers_message_fails(on: Fabric) {
    play_idle_peer(on);
    let [a] = on.nodes();
    let (mut child, address, target) = start_idle_peer(&a, Backing::Registered);
    a.get(target, 8).ok();
    child.kill();
    // The second time there is no link to break.
    for _ in 0..2 {
        let error = a.world.until("the peek to fail", || a.endpoint.peek(a.from(&address)).err());
        assert_eq!(error.kind(), ErrorKind::PeerLost);
    }
}

#[apply(between_processes)]
fn a_peer_killed_while_idle_fails_only_what_names_it(on: Fabric) {
    play_idle_peer(on);
    for backing in BACKINGS {
        let [a, b] = on.nodes();
        let (mut child, address, target) = start_idle_peer(&a, backing);
        for _ in 0..3 {
            a.get(target, 8).holds(&payload(1, 8));
        }
        let spared = [a.recv(a.from(&b), 1), a.recv(ANY, 1)];
        let pending = needy(&a, &address, target);
        a.world.linger();
        child.kill();
        assert_lost(&a, &pending, Instant::now());
        assert_lost(&a, &needy(&a, &address, target), Instant::now());
        for received in spared {
            b.send(&a, TAG, b"b").ok();
            received.holds(b"b");
        }
        a.endpoint.remove(target.peer).unwrap();
    }
}

#[apply(between_processes)]
fn a_sleeping_reader_hears_of_a_death(on: Fabric) {
    play_idle_peer(on);
    let [a] = on.nodes();
    let (mut child, address, target) = start_idle_peer(&a, Backing::Registered);
    a.get(target, 8).ok();
    a.recv(a.from(&address), 8);
    thread::scope(|scope| {
        let killer = scope.spawn(move || {
            thread::sleep(Duration::from_millis(100));
            child.kill();
            Instant::now()
        });
        assert_eq!(await_entry(&a.endpoint).error, Some(ErrorKind::PeerLost));
        assert!(killer.join().unwrap().elapsed() < NOTICE);
    });
}

#[apply(between_processes)]
fn a_peer_killed_in_mid_transfer_fails_both_directions(on: Fabric) {
    // More than the links can hold, so a stopped peer cannot have finished.
    const HUGE: usize = 48 << 20;
    role(|parent: Address| {
        let [b] = on.nodes();
        let _transfers = (b.recv(ANY, HUGE), b.send(&parent, TAG, &vec![1; HUGE]));
        say(b.address());
        loop {
            b.step();
            thread::sleep(Duration::from_millis(1));
        }
    });
    let [a] = on.nodes();
    let mut child = Child::start(a.address());
    let address: Address = child.hear();
    a.arrival(a.from(&address));
    let sent = a.send(&address, TAG, &vec![1; HUGE]);
    let received = a.recv(ANY, HUGE);
    let first = received.memory.start();
    a.world.until("the first byte", || (unsafe { first.read_volatile() } == 1).then_some(()));
    child.kill();
    let since = Instant::now();
    let errors = [&sent, &received].map(|op| op.wait().error);
    assert!(since.elapsed() < NOTICE);
    assert!(matches!(errors[0], None | Some(ErrorKind::PeerLost)));
    // A parent that was descheduled may have missed the middle.
    match errors[1] {
        None => _ = received.holds(&vec![1; HUGE]),
        Some(error) => assert_eq!(error, ErrorKind::PeerLost),
    }
    assert_lost(&a, &[a.recv(a.from(&address), 8)], Instant::now());
}

#[apply(between_processes)]
fn a_stopped_peer_is_not_declared_dead(on: Fabric) {
    play_idle_peer(on);
    // The stop outlasts this. Emulated devices are too slow for it.
    let timeout = if [Fabric::Tcp, Fabric::Udp].contains(&on) { "2s" } else { "" };
    let world = on.world();
    let [a, b] = [(); 2].map(|()| world.node_with(&[("TAGWIRE_TIMEOUT", timeout)], |it| it));
    let (child, address, target) = start_idle_peer(&a, Backing::Registered);
    a.get(target, 8).ok();
    child.stop();
    // One side has a link, and the other dials the stopped process.
    let post = |node: &Node| {
        let target = Target { peer: node.peer(&address), ..target };
        [node.send_at(&address, Level::Delivery, b"x"), node.put(target, &payload(1, LARGE))]
    };
    let (pending, unanswered) = ([post(&a), post(&b)], a.recv(a.from(&address), 1));
    for node in [&a, &b] {
        node.endpoint.wait(Some(NOTICE * 7 / 8), |entry| node.keep_entry(entry));
    }
    pending.iter().for_each(|ops| ops[0].assert_pending());
    child.resume();
    all_ok(pending.as_flattened());
    unanswered.assert_pending();
}

#[apply(between_processes)]
fn a_stopped_peer_can_be_aborted_and_does_not_hold_up_a_close(on: Fabric) {
    play_idle_peer(on);
    let [a] = on.nodes();
    let (child, address, target) = start_idle_peer(&a, Backing::Registered);
    a.get(target, 8).ok();
    child.stop();
    let pending = needy(&a, &address, target);
    a.world.linger();
    a.endpoint.abort(target.peer).unwrap();
    for op in &pending {
        op.fails(ErrorKind::Cancelled);
    }
    child.resume();
    a.get(target, 8).holds(&payload(1, 8));
    child.stop();
    let _pending = needy(&a, &address, target);
    let start = Instant::now();
    a.endpoint.close();
    assert!(start.elapsed() < NOTICE);
}

#[apply(between_processes)]
fn a_close_that_waits_for_a_stopped_peer_is_freed_by_an_abort_on_another_thread(on: Fabric) {
    play_idle_peer(on);
    for linked in [false, true] {
        let [a] = on.nodes();
        a.world.expect_no_traffic();
        let (child, address, target) = start_idle_peer(&a, Backing::Registered);
        let burst = |count| (0..count).for_each(|_| a.inject(&address, b"x", Options::default()));
        if linked {
            // Earns the credit for more than a ring holds.
            burst(200);
            a.get(target, 8).ok();
        }
        child.stop();
        burst(if linked { 400 } else { 1 });
        thread::scope(|scope| {
            let endpoint = &a.endpoint;
            let closing = scope.spawn(|| endpoint.close());
            eventually("the close to begin", || endpoint.is_closed().then_some(()));
            thread::sleep(Duration::from_millis(200));
            // A kernel or a device may have taken it all.
            let may_have_ended = linked && ![Fabric::Shm, Fabric::Udp].contains(&on);
            assert!(may_have_ended || !closing.is_finished());
            assert!(endpoint.abort(target.peer).is_ok() || may_have_ended);
        });
    }
}

#[apply(between_survivors)]
fn a_message_outlives_a_sender_that_closed_and_exited(on: Fabric) {
    role(|parent: Address| {
        let [a] = on.nodes();
        a.send(&parent, TAG, &payload(1, 300)).ok();
        a.endpoint.inject(a.peer(&parent), 0, TAG, b"last words", Options::default()).unwrap();
        say(a.address());
    });
    let [b] = on.nodes();
    b.world.expect_no_traffic();
    let mut child = Child::start(b.address());
    child.succeeds();
    let from = b.from(&child.hear::<Address>());
    b.recv(from, 300).holds(&payload(1, 300));
    b.recv(from, 10).holds(b"last words");
    b.recv(from, 0).fails(ErrorKind::PeerLost);
}

#[apply(between_processes)]
fn a_server_outlives_clients_killed_during_bulk_rma(on: Fabric) {
    role(|argument: String| {
        let (server, key) = argument.rsplit_once(' ').unwrap();
        let endpoint = on.builder().build().unwrap();
        let peer = endpoint.insert(&server.parse().unwrap()).unwrap();
        let target = Target { peer, key: Key(key.parse().unwrap()), offset: LARGE as u64 };
        let memory = Memory::new(&vec![9; LARGE]);
        for round in 0.. {
            let post = [Endpoint::put, Endpoint::get][round % 2];
            unsafe { post(&endpoint, target, memory.buffer(), Options::default()) }.unwrap();
            assert_eq!(await_entry(&endpoint).error, None);
            say(round);
        }
    });
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &vec![0; 2 * LARGE]);
        let target = a.target(&window, 0);
        for round in 0..4 {
            let mut doomed = Child::start(format!("{} {}", b.address(), window.region.key().0));
            for _ in 0..=round {
                doomed.hear::<usize>();
            }
            let put = a.put(target, &payload(round, LARGE));
            doomed.kill();
            put.ok();
            a.get(target, LARGE).holds(&payload(round, LARGE));
        }
        assert_bytes(&window.read()[LARGE..], &vec![9; LARGE]);
    }
    b.assert_no_entries();
}
