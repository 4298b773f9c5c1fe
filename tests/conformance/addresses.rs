//! The address table, user ids, strangers and abort.

use crate::harness::*;

#[apply(between_endpoints)]
fn insert_takes_the_lowest_free_index_and_knows_duplicates(on: Fabric) {
    let [a, b, c, d, e] = on.nodes();
    assert_eq!([&b, &c, &d, &c].map(|other| a.peer(other).0), [0, 1, 2, 1]);
    for index in [0, 1] {
        a.endpoint.remove(Peer(index)).unwrap();
    }
    assert_eq!([&e, &b, &a, &c].map(|other| a.peer(other).0), [0, 1, 3, 4]);
    for other in [&a, &b, &c, &d, &e] {
        assert!(a.endpoint.lookup(a.peer(other)).unwrap() == *other.address());
    }
    [&b, &c, &d, &e].into_iter().for_each(|other| a.reach(other));
}

#[apply(between_endpoints)]
fn a_batch_reports_on_each_address(on: Fabric) {
    let [a, b, c] = on.nodes();
    let outcomes = a.endpoint.insert_all(&[&b, &c, &b].map(|node| node.address().clone()));
    assert_eq!(outcomes, [0, 1, 0].map(|index| Ok(Peer(index))));
    a.reach(&c);
}

#[apply(everywhere)]
fn an_unused_index_is_invalid_in_every_call(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    let (removed, at, how) = (a.peer(&b), &a.endpoint, Options::default());
    at.remove(removed).unwrap();
    for peer in [removed, Peer(1), Peer(u32::MAX)] {
        let target = Target { peer, key: Key(1), offset: 0 };
        let errors = [
            refusal(at.lookup(peer)),
            refusal(at.remove(peer)),
            refusal(at.abort(peer)),
            refusal(at.set_user_id(peer, 1)),
            refusal(at.inject(peer, 0, TAG, &[], how)),
            refusal(at.peek(ANY.from(peer))),
            refusal(at.flush(Some(peer), how)),
            refusal(unsafe { at.send(peer, 0, TAG, Buffer::EMPTY, how) }),
            refusal(unsafe { at.recv(ANY.from(peer), Buffer::EMPTY, how) }),
            refusal(unsafe { at.put(target, Buffer::EMPTY, how) }),
            refusal(unsafe { at.get(target, Buffer::EMPTY, how) }),
        ];
        assert_eq!(errors, [ErrorKind::Invalid; 11]);
    }
    a.assert_no_entries();
}

#[apply(everywhere)]
fn a_peer_with_operations_pending_cannot_be_removed(on: Fabric) {
    let [a, b] = on.nodes();
    let sent = a.send_at(&b, Level::Match, b"x");
    assert_eq!(refusal(a.endpoint.remove(a.peer(&b))), ErrorKind::Busy);
    b.recv(ANY, 1).holds(b"x");
    sent.ok();

    let received = b.recv(b.from(&a), 1);
    assert_eq!(refusal(b.endpoint.remove(b.peer(&a))), ErrorKind::Busy);
    received.cancel();
    received.fails(ErrorKind::Cancelled);
    a.endpoint.remove(a.peer(&b)).unwrap();
    b.endpoint.remove(b.peer(&a)).unwrap();
}

#[apply(everywhere)]
fn removing_and_reinserting_a_peer_loses_no_message(on: Fabric) {
    let [a, b] = on.nodes();
    let remove = |node: &Node, other: &Node| {
        node.world.until("the peer to be idle", || node.endpoint.remove(node.peer(other)).ok())
    };
    for n in 0..20 {
        a.send(&b, TAG, &[n]).ok();
        remove(&a, &b);
        remove(&b, &a);
    }
    for n in 0..20 {
        b.recv(b.from(&a), 1).holds(&[n]);
    }
}

#[apply(everywhere)]
fn an_address_works_from_its_text_and_its_bytes(on: Fabric) {
    let [a, b] = on.nodes();
    let (text, bytes) = (b.address().to_string(), b.address().to_bytes());
    for address in [text.parse().unwrap(), Address::from_bytes(&bytes).unwrap()] {
        a.send(&address, TAG, b"x").ok();
        b.recv(ANY, 1).holds(b"x");
        assert_eq!(a.peer(&address), Peer(0));
    }
    assert_eq!(refusal("nonsense".parse::<Address>()), ErrorKind::Invalid);
    assert_eq!(refusal(Address::from_bytes(&bytes[..bytes.len() - 1])), ErrorKind::Invalid);
}

#[apply(everywhere)]
fn a_user_id_replaces_the_index_in_entries_until_removal(on: Fabric) {
    let [a, b] = on.nodes();
    a.endpoint.set_user_id(a.peer(&b), u64::MAX).unwrap();
    b.endpoint.set_user_id(b.peer(&a), u64::MAX).unwrap();
    for len in SIZES {
        let sent = a.send(&b, TAG, &blank(len));
        assert_eq!(b.arrival(ANY).source, Source::User(u64::MAX));
        assert_eq!(b.recv(b.from(&a), len).ok().source, Source::User(u64::MAX));
        assert_eq!(sent.ok().source, Source::User(u64::MAX));
    }
    a.endpoint.remove(a.peer(&b)).unwrap();
    assert_eq!(a.send(&b, TAG, b"").ok().source, Source::Peer(Peer(0)));
}

#[apply(between_endpoints)]
fn a_stranger_reports_an_address_that_takes_a_reply(on: Fabric) {
    for len in SIZES {
        let [a, b] = on.nodes();
        let sent = a.send(&b, TAG, &payload(1, len));
        let source = b.recv(ANY, len).holds(&payload(1, len)).source;
        let Source::Stranger(stranger) = source else { panic!("{source:?} was not inserted") };
        let address = b.endpoint.address_of(stranger).unwrap();
        assert!(address == *a.address());
        b.send(&address, TAG, b"reply").ok();
        a.recv(a.from(&b), 5).holds(b"reply");
        sent.ok();
    }
}

#[apply(between_endpoints)]
fn a_strangers_queued_messages_match_directed_receives_after_insertion(on: Fabric) {
    let [a, b] = on.nodes();
    let sent = SIZES.map(|len| a.send(&b, TAG, &payload(len, len)));
    a.reach(&b);
    assert!(matches!(b.arrival(ANY).source, Source::Stranger(_)));
    for len in SIZES {
        assert_eq!(b.recv(b.from(&a), len).holds(&payload(len, len)).source, Source::Peer(Peer(0)));
    }
    all_ok(&sent);
}

#[apply(between_endpoints)]
fn a_reused_index_does_not_inherit_queued_messages(on: Fabric) {
    let [a, b, c] = on.nodes();
    a.send(&b, TAG, b"a").ok();
    b.arrival(b.from(&a));
    b.endpoint.remove(Peer(0)).unwrap();
    assert_eq!(b.peer(&c), Peer(0));
    assert_eq!(b.endpoint.peek(b.from(&c)).unwrap(), None);
    b.recv(b.from(&a), 1).holds(b"a");
}

#[apply(between_endpoints)]
fn abort_ends_each_operation_once_without_the_peer_and_spares_others(on: Fabric) {
    for head_start in [0, 3, 30] {
        let [a, b, c] = on.nodes();
        let window = a.window(Backing::Registered, READ_WRITE, &payload(1, LARGE));
        let theirs = a.send(&b, TAG, &payload(1, LARGE));
        b.arrival(ANY);
        let spared = [b.recv(b.from(&c), 1), b.recv(Filter::new(Tag::bits(1)), 1)];
        let certain = [
            b.send_at(&a, Level::Match, b"x"),
            b.send(&a, TAG, &blank(LARGE)),
            b.recv(b.from(&a).group(1), 8),
        ];
        let racing =
            [b.recv(ANY, LARGE), b.get(b.target(&window, 0), LARGE), b.flush(Some(b.peer(&a)))];
        (0..head_start).for_each(|_| b.world.step());

        a.pause(true);
        b.endpoint.abort(b.peer(&a)).unwrap();
        b.step();
        for op in &certain {
            assert_eq!(op.outcome().unwrap().error, Some(ErrorKind::Cancelled));
        }
        for op in &racing {
            assert!(matches!(op.outcome().unwrap().error, None | Some(ErrorKind::Cancelled)));
            op.memory.write(&blank(op.memory.buffer().len()));
        }
        a.pause(false);
        theirs.wait();
        b.assert_no_entries();
        racing.iter().for_each(Op::assert_untouched);
        all_ok(&[c.send(&b, TAG, b"c"), c.send(&b, Tag::bits(1), b"c")]);
        for op in &spared {
            op.holds(b"c");
        }
    }
}

#[apply(between_endpoints)]
fn an_aborted_peer_can_come_back_from_either_side(on: Fabric) {
    let [a, b] = on.nodes();
    for (first, second) in [(&a, &b), (&b, &a)] {
        let witness = a.recv(a.from(&b).group(1), 0);
        a.reach(&b);
        b.reach(&a);
        b.endpoint.abort(b.peer(&a)).unwrap();
        witness.fails(ErrorKind::PeerLost);
        first.reach(second);
        second.reach(first);
    }
}

#[apply(everywhere)]
fn abort_before_first_contact_ends_what_was_posted(on: Fabric) {
    let [a, b] = on.nodes();
    let ops = [
        a.send_at(&b, Level::Match, b"x"),
        a.send(&b, TAG, &blank(LARGE)),
        a.recv(a.from(&b).group(1), 1),
    ];
    a.endpoint.abort(a.peer(&b)).unwrap();
    for op in &ops {
        op.fails(ErrorKind::Cancelled);
    }
    a.endpoint.remove(a.peer(&b)).unwrap();
    a.reach(&b);
}
