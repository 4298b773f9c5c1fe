//! Sizes and counts far beyond the usual.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::harness::*;

/// Drives the endpoints until `count` operations have succeeded, and returns their entries.
fn finish(endpoints: [&Endpoint; 2], count: usize) -> Vec<Completion> {
    let mut entries = Vec::new();
    while entries.len() < count {
        for endpoint in endpoints {
            endpoint.poll(|entry| entries.push(endpoint.explain(&entry).map(|()| entry).unwrap()));
        }
    }
    entries
}

#[apply(slow)]
fn lengths_either_side_of_2_and_4_gib_arrive_whole(on: Fabric) {
    const LENGTHS: [usize; 4] = [(1 << 31) - 1, (1 << 31) + 1, (1 << 32) - 1, (1 << 32) + 1];
    let mut source = payload(1, LENGTHS[3]);
    let mut sink = blank(LENGTHS[3] + 1);
    let [a, b] = [(); 2].map(|()| on.builder().build().unwrap());
    let (to_a, to_b) = (b.insert(a.address()).unwrap(), a.insert(b.address()).unwrap());
    let (from, to, how) = (source.as_mut_ptr(), sink.as_mut_ptr(), Options::default());
    let regions = unsafe {
        [
            a.register(from, source.len(), Access::READ, None),
            b.register(to, sink.len(), READ_WRITE, None),
        ]
    };
    let [read, written] = regions.map(Result::unwrap);
    for len in LENGTHS {
        let (from, to) = (Buffer::new(from, len), Buffer::new(to, len));
        for call in ["send", "put", "get"] {
            let posted = unsafe {
                match call {
                    "send" => b.recv(ANY, to, how).and(a.send(to_b, 0, TAG, from, how)),
                    "put" => a.put(Target { peer: to_b, key: written.key(), offset: 0 }, from, how),
                    _ => b.get(Target { peer: to_a, key: read.key(), offset: 0 }, to, how),
                }
            };
            posted.unwrap();
            let entries = finish([&a, &b], 1 + usize::from(call == "send"));
            assert!(entries.iter().all(|entry| entry.len == len), "{call}: {entries:?}");
            let sink = unsafe { std::slice::from_raw_parts_mut(written.as_ptr(), len + 1) };
            assert_bytes(&sink[..len], &source[..len]);
            assert_eq!(sink[len], BLANK);
            sink.fill(BLANK);
        }
    }
}

slow! {
    fn posts_beyond_the_limit_are_refused_by_name_until_some_have_ended(on: Fabric) {
        let [a, b] = on.nodes();
        a.reach(&b);
        b.host.freeze();
        let (at, peer, how) = (&a.endpoint, a.peer(&b), Options::default().level(Level::Match));
        let recv = || unsafe { at.recv(ANY.from(peer), Buffer::EMPTY, how) }.map(drop);
        let send = || unsafe { at.send(peer, 0, TAG, Buffer::EMPTY, how) }.map(drop);
        for post in [&recv as &dyn Fn() -> _, &send] {
            (0..limits::MAX_PENDING).for_each(|_| post().unwrap());
            let refusal = post().unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Again);
            assert!(refusal.to_string().contains(&limits::MAX_PENDING.to_string()), "{refusal}");
            at.abort(peer).unwrap();
            assert_eq!(at.poll(drop), limits::MAX_PENDING);
            post().unwrap();
            at.abort(peer).unwrap();
            assert_eq!(at.poll(drop), 1);
        }
    }
    sim: Sim
}

#[apply(slow)]
fn hundreds_of_live_peers_and_thousands_of_departed_ones_stay_cheap(on: Fabric) {
    crate::flow::serve_ten_crowds::<400>(on);
}

slow! {
    /// A ring has 128 cells. Signals halt the writer at random instructions.
    fn a_ring_wraps_a_million_times_while_its_writer_keeps_stalling(on: Fabric) {
        const MESSAGES: u64 = 128 << 20;
        extern "C" fn stall(_: libc::c_int) {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(10) {}
        }
        isolated(|| {
            unsafe { libc::signal(libc::SIGALRM, stall as *const () as usize) };
            let [a, b] = [(); 2].map(|()| on.builder().build().unwrap());
            let (to, from) = (a.insert(b.address()).unwrap(), b.insert(a.address()).unwrap());
            let (noise, done) = (payload(1, 1 << 16), AtomicBool::new(false));
            let message = |n: u64| {
                let len = [33, 33, 33, 300][n as usize % 4];
                &noise[n as usize % 60_013..][..n as usize / 4 % len]
            };
            let writer = unsafe { libc::pthread_self() };
            thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.load(Relaxed) {
                        unsafe { libc::pthread_kill(writer, libc::SIGALRM) };
                        thread::sleep(Duration::from_micros(200));
                    }
                });
                scope.spawn(|| {
                    let mut bytes = [0; 300];
                    for n in 0..MESSAGES {
                        let buffer = Buffer::from(&mut bytes[..]);
                        unsafe { b.recv(ANY.from(from), buffer, Options::default()) }.unwrap();
                        let mut entry = None;
                        b.wait(None, |it| entry = Some((it.data, it.len)));
                        if entry != Some((Some(n), message(n).len())) || !bytes.starts_with(message(n)) {
                            eprintln!("message {n} came as {entry:?}, {bytes:?}");
                            std::process::exit(1);
                        }
                    }
                    done.store(true, Relaxed);
                });
                for n in 0..MESSAGES {
                    while a.inject(to, 0, TAG, message(n), Options::default().data(n)).is_err() {
                        _ = a.progress() || (thread::yield_now(), true).1;
                    }
                }
            });
        });
    }
    shm: Shm
}
