//! Who is in the job: a folder with a card for each living process.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::harness::*;

pub const RANKS: u64 = 8;
/// For any one operation, in time that the process was running.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// One process. Its rank is this modulo [`RANKS`].
pub type Life = u64;

pub struct Card {
    pub address: Address,
    pub keys: [Key; 2],
}

pub struct Roster(pub PathBuf);

impl Roster {
    fn path(&self, life: Life) -> PathBuf {
        self.0.join(life.to_string())
    }

    pub fn enter(&self, life: Life, Card { address, keys }: &Card) {
        let draft = self.path(life).with_extension("draft");
        fs::write(&draft, format!("{address} {} {}", keys[0].0, keys[1].0)).unwrap();
        fs::rename(draft, self.path(life)).unwrap();
    }

    pub fn strike(&self, life: Life) {
        fs::remove_file(self.path(life)).unwrap();
    }

    pub fn has(&self, life: Life) -> bool {
        self.path(life).exists()
    }

    pub fn lives(&self) -> Vec<Life> {
        let names = fs::read_dir(&self.0).unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).collect()
    }

    pub fn card(&self, life: Life) -> Option<Card> {
        let text = fs::read_to_string(self.path(life)).ok()?;
        let words: Vec<_> = text.split(' ').collect();
        let keys = [1, 2].map(|at| Key(words[at].parse().unwrap()));
        Some(Card { address: words[0].parse().unwrap(), keys })
    }
}

/// A clock that all but stands still while the process is stopped.
pub struct Clock {
    read: Instant,
    total: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self { read: Instant::now(), total: Duration::ZERO }
    }

    pub fn now(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.read, Instant::now());
        self.total += (self.read - before).min(Duration::from_secs(1));
        self.total
    }
}
