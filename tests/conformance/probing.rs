//! Peek, claim and discard.

use tagwire::{Claim, Probed};

use crate::harness::*;

fn claim(node: &Node, filter: Filter) -> Claim {
    node.world.until("a message to claim", || node.endpoint.claim(filter).unwrap())
}

fn receive(node: &Node, claim: Claim, len: usize) -> Op {
    let post = |at: &Endpoint, buffer, how| unsafe { at.recv_claimed(claim, buffer, how) };
    node.post(&blank(len), Options::default(), post).0
}

#[apply(everywhere)]
fn a_peek_describes_the_next_message_and_consumes_nothing(on: Fabric) {
    let [a, b] = on.nodes();
    let (source, any_tag) = (Source::Peer(b.peer(&a)), ANY.ignore(u64::MAX));
    for len in SIZES {
        let first = a.send_with(&b, 0, Tag::bits(1), &payload(1, len), Options::default().data(9));
        let second = a.send(&b, Tag::bits(2), b"second");
        a.reach(&b);
        let wanted = Probed { source, tag: Tag::bits(1), len, data: Some(9) };
        assert_eq!([b.arrival(any_tag), b.arrival(any_tag)], [wanted; 2]);
        b.recv(any_tag, len).holds(&payload(1, len));
        assert_eq!(b.arrival(any_tag), Probed { source, tag: Tag::bits(2), len: 6, data: None });
        b.recv(any_tag, 6).holds(b"second");
        all_ok([&first, &second]);
    }
}

#[apply(everywhere)]
fn a_peek_or_claim_that_finds_nothing_does_not_stay_posted(on: Fabric) {
    let [a, b] = on.nodes();
    assert_eq!(b.endpoint.peek(ANY).unwrap(), None);
    assert!(b.endpoint.claim(ANY).unwrap().is_none());
    a.send(&b, TAG, b"later").ok();
    a.reach(&b);
    b.assert_no_entries();
    b.recv(ANY, 5).holds(b"later");
}

#[apply(everywhere)]
fn a_claimed_message_is_withdrawn_from_matching(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        let first = a.send_with(&b, 0, TAG, &payload(1, len), Options::default().data(5));
        let claimed = claim(&b, ANY);
        assert_eq!((claimed.probed().len, claimed.probed().data), (len, Some(5)));
        assert_eq!(b.endpoint.peek(ANY).unwrap(), None);
        let other = b.recv(ANY, len);
        let second = a.send(&b, TAG, &payload(2, len));
        other.holds(&payload(2, len));
        let entry = receive(&b, claimed, len).holds(&payload(1, len));
        assert_eq!((entry.tag, entry.data), (TAG, Some(5)));
        all_ok([&first, &second]);
    }
}

#[apply(everywhere)]
fn a_claimed_message_can_be_truncated(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES.into_iter().skip(1) {
        let sent = a.send(&b, TAG, &payload(1, len));
        let received = receive(&b, claim(&b, ANY), len / 2);
        assert_eq!(received.fails(ErrorKind::Truncated).lost, len - len / 2);
        assert_bytes(&received.memory.read(), &payload(1, len / 2));
        sent.ok();
    }
}

#[apply(everywhere)]
fn a_synchronous_send_waits_out_a_claim_and_ends_at_its_receive_or_discard(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        for discard in [false, true] {
            let sent = a.send_at(&b, Level::Match, &payload(1, len));
            let claimed = claim(&b, ANY);
            b.reach(&a);
            sent.assert_pending();
            if discard {
                b.endpoint.discard(claimed).unwrap();
            } else {
                receive(&b, claimed, len).holds(&payload(1, len));
            }
            sent.ok();
        }
    }
}

#[apply(everywhere)]
fn a_discard_drops_one_message_and_writes_no_entry(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        let sent = [a.send(&b, TAG, &payload(1, len)), a.send(&b, TAG, &payload(2, len))];
        b.endpoint.discard(claim(&b, ANY)).unwrap();
        b.recv(ANY, len).holds(&payload(2, len));
        all_ok(&sent);
    }
    b.assert_no_entries();
}

#[apply(between_endpoints)]
fn a_claim_is_good_only_on_its_own_endpoint(on: Fabric) {
    let [a, b] = on.nodes();
    all_ok(&[a.send(&b, TAG, b"for b"), b.send(&a, TAG, b"for a")]);
    let (at_a, at_b) = (claim(&a, ANY), claim(&b, ANY));
    assert_eq!(refusal(a.endpoint.discard(at_b)), ErrorKind::Invalid);
    receive(&a, at_a, 5).holds(b"for a");
}
