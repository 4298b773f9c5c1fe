//! Threading models, and what advances without the application's calls.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use tagwire::Builder;

use crate::harness::*;

/// The safe and the domain threading model.
const MODELS: [fn(Builder) -> Builder; 2] = [|safe| safe, |domain| unsafe { domain.serialized() }];

#[apply(over_real_links)]
fn what_a_post_accepted_goes_out_without_further_calls(on: Fabric) {
    for model in MODELS {
        let [a, b] = on.nodes_with(model);
        a.pause(true);
        // The first round waits for the dial, and the longer ones for room on the link.
        for (count, len) in
            [(1, 8), (1, 8), (3, 8), (2000, 64), (200, 4096), (3, 70_001), (2, LARGE)]
        {
            let sent: Vec<_> = (0..count).map(|n| a.send(&b, TAG, &payload(n, len))).collect();
            for n in 0..count {
                b.recv(ANY, len).holds(&payload(n, len));
            }
            a.pause(false);
            all_ok(&sent);
            a.pause(true);
        }
    }
}

#[apply(over_real_links)]
fn injects_and_puts_go_out_without_further_calls(on: Fabric) {
    let [a, b] = on.nodes();
    let window = b.window(Backing::Registered, READ_WRITE, &blank(LARGE));
    (0..1000).for_each(|n| a.inject(&b, &payload(n, 100), Options::default()));
    a.pause(true);
    for n in 0..1000 {
        b.recv(ANY, 100).holds(&payload(n, 100));
    }
    a.put(a.target(&window, 0), &payload(1, LARGE));
    a.send_with(&b, 0, TAG, b"", Options::default().flags(Flags::FENCE));
    b.recv(ANY, 0).ok();
    assert_bytes(&window.read(), &payload(1, LARGE));
}

#[apply(over_real_links)]
fn a_match_is_reported_to_the_sender_without_further_calls(on: Fabric) {
    let [a, b] = on.nodes();
    let sent = [0; 50].map(|_| a.send_at(&b, Level::Match, b"x"));
    a.reach(&b);
    b.pause(true);
    let _received = [0; 50].map(|_| b.recv(ANY, 1));
    all_ok(&sent);
}

#[apply(over_real_links)]
fn auto_progress_receives_while_the_application_is_away(on: Fabric) {
    for model in MODELS {
        let [a, b] = on.nodes_with(|builder| model(builder).auto_progress(true));
        b.pause(true);
        for len in SIZES {
            let received = b.recv(ANY, len);
            a.send_at(&b, Level::Match, &payload(1, len)).ok();
            a.send_at(&b, Level::Delivery, b"").ok();
            b.pause(false);
            received.holds(&payload(1, len));
            b.recv(ANY, 0).ok();
            b.pause(true);
        }
    }
}

#[apply(over_real_links)]
fn auto_progress_finishes_crossed_rendezvous_with_one_side_away(on: Fabric) {
    let [a, b] = on.nodes_with(|builder| builder.auto_progress(true));
    b.pause(true);
    let (a_sent, b_sent) =
        (a.send(&b, TAG, &payload(1, LARGE)), b.send(&a, TAG, &payload(2, LARGE)));
    let (a_got, b_got) = (a.recv(ANY, LARGE), b.recv(ANY, LARGE));
    a_sent.ok();
    a_got.holds(&payload(2, LARGE));
    b.pause(false);
    a.pause(true);
    b_got.holds(&payload(1, LARGE));
    b_sent.ok();
}

#[apply(in_real_time)]
fn manual_progress_advances_on_a_read_that_takes_no_entries(on: Fabric) {
    let [a, b] = on.nodes();
    let (sent, received) = (a.send(&b, TAG, &payload(1, LARGE)), b.recv(ANY, LARGE));
    a.send_with(&b, 1, TAG, b"", Options::default().flags(Flags::FENCE));
    eventually("the fenced message", || {
        a.endpoint.progress();
        b.endpoint.progress();
        b.endpoint.peek(ANY.group(1)).unwrap()
    });
    received.holds(&payload(1, LARGE));
    sent.ok();
}

#[apply(in_real_time)]
fn any_thread_may_post_and_read_at_once(on: Fabric) {
    const THREADS: usize = 4;
    const EACH: usize = 300;
    let [a, b] = on.nodes();
    let (to, ends) = (a.peer(&b), [&a.endpoint, &b.endpoint]);
    let finished = [0; THREADS].map(|_| AtomicUsize::new(0));
    let note = |entry: Completion| {
        assert_eq!(entry.error, None);
        finished[entry.context as usize].fetch_add(1, SeqCst);
    };
    let exchange = |me: usize| {
        let (tag, how) = (Tag::bits(me as u64), Options::new(me as u64));
        for n in 0..EACH {
            let bytes = payload(n * THREADS + me, SIZES[n % 6]);
            let into = Memory::new(&blank(bytes.len()));
            unsafe {
                ends[0].send(to, 0, tag, bytes.as_slice().into(), how).unwrap();
                ends[1].recv(Filter::new(tag), into.buffer(), how).unwrap();
            }
            drop(ends[1].allocate(8, READ_WRITE).unwrap());
            eventually("both entries", || {
                for end in &ends {
                    end.poll(note);
                }
                (finished[me].load(SeqCst) == 2 * (n + 1)).then_some(())
            });
            assert_bytes(&into.read(), &bytes);
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|me| drop(scope.spawn(move || exchange(me)))));
}

#[apply(over_real_links)]
fn threads_may_take_turns_at_a_domain_while_its_progress_thread_runs(on: Fabric) {
    let [a, b] = on.nodes_with(|builder| unsafe { builder.serialized() }.auto_progress(true));
    let (to, turn, receiver) = (a.peer(&b), Mutex::new((&a.endpoint, 0)), &b.endpoint);
    let message = |n: usize| payload(n, SIZES[n % 6]);
    let take_turns = || {
        for _ in 0..100 {
            let (sender, n) = &mut *turn.lock().unwrap();
            send_blocking(sender, to, &message(*n));
            *n += 1;
            // About as long as the progress thread waits before it steps in.
            thread::sleep(Duration::from_micros(*n as u64 % 8 * 50));
        }
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(take_turns);
        }
        (0..300).for_each(|n| assert_bytes(&recv_blocking(receiver, ANY, 70_001), &message(n)));
    });
}
