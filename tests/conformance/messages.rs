//! Sending and receiving: contents, entries, truncation, synchronous sends and injects.

use crate::harness::*;

/// Lengths on both sides of every size at which a provider or the engine could change protocol:
/// each power of two, less the room that headers may take.
fn threshold_lengths() -> impl Iterator<Item = usize> {
    let around =
        |power: u32| [-65, -33, -25, -9, -1, 0, 1].map(|step| ((1 << power) + step) as usize);
    (0..=130).chain((8..=20).flat_map(around))
}

#[apply(everywhere)]
fn every_length_arrives_intact_at_a_posted_receive(on: Fabric) {
    let [a, b] = on.nodes();
    for len in threshold_lengths() {
        let bytes = payload(len, len);
        let received = b.recv(ANY, len + 5);
        let sent = a.send(&b, TAG, &bytes);
        received.holds(&bytes);
        assert_eq!(sent.ok().len, len);
        assert_bytes(&sent.memory.read(), &bytes);
    }
}

#[apply(everywhere)]
fn every_length_is_kept_until_its_receive_is_posted(on: Fabric) {
    let [a, b] = on.nodes();
    for len in threshold_lengths() {
        let bytes = payload(len, len);
        let sent = a.send_with(&b, 0, TAG, &bytes, Options::default().data(len as u64));
        assert_eq!(b.arrival(ANY).len, len);
        assert_eq!(b.recv(ANY, len).holds(&bytes).data, Some(len as u64));
        sent.ok();
    }
}

#[apply(everywhere)]
fn entries_carry_kind_source_tag_and_length(on: Fabric) {
    let [a, b] = on.nodes();
    let (to, from) = (Source::Peer(a.peer(&b)), Source::Peer(b.peer(&a)));
    for len in SIZES {
        let (tag, bytes) = (Tag::bits(!(len as u64)), payload(1, len));
        let sent = a.send(&b, tag, &bytes);
        let got = b.recv(ANY.ignore(u64::MAX), len).holds(&bytes);
        assert_eq!((got.kind, got.source, got.tag, got.data), (Kind::Recv, from, tag, None));
        let sent = sent.ok();
        assert_eq!((sent.kind, sent.source, sent.len), (Kind::Send, to, len));
    }
    a.assert_no_entries();
    b.assert_no_entries();
}

#[apply(everywhere)]
fn a_null_buffer_carries_an_empty_message(on: Fabric) {
    let [a, b] = on.nodes();
    let (to, null) = (a.peer(&b), Buffer::new(std::ptr::null_mut(), 0));
    let from = Source::Peer(b.peer(&a));
    for (context, level) in [(1, Level::Inject), (3, Level::Match)] {
        unsafe { a.endpoint.send(to, 0, TAG, null, Options::new(context).level(level)) }.unwrap();
        unsafe { b.endpoint.recv(ANY, null, Options::new(context + 1)) }.unwrap();
        let got = b.entry(context + 1);
        assert_eq!((got.error, got.source, got.tag, got.len), (None, from, TAG, 0));
        assert_eq!(a.entry(context).error, None);
    }
}

#[apply(everywhere)]
fn completion_data_is_64_bits_wide_and_distinct_from_none(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        for data in [None, Some(0), Some(1 << 32), Some(u64::MAX)] {
            let (received, bytes) = (b.recv(ANY, len), payload(2, len));
            let sent = a.send_with(&b, 0, TAG, &bytes, Options { data, ..Options::default() });
            assert_eq!(received.holds(&bytes).data, data);
            sent.ok();
        }
    }
}

#[apply(everywhere)]
fn truncation_keeps_the_prefix_and_spares_the_next_message(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES.into_iter().skip(1) {
        for room in [0, 1, len / 2, len - 1] {
            for posted in ["before", "during", "after"] {
                let bytes = payload(room, len);
                let early = (posted == "before").then(|| b.recv(ANY, room));
                let sent = [a.send(&b, TAG, &bytes), a.send(&b, TAG, b"next")];
                match posted {
                    "during" => _ = b.arrival(ANY),
                    "after" => a.reach(&b),
                    _ => {}
                }
                let cut = early.unwrap_or_else(|| b.recv(ANY, room));
                let entry = cut.fails(ErrorKind::Truncated);
                assert_eq!((entry.len, entry.lost, entry.tag), (room, len - room, TAG), "{posted}");
                assert_bytes(&cut.memory.read(), &bytes[..room]);
                b.recv(ANY, 4).holds(b"next");
                all_ok(&sent);
            }
        }
    }
}

#[apply(everywhere)]
fn a_synchronous_send_completes_only_once_received(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        let bytes = payload(3, len);
        let sent = a.send_at(&b, Level::Match, &bytes);
        b.arrival(ANY);
        b.reach(&a);
        sent.assert_pending();
        b.recv(ANY, len).holds(&bytes);
        sent.ok();
    }
}

#[apply(everywhere)]
fn a_synchronous_send_succeeds_at_a_posted_or_short_receive(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        let received = [b.recv(ANY, len), b.recv(ANY, 0)];
        a.send_at(&b, Level::Match, &payload(4, len)).ok();
        a.send_at(&b, Level::Match, &payload(4, len + 1)).ok();
        received[0].holds(&payload(4, len));
        received[1].fails(ErrorKind::Truncated);
    }
}

#[apply(everywhere)]
fn a_send_buffer_is_reusable_once_the_send_completes(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        let (received, bytes) = (b.recv(ANY, len), payload(5, len));
        let sent = a.send(&b, TAG, &bytes);
        sent.ok();
        sent.memory.write(&blank(len));
        received.holds(&bytes);
    }
}

#[apply(everywhere)]
fn an_inject_frees_its_buffer_at_once_and_writes_no_entry(on: Fabric) {
    let [a, b] = on.nodes();
    // Enough to wait for the dial, and then to fill the link.
    let lengths = [0, 1, 100, limits::MAX_INJECT].repeat(100);
    for (n, &len) in lengths.iter().enumerate() {
        let mut bytes = payload(n, len);
        a.inject(&b, &bytes, Options::new(1).data(n as u64));
        bytes.fill(0);
    }
    for (n, &len) in lengths.iter().enumerate() {
        assert_eq!(b.recv(ANY, len).holds(&payload(n, len)).data, Some(n as u64));
    }
    a.assert_no_entries();
}

#[apply(everywhere)]
fn oversized_posts_send_nothing(on: Fabric) {
    let [a, b] = on.nodes();
    let (to, how) = (a.peer(&b), Options::default());
    let too_long = blank(limits::MAX_INJECT + 1);
    assert_eq!(refusal(a.endpoint.inject(to, 0, TAG, &too_long, how)), ErrorKind::TooLarge);
    let too_long = Buffer::new(std::ptr::dangling_mut(), limits::MAX_MESSAGE + 1);
    assert_eq!(refusal(unsafe { a.endpoint.send(to, 0, TAG, too_long, how) }), ErrorKind::TooLarge);
    a.reach(&b);
    assert_eq!(b.endpoint.peek(ANY).unwrap(), None);
    a.assert_no_entries();
}

#[apply(between_endpoints)]
fn crossed_rendezvous_sends_finish_in_opposite_orders(on: Fabric) {
    let [a, b] = on.nodes();
    let (there, back) = (payload(1, LARGE), payload(2, LARGE));
    let (a_sent, b_sent) = (a.send(&b, TAG, &there), b.send(&a, TAG, &back));
    let (a_got, b_got) = (a.recv(a.from(&b), LARGE), b.recv(b.from(&a), LARGE));
    a_sent.ok();
    b_got.holds(&there);
    a_got.holds(&back);
    b_sent.ok();
}

#[apply(between_endpoints)]
fn stats_count_each_message_once_on_the_provider_that_carried_it(on: Fabric) {
    let [a, b, c] = on.nodes();
    for to in [&a, &c] {
        for len in SIZES {
            let sent = b.send(to, TAG, &blank(len));
            all_ok([&to.recv(ANY, len), &sent]);
        }
    }
    let (messages, bytes) = (SIZES.len() as u64, SIZES.iter().sum::<usize>() as u64);
    let wanted = match on {
        Fabric::Mixed => vec![("shm", messages, bytes), ("tcp", messages, bytes)],
        Fabric::Shm => vec![("shm", 2 * messages, 2 * bytes)],
        _ if on.has_rdma() => vec![("verbs", 2 * messages, 2 * bytes)],
        _ if on.is_ofi() => vec![("ofi", 2 * messages, 2 * bytes)],
        Fabric::VerbsUd => vec![("verbs-ud", 2 * messages, 2 * bytes)],
        Fabric::Udp => vec![("udp", 2 * messages, 2 * bytes)],
        Fabric::Tcp => vec![("tcp", 2 * messages, 2 * bytes)],
        _ => vec![("sim", 2 * messages, 2 * bytes)],
    };
    let stats = b.endpoint.stats().into_iter().filter(|traffic| traffic.messages > 0);
    let mut got: Vec<_> = stats.map(|t| (t.provider, t.messages, t.bytes)).collect();
    got.sort();
    assert_eq!(got, wanted);
}

#[apply(between_endpoints)]
fn an_endpoint_that_only_receives_has_statistics_too(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        all_ok([&a.send(&b, TAG, &blank(len)), &b.recv(ANY, len)]);
    }
    let got: Vec<_> = b.endpoint.stats().iter().map(|t| (t.messages, t.received)).collect();
    assert_eq!(got, [(0, SIZES.len() as u64)]);
}
