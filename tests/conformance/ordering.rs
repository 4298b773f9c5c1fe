//! Which message meets which receive.

use crate::harness::*;

/// Lengths that mix every protocol, with the slow ones ahead of the fast ones.
fn mixed_lengths() -> Vec<usize> {
    SIZES.iter().rev().chain(&SIZES).cycle().take(28).copied().collect()
}

#[apply(everywhere)]
fn messages_of_mixed_sizes_and_levels_never_overtake(on: Fabric) {
    let [a, b] = on.nodes();
    let lengths = mixed_lengths();
    for posted_first in [true, false] {
        let post = || lengths.iter().map(|&len| b.recv(ANY, len)).collect::<Vec<_>>();
        let early = posted_first.then(post);
        let mut sent = Vec::new();
        for (n, &len) in lengths.iter().enumerate() {
            let level = [Level::Inject, Level::Match, Level::Delivery][n % 3];
            if len <= limits::MAX_INJECT && n % 2 == 0 {
                a.inject(&b, &payload(n, len), Options::default());
            } else {
                sent.push(a.send_at(&b, level, &payload(n, len)));
            }
        }
        a.reach(&b);
        for (n, received) in early.unwrap_or_else(post).iter().enumerate() {
            received.holds(&payload(n, lengths[n]));
        }
        all_ok(&sent);
    }
}

#[apply(everywhere)]
fn a_message_takes_the_earliest_posted_receive_of_any_class(on: Fabric) {
    let [a, b] = on.nodes();
    let exact = b.from(&a);
    let mut filters = [exact, ANY, exact.ignore(u64::MAX), ANY.ignore(u64::MAX), ANY.ignore(1)];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        rng.shuffle(&mut filters);
        let received = filters.map(|filter| b.recv(filter, 1));
        let sent = [0, 1, 2, 3, 4].map(|n| a.send(&b, TAG, &[n]));
        for (n, received) in received.iter().enumerate() {
            received.holds(&[n as u8]);
        }
        all_ok(&sent);
    }
}

#[apply(between_endpoints)]
fn a_receive_takes_the_earliest_arrival_across_senders(on: Fabric) {
    let [a, b, c] = on.nodes();
    let senders = [&c, &a, &a, &c, &a, &c, &c];
    let mut sent = Vec::new();
    for (n, sender) in senders.iter().enumerate() {
        sent.push(sender.send(&b, Tag::bits(n as u64), &payload(n, SIZES[6 - n])));
        b.arrival(Filter::new(Tag::bits(n as u64)));
    }
    for (n, sender) in senders.into_iter().enumerate() {
        let source = Source::Peer(b.peer(sender));
        let got = b.recv(ANY.ignore(u64::MAX), LARGE).holds(&payload(n, SIZES[6 - n]));
        assert_eq!(got.source, source);
    }
    all_ok(&sent);
}

#[apply(everywhere)]
fn receives_pick_their_own_tag_out_of_a_deep_queue(on: Fabric) {
    let [a, b] = on.nodes();
    let send = |n: u64| a.send(&b, Tag::bits(n), &n.to_ne_bytes());
    let recv = |n: u64| (n, b.recv(Filter::new(Tag::bits(n)), 8));
    let mut received: Vec<_> = (0..500).rev().map(recv).collect();
    let sent: Vec<_> = (0..1000).map(send).collect();
    a.reach(&b);
    received.extend((500..1000).rev().map(recv));
    for (n, received) in received {
        received.holds(&n.to_ne_bytes());
    }
    all_ok(&sent);
}

#[apply(between_endpoints)]
fn a_directed_receive_ignores_other_senders(on: Fabric) {
    let [a, b, c] = on.nodes();
    let from_a = b.recv(b.from(&a), 1);
    c.send(&b, TAG, b"c").ok();
    b.arrival(ANY);
    let also_from_a = b.recv(b.from(&a), 1);
    from_a.assert_pending();
    all_ok(&[a.send(&b, TAG, b"1"), a.send(&b, TAG, b"2")]);
    from_a.holds(b"1");
    also_from_a.holds(b"2");
    b.recv(b.from(&c), 1).holds(b"c");
}

#[apply(between_endpoints)]
fn one_any_source_receive_takes_exactly_one_of_two_racing_messages(on: Fabric) {
    let [a, b, c] = on.nodes();
    let from_a = Source::Peer(b.peer(&a));
    for len in SIZES {
        let first = b.recv(ANY, len);
        let sent = [a.send(&b, TAG, &payload(0, len)), c.send(&b, TAG, &payload(1, len))];
        let winner = usize::from(first.ok().source != from_a);
        first.holds(&payload(winner, len));
        assert_ne!(b.recv(ANY, len).holds(&payload(1 - winner, len)).source, first.ok().source);
        all_ok(&sent);
        assert_eq!(b.endpoint.peek(ANY).unwrap(), None);
    }
}

#[apply(between_endpoints)]
fn interleaved_senders_never_share_a_buffer(on: Fabric) {
    let [a, b, c, d] = on.nodes();
    let senders = [&a, &c, &d];
    let sources = senders.map(|sender| Source::Peer(b.peer(sender)));
    let message = |sender: usize, n: usize| payload(n * 3 + sender, 5_000 + 9_973 * n);
    let sent: Vec<_> =
        (0..36).map(|n| senders[n % 3].send(&b, TAG, &message(n % 3, n / 3))).collect();
    b.arrival(ANY);
    let mut next = [0; 3];
    for received in (0..36).map(|_| b.recv(ANY, 120_000)).collect::<Vec<_>>() {
        let sender = sources.iter().position(|&source| source == received.ok().source).unwrap();
        received.holds(&message(sender, next[sender]));
        next[sender] += 1;
    }
    all_ok(&sent);
}

#[apply(between_endpoints)]
fn crossing_dials_lose_duplicate_and_reorder_nothing(on: Fabric) {
    for seed in 0..10 {
        let world = on.seeded(seed);
        let [a, b] = [world.node(), world.node()];
        let message = |n: usize| payload(n, SIZES[n % 6]);
        let mut sent = Vec::new();
        for n in 0..40 {
            sent.extend([a.send(&b, TAG, &message(n)), b.send(&a, TAG, &message(n))]);
            (0..seed).for_each(|_| world.step());
        }
        for (to, from) in [(&a, &b), (&b, &a)] {
            for n in 0..40 {
                to.recv(ANY, 70_001).holds(&message(n));
            }
            from.reach(to);
            assert_eq!(to.endpoint.peek(ANY).unwrap(), None);
        }
        all_ok(&sent);
    }
}
