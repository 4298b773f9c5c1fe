//! 256 processes on this host in an all-to-all: their shared memory, and the cost of a poll after.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, setrlimit};
use tagwire::{Filter, Options};

use crate::{Helper, TAG, endpoint, hear};

const RANKS: usize = 256;
const LEN: usize = 32 << 10;
const POLLS: u32 = 2_000_000;

pub fn rank() {
    let endpoint = endpoint(&[("TAGWIRE_IFACE", "lo")]);
    endpoint.set_crowded(true);
    println!("{}", endpoint.address());
    let addresses = hear().unwrap();
    let others = addresses.split(' ').map(|text| text.parse().unwrap());
    let peers: Vec<_> = others
        .filter(|it| it != endpoint.address())
        .map(|it| endpoint.insert(&it).unwrap())
        .collect();

    let (mine, mut theirs) = (vec![7; LEN], vec![0u8; LEN * peers.len()]);
    for (&peer, place) in peers.iter().zip(theirs.chunks_mut(LEN)) {
        // SAFETY: both buffers outlast the wait below.
        unsafe {
            endpoint.recv(Filter::new(TAG).from(peer), place.into(), Options::default()).unwrap();
            endpoint.send(peer, 0, TAG, mine[..].into(), Options::default()).unwrap();
        }
    }
    let mut left = 2 * peers.len();
    while left > 0 {
        left -= endpoint.wait(None, |entry| endpoint.explain(&entry).unwrap());
    }
    assert!(theirs.chunks(LEN).all(|block| block == mine));
    assert!(endpoint.stats().iter().all(|traffic| traffic.provider == "shm"));
    println!("done");

    while hear().is_some() {
        let time = |_| {
            let start = Instant::now();
            (0..POLLS).for_each(|_| _ = endpoint.poll(drop));
            start.elapsed()
        };
        let mut times: Vec<_> = (0..9).map(time).collect();
        times.sort();
        println!("{}", times[4].as_nanos() as f64 / f64::from(POLLS));
    }
}

/// A process's share of the shared memory that is in use, in KiB.
fn shared_memory(rank: &Helper) -> usize {
    let sums = fs::read_to_string(format!("/proc/{}/smaps_rollup", rank.process.id())).unwrap();
    let line = sums.lines().find_map(|line| line.strip_prefix("Pss_Shmem:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

fn job(size: usize) -> f64 {
    let mut ranks: Vec<_> = (0..size).map(|_| Helper::start(&[], &["rank"])).collect();
    let addresses = ranks.iter_mut().map(Helper::hear).collect::<Vec<_>>().join(" ");
    let start = Instant::now();
    ranks.iter_mut().for_each(|rank| rank.tell(&addresses));
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "done"));
    let (took, shared) = (start.elapsed(), ranks.iter().map(shared_memory).sum::<usize>() >> 10);
    std::thread::sleep(Duration::from_secs(1));
    ranks[0].tell("poll");
    let poll = ranks[0].hear().parse().unwrap();
    println!("{size:3} ranks: {took:.2?}, {shared} MiB of shared memory, then {poll:.1} ns a poll");
    poll
}

pub fn run() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
    let (two, all) = (job(2), job(RANKS));
    println!("a poll costs {:.2}x as much", all / two);
}
