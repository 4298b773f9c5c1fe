//! Counters.

use std::{
    thread,
    time::{Duration, Instant},
};

use tagwire::{
    Counter, Events, Unit,
    atomic::{Op as Atomic, Type},
};

use crate::harness::*;

fn both_units(node: &Node, events: Events) -> [Counter; 2] {
    [Unit::Completions, Unit::Bytes].map(|unit| node.endpoint.counter(events, unit))
}

#[apply(everywhere)]
fn messages_are_counted_once_quiet_and_injected_ones_too(on: Fabric) {
    let [a, b] = on.nodes();
    let counters = [both_units(&a, Events::SEND), both_units(&b, Events::RECV)];
    for len in SIZES {
        for flags in [Flags::empty(), Flags::QUIET, Flags::IMMEDIATE] {
            a.send_with(&b, 0, TAG, &blank(len), Options::default().flags(flags));
            b.recv(ANY, len).ok();
        }
    }
    a.inject(&b, &blank(5), Options::default());
    b.recv(ANY, 100).ok();
    a.world.linger();
    let wanted = [3 * SIZES.len() + 1, 3 * SIZES.iter().sum::<usize>() + 5].map(|n| (n as u64, 0));
    for pair in counters {
        assert_eq!(pair.map(|counter| (counter.read(), counter.errors())), wanted);
    }
}

#[apply(everywhere)]
fn one_sided_operations_are_counted_on_both_sides_and_fetches_as_reads(on: Fabric) {
    for backing in BACKINGS {
        let [a, b] = on.nodes();
        let window = b.window(backing, READ_WRITE, &blank(LARGE));
        let target = a.target(&window, 0);
        // By now the initiator may have the region mapped.
        for _ in 0..3 {
            a.get(target, 8).ok();
        }
        let reads = [both_units(&a, Events::READ), both_units(&b, Events::REMOTE_READ)];
        let writes = [both_units(&a, Events::WRITE), both_units(&b, Events::REMOTE_WRITE)];
        for len in SIZES {
            all_ok(&[a.put(target, &blank(len)), a.get(target, len)]);
        }
        all_ok(&[
            a.fetch_add(target, 1),
            a.atomic(target, (Atomic::Sum, Type::U8), [&[1; 3], &[]], 0),
        ]);
        a.endpoint.inject_put(target, &[1; 4], Options::default()).unwrap();
        a.flush(None).ok();
        let (count, bytes) = (SIZES.len() as u64, SIZES.iter().sum::<usize>() as u64);
        let values =
            |sides: [[Counter; 2]; 2]| sides.map(|pair| pair.map(|counter| counter.read()));
        assert_eq!(values(reads), [[count + 1, bytes + 8]; 2]);
        assert_eq!(values(writes), [[count + 2, bytes + 7]; 2]);
    }
}

#[apply(everywhere)]
fn a_failure_adds_one_to_the_error_value_alone(on: Fabric) {
    let [a, b] = on.nodes();
    let counters = both_units(&b, Events::RECV | Events::WRITE);
    a.send(&b, TAG, &blank(100)).ok();
    b.recv(ANY, 50).fails(ErrorKind::Truncated);
    b.put(Target { peer: b.peer(&a), key: Key(1), offset: 0 }, &blank(50)).fails(ErrorKind::Access);
    assert_eq!(counters.map(|counter| (counter.read(), counter.errors())), [(0, 2); 2]);
}

#[apply(everywhere)]
fn a_wait_ends_at_the_threshold_or_the_timeout(on: Fabric) {
    let [a, b] = on.nodes();
    let counter = b.endpoint.counter(Events::RECV, Unit::Completions);
    counter.set(10);
    counter.add(5);
    a.reach(&b);
    assert_eq!([15, 16].map(|threshold| counter.wait(threshold, None).unwrap()), [16; 2]);
    let (start, timeout) = (Instant::now(), Duration::from_millis(20));
    assert_eq!(refusal(counter.wait(17, Some(timeout))), ErrorKind::TimedOut);
    assert!(start.elapsed() >= timeout);
    counter.set_errors(2);
    counter.add_errors(1);
    assert_eq!((counter.read(), counter.errors()), (16, 3));
}

#[apply(in_real_time)]
fn a_sleeping_wait_wakes_for_a_message_an_add_or_a_failure(on: Fabric) {
    let [a, b] = on.nodes();
    let counter = b.endpoint.counter(Events::RECV, Unit::Completions);
    let received = [b.recv(ANY, LARGE), b.recv(ANY, 0)];
    let wait_across = |threshold, event: &dyn Fn()| {
        thread::scope(|scope| {
            let waiter = scope.spawn(|| counter.wait(threshold, Some(PATIENCE * 2)));
            thread::sleep(Duration::from_millis(30));
            event();
            eventually("the waiter", || waiter.is_finished().then_some(()));
            waiter.join().unwrap().map_err(|error| error.kind())
        })
    };
    assert_eq!(wait_across(1, &|| drop(a.send(&b, TAG, &blank(LARGE)))), Ok(1));
    assert_eq!(wait_across(3, &|| counter.add(2)), Ok(3));
    // A wait ends on a change, so failures keep coming until one falls within it.
    let ended = thread::scope(|scope| {
        let waiter = scope.spawn(|| counter.wait(4, Some(PATIENCE * 2)));
        eventually("the waiter", || {
            thread::sleep(Duration::from_millis(30));
            b.recv(ANY, 0).cancel();
            waiter.is_finished().then_some(())
        });
        waiter.join().unwrap()
    });
    assert_eq!(refusal(ended), ErrorKind::Cancelled);
    received[0].ok();
}

#[apply(in_real_time)]
fn a_count_with_no_entry_signals_the_descriptor(on: Fabric) {
    let [a, b] = on.nodes();
    let counter = b.endpoint.counter(Events::REMOTE_WRITE, Unit::Bytes);
    let window = b.window(Backing::Allocated, READ_WRITE, &[0; 8]);
    for round in 1..4 {
        assert_eq!(crate::waiting::arm(&b.endpoint), []);
        a.endpoint.inject_put(a.target(&window, 0), &[1; 8], Options::default()).unwrap();
        assert!(crate::waiting::readable(&b.endpoint, PATIENCE));
        assert_eq!(counter.read(), 8 * round);
    }
}
