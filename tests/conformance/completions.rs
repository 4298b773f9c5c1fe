//! Completion levels, and which operations write entries.

use crate::harness::*;

#[apply(everywhere)]
fn a_short_send_completes_without_a_receive_below_match_level(on: Fabric) {
    let [a, b] = on.nodes();
    for level in [Level::Inject, Level::Transmit, Level::Delivery] {
        for len in [0, 8, 4096] {
            a.send_at(&b, level, &payload(1, len)).ok();
            b.recv(ANY, len).holds(&payload(1, len));
        }
    }
}

#[apply(everywhere)]
fn at_delivery_level_the_peer_already_has_the_message(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    a.send_at(&b, Level::Delivery, b"x").ok();
    assert!(b.endpoint.peek(ANY).unwrap().is_some());
    b.recv(ANY, 1).ok();
    for len in SIZES {
        let received = b.recv(ANY, len);
        a.send_at(&b, Level::Delivery, &payload(1, len)).ok();
        assert_bytes(&received.memory.read(), &payload(1, len));
    }
}

#[apply(simulated)]
fn only_inject_level_completes_while_the_peer_is_frozen(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    b.host.freeze();
    a.send_at(&b, Level::Inject, b"x").ok();
    let sent = [Level::Transmit, Level::Delivery].map(|level| a.send_at(&b, level, b"x"));
    sent.iter().for_each(Op::assert_pending);
    b.host.thaw();
    all_ok(&sent);
}

#[apply(everywhere)]
fn quiet_operations_write_entries_only_for_failures(on: Fabric) {
    let [a, b] = on.nodes();
    let quiet = Options::default().flags(Flags::QUIET);
    let recv = |len| b.post(&blank(len), quiet, |at, to, how| unsafe { at.recv(ANY, to, how) }).0;
    for len in SIZES {
        let (whole, cut) = (recv(len), recv(0));
        a.send_with(&b, 0, TAG, &payload(1, len), quiet);
        a.send_with(&b, 0, TAG, &payload(1, len + 1), quiet.level(Level::Match));
        cut.fails(ErrorKind::Truncated);
        a.send_with(&b, 1, TAG, b"", quiet.flags(Flags::FENCE));
        b.recv(ANY.group(1), 0).ok();
        a.reach(&b);
        assert_bytes(&whole.memory.read(), &payload(1, len));
    }
    let window = b.window(Backing::Allocated, READ_WRITE, &[0; 8]);
    a.put_with(a.target(&window, 0), &[1; 8], quiet);
    a.get_with(a.target(&window, 0), 8, quiet);
    a.flush(None).ok();
    a.get_with(a.target(&window, 1), 8, quiet).fails(ErrorKind::Access);
    a.assert_no_entries();
    b.assert_no_entries();
}

#[apply(everywhere)]
fn an_immediate_result_takes_the_place_of_the_entry(on: Fabric) {
    let [a, b] = on.nodes();
    let (to, now) = (a.peer(&b), Options::default().flags(Flags::IMMEDIATE));
    let window = b.window(Backing::Allocated, READ_WRITE, &blank(LARGE));
    let target = a.target(&window, 0);
    let finish = |(op, posted): (Op, Posted)| (posted == Posted::Pending).then(|| op.ok());
    for len in SIZES {
        let bytes = payload(len, len);
        let sent = a.post(&bytes, now, |at, from, how| unsafe { at.send(to, 0, TAG, from, how) });
        a.reach(&b);
        let (op, received) =
            b.post(&blank(len), now, |at, to, how| unsafe { at.recv(ANY, to, how) });
        let entry = match received {
            Received::Done(entry) => entry,
            Received::Pending(_) if len > 300 => op.ok(),
            Received::Pending(_) => panic!("a short message was waiting whole"),
        };
        assert_eq!((entry.context, entry.len, entry.error), (op.context, len, None));
        assert_bytes(&op.memory.read(), &bytes);
        finish(sent);
        finish(a.post(&bytes, now, |at, from, how| unsafe { at.put(target, from, how) }));
        assert_bytes(&window.read()[..len], &bytes);
    }
    a.assert_no_entries();
    b.assert_no_entries();
}

#[apply(everywhere)]
fn entries_are_never_dropped_however_many_go_unread(on: Fabric) {
    let [a, b] = on.nodes();
    let received: Vec<_> = (0..10_000).map(|_| b.recv(ANY, 0)).collect();
    let sent: Vec<_> = (0..10_000).map(|_| a.send(&b, TAG, b"")).collect();
    let last = a.send(&b, Tag::bits(1), b"");
    eventually("the last message", || {
        a.endpoint.progress();
        b.endpoint.progress();
        b.endpoint.peek(Filter::new(Tag::bits(1))).unwrap()
    });
    all_ok(received.iter().chain(&sent).chain([&last]));
}

#[apply(everywhere)]
fn the_reader_of_an_entry_may_call_the_endpoint(on: Fabric) {
    let [a, b] = on.nodes();
    let first = b.recv(ANY, 0);
    a.send(&b, TAG, b"");
    let mut second = None;
    eventually("the first message", || {
        a.endpoint.progress();
        b.endpoint.poll(|entry| {
            if entry.context == first.context {
                second = Some(b.recv(ANY, 1));
                b.step();
            }
        });
        second.is_some().then_some(())
    });
    a.send(&b, TAG, b"2").ok();
    second.unwrap().holds(b"2");
}
