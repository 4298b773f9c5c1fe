//! Fence and flush.

use tagwire::atomic::{Op as Atomic, Type};

use crate::harness::*;

const FENCED: Options = Options::new(0).flags(Flags::FENCE);
const QUIET: Options = Options::new(0).flags(Flags::QUIET);

#[apply(everywhere)]
fn a_fenced_operation_and_all_after_it_see_earlier_writes(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &blank(LARGE));
        for round in 0..3 {
            let bytes = payload(round, LARGE);
            let tail = a.target(&window, LARGE - 8);
            let put = a.put(a.target(&window, 0), &bytes);
            for got in [a.get_with(tail, 8, FENCED), a.get(tail, 8)] {
                got.holds(&bytes[LARGE - 8..]);
            }
            put.ok();
        }
    }
}

#[apply(everywhere)]
fn a_fenced_write_waits_for_earlier_reads(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &payload(1, LARGE));
        let got = a.get(a.target(&window, 0), LARGE);
        let puts = [
            a.put_with(a.target(&window, LARGE - 8), &[0; 8], FENCED),
            a.put(a.target(&window, LARGE - 16), &[0; 8]),
        ];
        got.holds(&payload(1, LARGE));
        all_ok(&puts);
        assert_eq!(window.read()[LARGE - 16..], [0; 16]);
    }
}

#[apply(everywhere)]
fn a_fenced_message_arrives_after_earlier_writes_and_is_not_overtaken(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &blank(LARGE));
        let put = a.put(a.target(&window, 0), &payload(1, LARGE));
        let sent = [a.send_with(&b, 0, TAG, b"1", FENCED), a.send(&b, TAG, b"2")];
        a.inject(&b, b"3", Options::default());
        b.recv(ANY, 1).holds(b"1");
        assert_bytes(&window.read(), &payload(1, LARGE));
        b.recv(ANY, 1).holds(b"2");
        b.recv(ANY, 1).holds(b"3");
        all_ok(sent.iter().chain([&put]));
    }
}

#[apply(between_endpoints)]
fn a_fence_waits_for_an_earlier_send_and_holds_only_its_own_peer(on: Fabric) {
    let [a, b, c] = on.nodes();
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &[0]);
        for _ in 0..3 {
            a.get(a.target(&window, 0), 1).ok();
        }
        let sent = a.send_at(&b, Level::Match, b"first");
        let put = a.put_with(a.target(&window, 0), &[1], FENCED);
        a.reach(&c);
        put.assert_pending();
        assert_eq!(window.read(), [0]);
        b.recv(ANY, 5).holds(b"first");
        all_ok([&sent, &put]);
        assert_eq!(window.read(), [1]);
    }
}

#[apply(everywhere)]
fn a_flush_completes_once_every_earlier_operation_is_visible(on: Fabric) {
    let [b, a, c] = on.nodes();
    for backing in BACKINGS {
        for all_peers in [false, true] {
            let windows =
                [&b, &c].map(|owner| owner.window(backing, READ_WRITE, &vec![0; LARGE + 8]));
            for window in &windows {
                a.put_with(a.target(window, 8), &payload(1, LARGE), QUIET);
                let target = a.target(window, 0);
                let add = |at: &Endpoint, none, how| unsafe {
                    at.atomic(target, Atomic::Sum, Type::U8, &[1; 8], &[], none, how)
                };
                for _ in 0..20 {
                    a.post(&[], QUIET, add);
                }
            }
            for (owner, window) in [&b, &c].into_iter().zip(&windows) {
                if !all_peers || std::ptr::eq(owner, &b) {
                    let entry = a.flush((!all_peers).then(|| a.peer(owner))).ok();
                    assert_eq!(entry.kind, Kind::Flush);
                }
                assert_bytes(&window.read(), &[vec![20; 8], payload(1, LARGE)].concat());
            }
        }
    }
    a.assert_no_entries();
}

#[apply(everywhere)]
fn a_flush_with_nothing_before_it_completes(on: Fabric) {
    let [a, b] = on.nodes();
    a.flush(None).ok();
    a.flush(Some(a.peer(&b))).ok();
    let unmatched = a.send_at(&b, Level::Match, b"no flush waits for this");
    b.arrival(ANY);
    a.flush(None).ok();
    unmatched.assert_pending();
}

#[apply(everywhere)]
fn a_flush_fails_if_an_earlier_operation_did(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &[0; 8]);
        for peer in [Some(a.peer(&b)), None] {
            for failed_already in [false, true] {
                let bad = a.put_with(a.target(&window, 1), &[1; 8], QUIET);
                if failed_already {
                    bad.wait();
                }
                a.flush(peer).fails(ErrorKind::Access);
                bad.fails(ErrorKind::Access);
                a.put_with(a.target(&window, 0), &[2; 8], QUIET);
                a.flush(peer).ok();
            }
        }
    }
}
