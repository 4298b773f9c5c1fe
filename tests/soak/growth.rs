//! A job at its usual size and at ten times that. Time is printed, and memory checked too.

use std::{fs, time::Duration};

use super::vitals::{cpu_time, peak_memory};
use crate::harness::*;

/// Every rank sends each other `depth` messages of `len` bytes, `rounds` times over.
#[derive(Clone, Copy)]
struct Job {
    ranks: usize,
    depth: usize,
    len: usize,
    rounds: usize,
}

const JOBS: [(&str, [Job; 2]); 4] = {
    let ranks = Job { ranks: 8, depth: 1, len: 32 << 10, rounds: 10 };
    let depth = Job { ranks: 2, depth: 1_000, len: 8, rounds: 50 };
    // Beyond its window a sender announces each message, which is a cost of its own.
    let flood = Job { depth: 100_000, rounds: 2, ..depth };
    let size = Job { ranks: 2, depth: 1, len: 32 << 20, rounds: 4 };
    [
        ("ranks", [ranks, Job { ranks: 80, ..ranks }]),
        ("depth", [depth, Job { depth: 10_000, ..depth }]),
        ("flood", [flood, Job { depth: 1_000_000, ..flood }]),
        ("size", [size, Job { len: 320 << 20, ..size }]),
    ]
};

impl Job {
    fn messages(&self) -> usize {
        self.ranks * (self.ranks - 1) * self.depth
    }

    /// Returns the processor time, and the KiB by which the peak of memory rose.
    fn run(&self, on: Fabric) -> (Duration, usize) {
        raise_the_limit_on_open_files();
        let (source, mut sink) = (payload(1, self.len), blank(self.len * self.messages()));
        fs::write("/proc/self/clear_refs", "5").unwrap();
        let (start, resident) = (cpu_time(), peak_memory());
        let ranks: Vec<_> = (0..self.ranks).map(|_| on.builder().build().unwrap()).collect();
        let addresses: Vec<_> = ranks.iter().map(|rank| rank.address().clone()).collect();
        ranks.iter().for_each(|rank| _ = rank.insert_all(&addresses));
        let pairs = || {
            let all = (0..self.ranks).flat_map(|me| (0..self.ranks).map(move |other| (me, other)));
            all.filter(|(me, other)| me != other)
                .map(|(me, other)| (&ranks[me], Peer(other as u32)))
        };
        let (tags, how) = ((0..self.depth as u64).map(Tag::bits), Options::default());
        for round in 0..self.rounds {
            let (mut places, mut left) = (sink.chunks_mut(self.len), 2 * self.messages());
            let mut poll = || {
                for rank in &ranks {
                    left -= rank.poll(|entry| rank.explain(&entry).unwrap());
                }
                left
            };
            // Receives come first and last by turns, and always in the worst order.
            for receiving in [round % 2 == 0, round % 2 == 1] {
                for (rank, other) in pairs() {
                    if receiving {
                        for (tag, place) in tags.clone().rev().zip(&mut places) {
                            let filter = Filter::new(tag).from(other);
                            unsafe { rank.recv(filter, place.into(), how) }.unwrap();
                        }
                    } else {
                        for tag in tags.clone() {
                            unsafe { rank.send(other, 0, tag, source[..].into(), how) }.unwrap();
                        }
                    }
                }
                while ranks.iter().fold(false, |any, rank| rank.progress() | any) {}
            }
            while poll() > 0 {}
        }
        let cost = (cpu_time() - start, peak_memory().saturating_sub(resident));
        sink.chunks(self.len).for_each(|place| assert_bytes(place, &source));
        cost
    }
}

#[apply(slow)]
fn ten_times_the_job_takes_no_more_memory_for_each_part(on: Fabric) {
    role(|at: usize| {
        let (time, memory) = JOBS[at / 2].1[at % 2].run(on);
        eprintln!("{on:?}, {}, {:2}x: {time:.1?}, {memory} KiB", JOBS[at / 2].0, [1, 10][at % 2]);
        say(memory);
    });
    for (at, (name, jobs)) in JOBS.iter().enumerate() {
        let [usual, tenfold] = [2 * at, 2 * at + 1].map(|at| {
            let mut child = Child::start(at);
            child.succeeds();
            child.hear::<usize>()
        });
        let [small, large] = jobs.map(|job| job.messages() * job.len);
        // Tables grow by doubling.
        assert!(tenfold * small <= 2 * usual * large, "{name}: {usual} KiB, then {tenfold}");
    }
}
