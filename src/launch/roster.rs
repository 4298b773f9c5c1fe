//! What the ranks learn of each other. Launchers describe placement each in its own way, or not
//! at all, so every rank reports its own.

use std::{fs, thread};

use crate::error::{Error, ErrorKind, Result};

/// Every rank's value, and where the ranks run.
#[derive(Clone, Debug)]
pub struct Roster {
    values: Vec<Vec<u8>>,
    hosts: Vec<usize>,
    crowded: bool,
}

/// One rank's report: four fields, of which only the last may hold a newline.
struct Card<'a> {
    /// Tells machines apart. Containers with host names of their own still share its cores.
    kernel: &'a [u8],
    host: &'a [u8],
    /// A hex digit for every four cores that the rank may run on.
    cores: &'a [u8],
    value: &'a [u8],
}

impl<'a> Card<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = bytes.splitn(4, |&byte| byte == b'\n');
        let mut next = || fields.next();
        Some(Self { kernel: next()?, host: next()?, cores: next()?, value: next()? })
    }

    fn competes_with(&self, other: &Self) -> bool {
        let bits = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0);
        let overlap = self.cores.iter().zip(other.cores).any(|(a, b)| bits(a) & bits(b) != 0);
        self.kernel == other.kernel && (overlap || self.cores.is_empty())
    }
}

impl Roster {
    /// This process's report, carrying `value`.
    pub(crate) fn card(value: &[u8]) -> Vec<u8> {
        let host = rustix::system::uname().nodename().to_string_lossy().replace('\n', " ");
        let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or(host.clone());
        let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
        let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:"));
        let head = format!("{}\n{host}\n{}\n", kernel.trim(), cores.unwrap_or_default().trim());
        [head.as_bytes(), value].concat()
    }

    pub(crate) fn from_cards(rank: usize, cards: &[Vec<u8>]) -> Result<Self> {
        let failed = |rank| Error::new(ErrorKind::PeerLost, format!("rank {rank} failed to join"));
        let cards =
            cards.iter().enumerate().map(|(r, card)| Card::parse(card).ok_or_else(|| failed(r)));
        let cards = cards.collect::<Result<Vec<_>>>()?;
        let rivals = cards.iter().filter(|card| cards[rank].competes_with(card)).count();
        let mut numbers = hashbrown::HashMap::new();
        let number = |card: &Card<'_>| {
            let next = numbers.len();
            *numbers.entry((card.kernel.to_vec(), card.host.to_vec())).or_insert(next)
        };
        Ok(Self {
            hosts: cards.iter().map(number).collect(),
            values: cards.iter().map(|card| card.value.to_vec()).collect(),
            crowded: rivals > thread::available_parallelism().map_or(1, usize::from),
        })
    }

    /// What each rank gave, in rank order.
    pub fn values(&self) -> &[Vec<u8>] {
        &self.values
    }

    /// Each rank's host, numbered from 0 in order of their lowest ranks.
    pub fn hosts(&self) -> &[usize] {
        &self.hosts
    }

    /// Whether more ranks want this rank's cores than there are of them.
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_numbered_and_values_keep_their_newlines() {
        let cards = ["k1\na\n1\nx\ny", "k2\nb\n1\n", "k1\na\n2\nz", "k1\nc\n4\n"].map(Vec::from);
        let roster = Roster::from_cards(0, &cards).unwrap();
        assert_eq!(roster.hosts(), [0, 1, 0, 2]);
        assert_eq!(roster.values()[0], b"x\ny");
        assert!(!roster.is_crowded());
    }

    #[test]
    fn ranks_on_the_same_cores_crowd_each_other() {
        let cores = thread::available_parallelism().unwrap().get();
        let crowded =
            |ranks| Roster::from_cards(0, &vec![Roster::card(b""); ranks]).unwrap().crowded;
        assert_eq!((crowded(cores), crowded(cores + 1)), (false, true));
    }
}
