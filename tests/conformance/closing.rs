//! Closing an endpoint.

use crate::harness::*;

/// Closes `node` while the others go on, since it waits for them to take what it owes.
pub fn close(node: &Node) {
    node.pause(true);
    let endpoint = node.endpoint.clone();
    let closing = std::thread::spawn(move || endpoint.close());
    node.world.until("the close", || closing.is_finished().then_some(()));
}

#[apply(everywhere)]
fn closing_drops_pending_operations_without_entries(on: Fabric) {
    let [a, b] = on.nodes();
    let to = a.peer(&b);
    let pending = [
        a.recv(ANY.group(1), 8),
        a.send_at(&b, Level::Match, b"x"),
        a.send(&b, TAG, &blank(LARGE)),
    ];
    a.reach(&b);
    a.endpoint.close();
    a.endpoint.close();
    pending[0].cancel();
    a.assert_no_entries();
    assert_eq!(
        refusal(a.endpoint.inject(to, 0, TAG, b"", Options::default())),
        ErrorKind::BadState
    );
    assert_eq!(
        refusal(unsafe { a.endpoint.recv(ANY, Buffer::EMPTY, Options::default()) }),
        ErrorKind::BadState
    );
}

#[apply(between_endpoints)]
fn no_peer_touches_a_buffer_after_its_endpoint_has_closed(on: Fabric) {
    for head_start in [0, 2, 10] {
        let [a, b] = on.nodes();
        a.reach(&b);
        let (mine, theirs) = (a.recv(ANY, LARGE), b.recv(ANY, LARGE));
        let (sent, their_send) =
            (a.send(&b, TAG, &vec![1; LARGE]), b.send(&a, TAG, &vec![1; LARGE]));
        (0..head_start).for_each(|_| a.world.step());
        close(&a);
        mine.memory.write(&blank(LARGE));
        sent.memory.write(&vec![2; LARGE]);
        their_send.wait();
        theirs.cancel();
        if theirs.wait().error.is_none() {
            theirs.holds(&vec![1; LARGE]);
        }
        assert!(!theirs.memory.read().contains(&2));
        mine.assert_untouched();
    }
}

#[apply(between_endpoints)]
fn sends_that_completed_before_the_close_still_arrive(on: Fabric) {
    let [a, b] = on.nodes();
    let sent = [0, 8, 300, 4096].map(|len| a.send(&b, TAG, &payload(len, len)));
    all_ok(&sent);
    a.endpoint.close();
    b.world.linger();
    for len in [0, 8, 300, 4096] {
        b.recv(ANY, len).holds(&payload(len, len));
    }
}

#[apply(over_real_links)]
fn closing_transmits_injects_first_even_before_first_contact(on: Fabric) {
    for count in [1, 300] {
        let [a, b] = on.nodes();
        let window = b.window(Backing::Registered, READ_WRITE, &[0; 8]);
        let (endpoint, len) = (&a.endpoint, limits::MAX_INJECT);
        (0..count).for_each(|n| a.inject(&b, &payload(n, len), Options::default()));
        endpoint.inject_put(a.target(&window, 0), &[1; 8], Options::default()).unwrap();
        close(&a);
        for n in 0..count {
            b.recv(ANY, len).holds(&payload(n, len));
        }
        b.world.until("the put", || (window.read() == [1; 8]).then_some(()));
    }
}

#[apply(everywhere)]
fn regions_and_claims_may_outlive_the_close(on: Fabric) {
    let [a, b] = on.nodes();
    let window = b.window(Backing::Allocated, READ_WRITE, b"old");
    a.put(a.target(&window, 0), b"new").ok();
    a.send(&b, TAG, b"x").ok();
    b.arrival(ANY);
    let claim = b.endpoint.claim(ANY).unwrap().unwrap();
    b.endpoint.close();
    assert_eq!(window.read(), b"new");
    assert_eq!(refusal(b.endpoint.discard(claim)), ErrorKind::BadState);
}

#[apply(between_endpoints)]
fn a_closed_peer_fails_what_names_it(on: Fabric) {
    let [a, b] = on.nodes();
    let windows = BACKINGS.map(|backing| b.window(backing, READ_WRITE, &[0; 8]));
    let pending = [a.recv(a.from(&b), 1), a.send_at(&b, Level::Match, b"x")];
    for window in [&windows[0], &windows[1], &windows[1]] {
        a.put(a.target(window, 0), &[1; 8]).ok();
    }
    b.endpoint.close();
    for op in &pending {
        op.fails(ErrorKind::PeerLost);
    }
    for window in &windows {
        a.put(a.target(window, 0), &[2; 8]).fails(ErrorKind::PeerLost);
        assert_eq!(window.read(), [1; 8]);
    }
    a.endpoint.inject(a.peer(&b), 0, TAG, b"x", Options::new(1)).unwrap();
    assert_eq!(a.entry(1).error, Some(ErrorKind::PeerLost));
}

#[apply(between_survivors)]
fn dropping_the_last_handle_frees_descriptors_and_threads(on: Fabric) {
    isolated(|| {
        let census = || {
            ["fd", "task"].map(|of| std::fs::read_dir(format!("/proc/self/{of}")).unwrap().count())
        };
        // librdmacm opens each device once, for the life of the process.
        if on == Fabric::Rdmacm {
            let [a, b] = on.nodes();
            a.reach(&b);
        }
        let before = census();
        let [a, b] = on.nodes();
        let window = b.window(Backing::Allocated, READ_WRITE, &[0; 8]);
        a.put(a.target(&window, 0), &[1; 8]).ok();
        let lone = on.builder().build().unwrap();
        let lost = a.recv(a.from(lone.address()), 0);
        drop(lone.clone());
        a.send_at(lone.address(), Level::Inject, b"x").ok();
        drop(lone);
        lost.fails(ErrorKind::PeerLost);
        drop((a, b, window, lost));
        eventually("the census to return", || (census() == before).then_some(()));
    });
}

#[apply(between_endpoints)]
fn a_completed_send_survives_a_close_while_dials_are_crossing(on: Fabric) {
    for seed in 0..if on == Fabric::Sim { seeds() } else { 30 } {
        let world = on.seeded(seed);
        let [a, b] = [world.node(), world.node()];
        let received = b.recv(b.from(&a), 4);
        a.send(&b, TAG, b"last").ok();
        (0..seed % 3 * seed % 40).for_each(|_| world.step());
        a.endpoint.close();
        received.holds(b"last");
    }
}

#[apply(between_endpoints)]
fn closing_does_not_wait_for_injects_to_a_peer_that_is_gone(on: Fabric) {
    let [a, b] = on.nodes();
    a.world.expect_no_traffic();
    b.endpoint.close();
    a.inject(&b, b"x", Options::default());
    a.endpoint.close();
    a.assert_no_entries();
}

#[apply(over_real_links)]
fn a_last_message_arrives_however_the_dials_cross(on: Fabric) {
    for round in 0..seeds() / 4 {
        let [sender, receiver] = [(); 2].map(|()| on.builder().build().unwrap());
        let to = sender.insert(receiver.address()).unwrap();
        let from = receiver.insert(sender.address()).unwrap();
        let mut rng = fastrand::Rng::with_seed(round);
        let [early, late] = [(); 2].map(|()| std::time::Duration::from_micros(rng.u64(..300)));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(early);
                match round % 2 {
                    0 => sender.inject(to, 0, TAG, b"last", Options::default()).unwrap(),
                    _ => send_blocking(&sender, to, b"last"),
                }
                sender.close();
            });
            std::thread::sleep(late);
            assert_eq!(recv_blocking(&receiver, Filter::new(TAG).from(from), 4), b"last");
        });
    }
}

/// More injects than a ring has cells, and fewer than the credit that as many earn.
const BURST: usize = 400;

#[apply(over_real_links)]
fn a_close_behind_a_full_link_ends_while_the_receiver_computes(on: Fabric) {
    let [a, b] = on.nodes();
    let burst = || (0..BURST).for_each(|n| a.inject(&b, &payload(n, 8), Options::default()));
    let receive = || (0..BURST).for_each(|n| _ = b.recv(ANY, 8).holds(&payload(n, 8)));
    burst();
    receive();
    b.reach(&a);
    b.pause(true);
    // Lets its progress thread go off duty.
    std::thread::sleep(std::time::Duration::from_millis(50));
    burst();
    close(&a);
    b.pause(false);
    receive();
}

#[apply(in_real_time)]
fn nobody_is_put_to_sleep_on_a_closed_endpoint(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    a.endpoint.close();
    assert!(a.endpoint.is_closed() && !a.endpoint.notify(std::task::Waker::noop()));
    assert_eq!(refusal(a.endpoint.trywait()), ErrorKind::BadState);
    assert_eq!(a.endpoint.wait(None, drop), 0);
}

#[apply(between_endpoints)]
fn a_message_that_left_with_its_sender_is_not_replaced_by_the_next(on: Fabric) {
    let [a, b] = on.nodes();
    a.send(&b, TAG, &blank(LARGE));
    a.send(&b, TAG, b"second").ok();
    a.send(&b, TAG, &blank(LARGE));
    let loss = b.recv(b.from(&a).group(1), 0);
    close(&a);
    loss.fails(ErrorKind::PeerLost);
    b.recv(ANY, LARGE).fails(ErrorKind::PeerLost);
    b.recv(ANY, LARGE).holds(b"second");
    assert_eq!(b.endpoint.peek(ANY).unwrap(), None);
}
