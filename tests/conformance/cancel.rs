//! Cancelling receives.

use crate::harness::*;

#[apply(everywhere)]
fn an_unmatched_receive_ends_cancelled_without_the_peer(on: Fabric) {
    let [a, b] = on.nodes();
    let ccl = Filter::new(Tag::ccl(1)).from(b.peer(&a));
    for filter in [ANY, b.from(&a), ANY.ignore(3), ccl, Filter::new(Tag::UNTAGGED)] {
        let received = b.recv(filter, 4);
        received.cancel();
        b.step();
        let entry = received.outcome().unwrap();
        assert_eq!(
            (entry.kind, entry.error, entry.len),
            (Kind::Recv, Some(ErrorKind::Cancelled), 0)
        );
        a.send(&b, filter.tag, b"kept").ok();
        b.recv(filter, 4).holds(b"kept");
        received.assert_untouched();
    }
}

#[apply(everywhere)]
fn a_cancel_leaves_its_neighbours_in_order(on: Fabric) {
    let [a, b] = on.nodes();
    let received = [0; 6].map(|_| b.recv(ANY, 1));
    for n in [2, 0, 5] {
        received[n].cancel();
        received[n].fails(ErrorKind::Cancelled);
    }
    for n in [1, 3, 4] {
        a.send(&b, TAG, &[n]).ok();
        received[n as usize].holds(&[n]);
    }
}

#[apply(everywhere)]
fn a_stale_cancel_does_nothing(on: Fabric) {
    let [a, b] = on.nodes();
    let (finished, cancelled) = (b.recv(ANY, 1), b.recv(ANY, 1));
    a.send(&b, TAG, b"1").ok();
    finished.holds(b"1");
    cancelled.cancel();
    cancelled.fails(ErrorKind::Cancelled);
    let successors = [b.recv(ANY, 1), b.recv(ANY, 1)];
    finished.cancel();
    cancelled.cancel();
    b.endpoint.cancel(tagwire::RecvId::default());
    b.assert_no_entries();
    for successor in successors {
        a.send(&b, TAG, b"2").ok();
        successor.holds(b"2");
    }
}

#[apply(everywhere)]
fn a_cancel_that_races_the_message_has_exactly_one_outcome(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    for len in SIZES {
        for head_start in [0, 1, 2, 5, 20, 100] {
            let (received, bytes) = (b.recv(ANY, len), payload(head_start, len));
            let sent = a.send(&b, TAG, &bytes);
            (0..head_start).for_each(|_| b.world.step());
            received.cancel();
            if received.wait().error.is_some() {
                received.fails(ErrorKind::Cancelled);
                b.recv(ANY, len).holds(&bytes);
                received.assert_untouched();
            } else {
                received.holds(&bytes);
            }
            sent.ok();
        }
    }
    b.assert_no_entries();
}

#[apply(everywhere)]
fn a_matched_receive_cannot_be_cancelled(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        let sent = a.send(&b, TAG, &payload(1, len));
        b.arrival(ANY);
        let received = b.recv(ANY, len);
        received.cancel();
        received.holds(&payload(1, len));
        sent.ok();
    }
}
