//! Blocking reads, signals, wakers and the wait descriptor.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Wake, Waker},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    time::{ClockId, clock_gettime},
};
use tagwire::{Events, Unit};

use crate::harness::*;

/// Long enough for a waiter to stop spinning and sleep.
const NAP: Duration = Duration::from_millis(50);

pub fn readable(endpoint: &Endpoint, within: Duration) -> bool {
    let descriptor = endpoint.descriptor().unwrap();
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&within.try_into().unwrap())).unwrap()
        > 0
}

/// Reads entries until blocking on the descriptor is allowed, and returns them.
pub fn arm(endpoint: &Endpoint) -> Vec<Completion> {
    let mut entries = Vec::new();
    eventually("trywait to succeed", || {
        endpoint.poll(|entry| entries.push(entry));
        endpoint.trywait().inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Again)).ok()
    });
    entries
}

/// Gets the next entry as an event loop would.
fn await_by_descriptor(endpoint: &Endpoint) -> Completion {
    loop {
        if let [entry] = arm(endpoint)[..] {
            return entry;
        }
        assert!(readable(endpoint, PATIENCE), "a wake-up was missed");
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

#[apply(everywhere)]
fn a_blocking_read_ends_at_its_timeout_or_with_an_entry_that_is_ready(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    for timeout in [Duration::ZERO, NAP] {
        let start = Instant::now();
        assert_eq!(b.endpoint.wait(Some(timeout), |entry| panic!("{entry:?}")), 0);
        assert!(start.elapsed() >= timeout);
    }
    for timeout in [None, Some(Duration::ZERO), Some(Duration::MAX)] {
        b.recv(ANY, 0).cancel();
        assert_eq!(b.endpoint.wait(timeout, drop), 1);
    }
}

#[apply(in_real_time)]
fn a_sleeping_reader_wakes_for_a_message(on: Fabric) {
    let [a, b] = on.nodes();
    let (to, receiver) = (a.peer(&b), &b.endpoint);
    for len in [8, 8, LARGE] {
        let bytes = a.world.keep(payload(1, len));
        thread::scope(|scope| {
            let reader = scope.spawn(|| recv_blocking(receiver, ANY, len));
            thread::sleep(NAP);
            let quiet = Options::default().flags(Flags::QUIET);
            unsafe { a.endpoint.send(to, 0, TAG, bytes.as_slice().into(), quiet) }.unwrap();
            assert_bytes(&reader.join().unwrap(), &bytes);
        });
    }
}

#[apply(in_real_time)]
fn a_sleeping_reader_wakes_for_another_threads_cancel(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    let (received, endpoint) = (b.recv(ANY, 0), &b.endpoint);
    thread::scope(|scope| {
        let reader = scope.spawn(|| await_entry(endpoint));
        thread::sleep(NAP);
        received.cancel();
        assert_eq!(reader.join().unwrap().error, Some(ErrorKind::Cancelled));
    });
}

#[apply(over_real_links)]
fn only_a_signal_ends_a_read_that_sees_nothing_but_protocol_steps(on: Fabric) {
    let [a, b] = on.nodes();
    let window = b.window(Backing::Registered, READ_WRITE, &blank(LARGE));
    let (quiet, endpoint) = (Options::default().flags(Flags::QUIET), &b.endpoint);
    b.pause(true);
    b.send_with(&a, 0, TAG, &blank(LARGE), quiet);
    thread::scope(|scope| {
        let reader = scope.spawn(|| endpoint.wait(Some(PATIENCE * 2), |entry| panic!("{entry:?}")));
        a.recv(ANY, LARGE).ok();
        a.send_at(&b, Level::Delivery, b"unexpected").ok();
        a.put(a.target(&window, 0), &blank(LARGE)).ok();
        thread::sleep(NAP);
        assert!(!reader.is_finished());
        endpoint.signal();
        eventually("the signal to work", || reader.is_finished().then_some(()));
    });
}

#[apply(in_real_time)]
fn a_signal_ahead_of_the_read_ends_one_read(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    b.endpoint.signal();
    assert_eq!(b.endpoint.wait(None, drop), 0);
    let start = Instant::now();
    b.endpoint.wait(Some(NAP), drop);
    assert!(start.elapsed() >= NAP);
}

#[apply(in_real_time)]
fn trywait_says_again_while_entries_are_ready(on: Fabric) {
    for auto in [false, true] {
        let [a, b] = on.nodes_with(|builder| builder.auto_progress(auto));
        a.reach(&b);
        let received = b.recv(ANY, 0);
        assert_eq!(arm(&b.endpoint), []);
        received.cancel();
        assert!(readable(&b.endpoint, PATIENCE));
        assert_eq!(refusal(b.endpoint.trywait()), ErrorKind::Again);
        assert_eq!(arm(&b.endpoint).len(), 1);
    }
}

#[apply(in_real_time)]
fn trywait_says_again_after_a_counter_change_that_woke_an_earlier_sleep(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    let counter = a.endpoint.counter(Events::SEND, Unit::Completions);
    assert_eq!(arm(&a.endpoint), []);
    // The event loop wakes for some other descriptor, and looks at the counter.
    assert_eq!(counter.read(), 0);
    counter.add(1);
    assert_eq!(refusal(a.endpoint.trywait()), ErrorKind::Again);
    assert_eq!(arm(&a.endpoint), []);
}

#[apply(in_real_time)]
fn the_descriptor_stays_unreadable_while_idle(on: Fabric) {
    for auto in [false, true] {
        let [a, b] = on.nodes_with(|builder| builder.auto_progress(auto));
        b.endpoint.descriptor().unwrap();
        a.reach(&b);
        // The tail of the traffic may wake it a few times, but not for ever.
        let quiet = (0..5).any(|_| arm(&b.endpoint).is_empty() && !readable(&b.endpoint, NAP));
        assert!(quiet);
    }
}

#[apply(over_real_links)]
fn an_event_loop_misses_no_message_and_drives_rendezvous(on: Fabric) {
    let side = |endpoint: &Endpoint, peer: Peer, me: usize| {
        for n in 0..300 {
            let len = if n % 100 < 7 { SIZES[n % 100] } else { 8 };
            let memory = Memory::new(&if n % 2 == me { payload(n, len) } else { blank(len) });
            // Sweeps the message across the other side's re-arming.
            (0..n * 20).for_each(|_| std::hint::spin_loop());
            if n % 2 == me {
                unsafe { endpoint.send(peer, 0, TAG, memory.buffer(), Options::default()) }
                    .unwrap();
            } else {
                unsafe { endpoint.recv(ANY, memory.buffer(), Options::default()) }.unwrap();
            }
            assert_eq!(await_by_descriptor(endpoint).error, None);
            assert_bytes(&memory.read(), &payload(n, len));
        }
    };
    for auto in [false, true] {
        let [a, b] = on.nodes_with(|builder| builder.auto_progress(auto));
        let (endpoint, peer) = (&b.endpoint, b.peer(&a));
        thread::scope(|scope| {
            scope.spawn(|| side(endpoint, peer, 1));
            side(&a.endpoint, a.peer(&b), 0);
        });
    }
}

#[apply(over_real_links)]
fn under_auto_progress_protocol_steps_never_signal_the_descriptor(on: Fabric) {
    let [a, b] = on.nodes_with(|builder| builder.auto_progress(true));
    let quiet = Options::default().flags(Flags::QUIET);
    b.pause(true);
    b.post(&blank(LARGE), quiet, |at, to, how| unsafe { at.recv(ANY, to, how) });
    b.send_with(&a, 0, TAG, &blank(LARGE), quiet);
    let loud = b.recv(ANY.group(1), LARGE);
    assert_eq!(arm(&b.endpoint), []);

    all_ok(&[
        a.send(&b, TAG, &blank(LARGE)),
        a.recv(ANY, LARGE),
        a.send_at(&b, Level::Delivery, b""),
    ]);
    assert!(!readable(&b.endpoint, NAP));
    a.send_with(&b, 1, TAG, &payload(1, LARGE), Options::default());
    assert!(readable(&b.endpoint, PATIENCE));
    assert_bytes(&loud.memory.read(), &payload(1, LARGE));
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[apply(in_real_time)]
fn a_waker_is_woken_once_by_the_next_entry(on: Fabric) {
    let [a, b] = on.nodes();
    let wakes = Arc::new(Wakes::default());
    let waker = Waker::from(wakes.clone());
    for (round, len) in SIZES.into_iter().enumerate() {
        let received = b.recv(ANY, len);
        assert!(b.endpoint.notify(&waker));
        a.send_with(&b, 0, TAG, &payload(1, len), Options::default().flags(Flags::QUIET));
        eventually("the waker", || (wakes.0.load(SeqCst) > round).then_some(()));
        assert!(!b.endpoint.notify(&waker));
        received.holds(&payload(1, len));
        assert_eq!(wakes.0.load(SeqCst), round + 1);
    }
}

#[apply(between_survivors)]
fn idle_and_waiting_endpoints_use_next_to_no_cpu(on: Fabric) {
    isolated(|| {
        let [a, b] = on.nodes();
        let window = b.window(Backing::Allocated, READ_WRITE, &[0; 8]);
        a.fetch_add(a.target(&window, 0), 1).ok();
        let _pending = (a.send(&b, TAG, &blank(LARGE)), a.recv(a.from(&b), 8));
        let before = cpu_time();
        a.endpoint.wait(Some(Duration::from_millis(500)), |entry| panic!("{entry:?}"));
        let used = cpu_time() - before;
        assert!(used < Duration::from_millis(25), "{used:?}");
    });
}

#[apply(between_survivors)]
fn waiters_that_share_a_core_give_it_away(on: Fabric) {
    isolated(|| {
        let mut one_core = rustix::thread::CpuSet::new();
        one_core.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &one_core).unwrap();
        let [a, b] = on.nodes_with(|builder| builder.crowded(true));
        let (echo, back, there) = (&b.endpoint, b.peer(&a), a.peer(&b));
        let before = cpu_time();
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..200).for_each(|_| send_blocking(echo, back, &recv_blocking(echo, ANY, 1)))
            });
            for n in 0..200 {
                send_blocking(&a.endpoint, there, &[n]);
                assert_eq!(recv_blocking(&a.endpoint, ANY, 1), [n]);
            }
        });
        // Spinning would burn two time slices, of a millisecond or more each, per round trip.
        let used = (cpu_time() - before) / 200;
        assert!(used < Duration::from_millis(1), "{used:?}");
    });
}
