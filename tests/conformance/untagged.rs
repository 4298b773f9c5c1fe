//! Untagged messages and multi-receive buffers.

use tagwire::RecvId;

use crate::harness::*;

const UNTAGGED: Filter = Filter::new(Tag::UNTAGGED);

fn recv_many(b: &Node, source: Option<Peer>, len: usize, min_free: usize) -> (Op, RecvId) {
    let post =
        |at: &Endpoint, buffer, how| unsafe { at.recv_many(source, 0, buffer, min_free, how) };
    b.post(&blank(len), Options::default(), post)
}

/// A multi-receive buffer's messages in the order that they lie in it, and its release.
#[track_caller]
fn collect(b: &Node, buffer: &Op) -> (Vec<Vec<u8>>, Completion) {
    let mut entries = Vec::new();
    let release = loop {
        match b.entry(buffer.context) {
            entry if entry.kind == Kind::Release => break entry,
            entry => entries.push(entry),
        }
    };
    entries.sort_by_key(|entry| (entry.offset, entry.len));
    let (memory, mut free) = (buffer.memory.read(), 0);
    let message = |entry: Completion| {
        assert_eq!((entry.kind, entry.error), (Kind::Recv, None));
        assert!(entry.offset >= free, "messages overlap");
        free = entry.offset + entry.len;
        memory[entry.offset..free].to_vec()
    };
    (entries.into_iter().map(message).collect(), release)
}

#[apply(everywhere)]
fn untagged_messages_match_in_order(on: Fabric) {
    let [a, b] = on.nodes();
    let lengths = || SIZES.into_iter().rev();
    let sent: Vec<_> = lengths().map(|len| a.send(&b, Tag::UNTAGGED, &payload(len, len))).collect();
    for len in lengths() {
        b.recv(UNTAGGED, LARGE).holds(&payload(len, len));
    }
    all_ok(&sent);
}

#[apply(everywhere)]
fn one_buffer_collects_messages_and_is_released_after_all_of_them(on: Fabric) {
    let [a, b] = on.nodes();
    // The slowest message comes first, so the release has to wait for it.
    let messages = [LARGE - 3, 70_000, 8, 4096].map(|len| payload(len, len));
    let total = messages.iter().map(Vec::len).sum::<usize>();
    for posted_first in [true, false] {
        let early = posted_first.then(|| recv_many(&b, None, total + 63, 64).0);
        let sent = messages.each_ref().map(|bytes| a.send(&b, Tag::UNTAGGED, bytes));
        a.send(&b, Tag::UNTAGGED, b"late");
        a.reach(&b);
        let (got, release) =
            collect(&b, &early.unwrap_or_else(|| recv_many(&b, None, total + 63, 64).0));
        assert!(got == messages && release.error.is_none());
        b.recv(UNTAGGED, 4).holds(b"late");
        all_ok(&sent);
    }
}

#[apply(everywhere)]
fn a_buffer_with_exactly_the_minimum_free_stays_posted(on: Fabric) {
    let [a, b] = on.nodes();
    let (buffer, _) = recv_many(&b, None, 128, 64);
    all_ok(&[a.send(&b, Tag::UNTAGGED, &[1; 64]), a.send(&b, Tag::UNTAGGED, &[2; 8])]);
    assert_eq!(collect(&b, &buffer).0, [vec![1; 64], vec![2; 8]]);
}

#[apply(everywhere)]
fn a_message_that_overflows_a_used_buffer_releases_it_and_takes_the_next(on: Fabric) {
    let [a, b] = on.nodes();
    for posted_first in [true, false] {
        let post = || [0; 2].map(|_| recv_many(&b, None, 100, 24).0);
        let early = posted_first.then(post);
        all_ok(&[a.send(&b, Tag::UNTAGGED, &[1; 40]), a.send(&b, Tag::UNTAGGED, &[2; 80])]);
        a.reach(&b);
        let [first, second] = early.unwrap_or_else(post);
        assert_eq!(collect(&b, &first).0, [[1; 40]]);
        assert_eq!(collect(&b, &second).0, [[2; 80]]);
    }
    b.assert_no_entries();
}

#[apply(everywhere)]
fn a_message_longer_than_an_unused_buffer_is_truncated(on: Fabric) {
    let [a, b] = on.nodes();
    let (buffer, _) = recv_many(&b, None, 100, 1);
    a.send(&b, Tag::UNTAGGED, &payload(1, 150)).ok();
    let entry = b.entry(buffer.context);
    assert_eq!((entry.error, entry.len, entry.lost), (Some(ErrorKind::Truncated), 100, 50));
    assert_eq!(b.entry(buffer.context).kind, Kind::Release);
    assert_bytes(&buffer.memory.read(), &payload(1, 100));
}

#[apply(everywhere)]
fn cancelling_a_buffer_releases_it_after_the_messages_it_took(on: Fabric) {
    let [a, b] = on.nodes();
    let (buffer, id) = recv_many(&b, None, LARGE * 2, 1);
    let sent = a.send(&b, Tag::UNTAGGED, &payload(1, LARGE));
    a.reach(&b);
    b.endpoint.cancel(id);
    let (got, release) = collect(&b, &buffer);
    assert!(got == [payload(1, LARGE)]);
    assert_eq!(release.error, Some(ErrorKind::Cancelled));
    sent.ok();
    b.assert_no_entries();
}

#[apply(between_endpoints)]
fn a_buffer_takes_only_untagged_messages_of_its_source_and_group(on: Fabric) {
    let [a, b, c] = on.nodes();
    let (buffer, _) = recv_many(&b, Some(b.peer(&a)), 8, 1);
    c.send(&b, Tag::UNTAGGED, b"source").ok();
    c.reach(&b);
    a.send(&b, Tag::bits(0), b"format").ok();
    a.send_with(&b, 1, Tag::UNTAGGED, b"group", Options::default()).ok();
    a.send(&b, Tag::UNTAGGED, b"this one").ok();
    assert_eq!(collect(&b, &buffer).0, [b"this one"]);
}
