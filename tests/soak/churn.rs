//! A long job whose ranks are stopped, killed, closed and restarted. `SOAK_SECONDS` is its length.

use std::{env, fs, thread, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    rank::Rank,
    roster::{Clock, DEADLINE, Life, RANKS, Roster},
};
use crate::harness::*;

/// The first ranks live throughout, and show whether anything piles up.
pub const SURVIVORS: u64 = 3;

struct Job {
    roster: Roster,
    clock: Clock,
    ranks: Vec<(Life, Child)>,
}

impl Job {
    /// Waits for something, while every rank must stay up.
    fn until(&mut self, what: &str, mut done: impl FnMut(&Roster, Duration) -> bool) {
        let start = self.clock.now();
        while !done(&self.roster, self.clock.now() - start) {
            for (life, child) in &mut self.ranks {
                assert_eq!(child.status(), None, "life {life} has ended");
            }
            assert!(self.clock.now() < start + DEADLINE, "timed out waiting for {what}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn pass(&mut self, millis: u64) {
        self.until("time to pass", |_, waited| waited > Duration::from_millis(millis));
    }

    fn start(&mut self, life: Life) {
        self.ranks.push((life, Child::start(format!("{life} {}", self.roster.0.display()))));
        self.until("a rank to start", |roster, _| roster.has(life));
    }

    /// A rank that is struck off closes its endpoint and exits, unless it is killed first.
    fn end(&mut self, at: usize, kill: bool) -> Life {
        let (life, mut child) = self.ranks.remove(at);
        self.roster.strike(life);
        if !kill {
            self.until("a rank to close", |_, _| child.status().is_some());
        }
        assert!(child.status().is_none_or(|status| status.success()), "life {life} has failed");
        life
    }

    fn signal(&self, at: usize, signal: Signal) {
        kill_process(Pid::from_raw(self.ranks[at].1.id() as i32).unwrap(), signal).unwrap();
    }
}

fn run(length: Duration) {
    role(|argument: String| {
        let (life, folder) = argument.split_once(' ').unwrap();
        Rank::new(life.parse().unwrap(), Roster(folder.into())).run();
    });
    let folder = env::temp_dir().join(format!("tagwire-soak-{}", std::process::id()));
    fs::create_dir(&folder).unwrap();
    let mut job = Job { roster: Roster(folder.clone()), clock: Clock::start(), ranks: Vec::new() };
    (0..RANKS).for_each(|life| job.start(life));
    let (mut rng, mut events) = (fastrand::Rng::new(), [0; 3]);
    while job.clock.now() < length {
        job.pass(rng.u64(1000..2000));
        let event = [0, 1, 1, 2][rng.usize(..4)];
        events[event] += 1;
        if event == 0 {
            let at = rng.usize(..job.ranks.len());
            job.signal(at, Signal::STOP);
            job.pass(rng.u64(..1500));
            job.signal(at, Signal::CONT);
        } else {
            let life = job.end(rng.usize(SURVIVORS as usize..job.ranks.len()), event == 1);
            job.start(life + RANKS);
        }
    }
    while !job.ranks.is_empty() {
        job.end(0, false);
    }
    fs::remove_dir(folder).unwrap();
    let [stops, kills, closes] = events;
    println!("{length:?}: {stops} stops, {kills} kills and {closes} closes");
}

#[test]
fn ranks_that_come_and_go_lose_no_byte_and_leave_nothing_behind() {
    let seconds = env::var("SOAK_SECONDS").map_or(5, |text| text.parse().expect("SOAK_SECONDS"));
    let length = Duration::from_secs(seconds);
    let path =
        concat!(module_path!(), "::ranks_that_come_and_go_lose_no_byte_and_leave_nothing_behind");
    within(3 * length + 10 * DEADLINE, path, move || run(length));
}
