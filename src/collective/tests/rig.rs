//! A job whose ranks are real endpoints, driven in turn by the test's thread.

use std::time::{Duration, Instant};

use crate::{
    Endpoint, Result, Settings,
    collective::{Call, Contexts, Member, Progress, Team, topology::Topology},
};

const CONTEXTS: Contexts = Contexts { team: 1, ignored: 2 };

pub struct Rig {
    pub endpoints: Vec<Endpoint>,
    pub teams: Vec<Team>,
    hosts: Vec<Option<u64>>,
    groups: u32,
    /// How many of each rank's calls have ended as they started.
    unreported: Vec<u32>,
    pub random: fastrand::Rng,
}

impl Rig {
    /// A character for each rank: `.` has only tcp, and letters are hosts, which have shm as well.
    pub fn new(hosts: &str) -> Self {
        let endpoint = |host| {
            let mut settings = Settings::default();
            settings.set("TAGWIRE_PROVIDERS", if host == '.' { "tcp" } else { "shm,tcp" }).unwrap();
            settings.set("TAGWIRE_IFACE", "lo").unwrap();
            Endpoint::builder().settings(settings).build().unwrap()
        };
        let mut rig = Self {
            endpoints: hosts.chars().map(endpoint).collect(),
            teams: Vec::new(),
            hosts: hosts.chars().map(|host| (host != '.').then_some(host as u64)).collect(),
            groups: 0,
            unreported: vec![0; hosts.len()],
            random: fastrand::Rng::with_seed(hosts.bytes().fold(7, |seed, b| seed * 31 + b as u64)),
        };
        rig.regroup();
        rig
    }

    pub fn size(&self) -> usize {
        self.endpoints.len()
    }

    /// Gives every rank a new team, which has no board yet.
    pub fn regroup(&mut self) {
        self.groups += 100;
        let team = |(rank, endpoint): (usize, &Endpoint)| {
            let member = |(other, group): (&Endpoint, u32)| Member {
                peer: endpoint.insert(other.address()).unwrap(),
                group,
            };
            let members = self.endpoints.iter().zip(self.groups..).map(member).collect();
            let topology = Topology::new(rank, self.hosts.iter().copied());
            Team::with_topology(endpoint, topology, members, CONTEXTS)
        };
        self.teams = self.endpoints.iter().enumerate().map(team).collect();
    }

    /// Makes calls until ranks that share a host share memory.
    pub fn warm_up(&mut self) {
        for _ in 0..40 {
            self.run(&vec![Call::Barrier; self.size()]).into_iter().for_each(Result::unwrap);
        }
        for (team, host) in self.teams.iter().zip(&self.hosts) {
            let neighbours = self.hosts.iter().filter(|other| other.is_some() && *other == host);
            assert_eq!(team.shares_memory(), neighbours.count() > 1);
        }
    }

    pub fn start(&mut self, rank: usize, call: &Call) {
        let team = &mut self.teams[rank];
        // SAFETY: the tests keep their buffers until the calls have ended.
        unsafe {
            match call.plain() {
                Some(plain) if self.random.u8(..8) > 0 && team.try_now(plain, true) => {
                    self.unreported[rank] += 1
                }
                _ => team.start(call, 0).unwrap(),
            }
        }
    }

    /// One turn for a rank. Returns the outcome of a call that has ended.
    pub fn step(&mut self, rank: usize) -> Option<Result<()>> {
        if self.unreported[rank] > 0 {
            self.unreported[rank] -= 1;
            return Some(Ok(()));
        }
        let team = &mut self.teams[rank];
        self.endpoints[rank].poll(|entry| {
            if entry.context == CONTEXTS.team {
                team.deliver(&entry);
            }
        });
        match team.advance() {
            Progress::Ended(_, outcome) => return Some(outcome),
            Progress::Watching if self.random.u8(..4) == 0 => team.park(),
            _ => {}
        }
        None
    }

    /// Gives `ranks` turns, in random order, until each has ended a call.
    pub fn finish(&mut self, ranks: &[usize]) -> Vec<Result<()>> {
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut outcomes = vec![None; ranks.len()];
        while outcomes.iter().any(Option::is_none) {
            assert!(Instant::now() < deadline, "it hangs: {outcomes:?} on {:?}", self.hosts);
            let index = self.random.usize(..ranks.len());
            match outcomes[index] {
                None => outcomes[index] = self.step(ranks[index]),
                Some(_) => _ = self.endpoints[ranks[index]].progress(),
            }
        }
        outcomes.into_iter().flatten().collect()
    }

    pub fn run(&mut self, calls: &[Call]) -> Vec<Result<()>> {
        calls.iter().enumerate().for_each(|(rank, call)| self.start(rank, call));
        self.finish(&(0..self.size()).collect::<Vec<_>>())
    }
}
