//! Which of a team's ranks share a host.

use hashbrown::HashMap;

/// Ranks that run an algorithm among themselves, and this one's index there.
#[derive(Clone, Copy)]
pub(super) struct Circle<'a> {
    pub ranks: &'a [u32],
    pub me: usize,
}

impl Circle<'_> {
    #[inline]
    pub fn len(self) -> usize {
        self.ranks.len()
    }

    /// The other members, each rank starting at its own neighbour so that none is swamped.
    #[inline]
    pub fn others(self) -> impl Iterator<Item = usize> + use<> {
        (self.me + 1..self.len()).chain(0..self.me)
    }
}

/// Hosts are numbered in the order of their lowest ranks, which are their leaders.
pub(super) struct Topology {
    pub rank: usize,
    /// All ranks, host by host.
    pub by_host: Box<[u32]>,
    /// Where each host starts in `by_host`, and where the last ends.
    starts: Box<[u32]>,
    leaders: Box<[u32]>,
    /// Each rank's host, and its index there.
    places: Box<[(u32, u32)]>,
}

impl Topology {
    /// A rank whose host is `None` shares memory with nobody.
    pub fn new(rank: usize, hosts: impl Iterator<Item = Option<u64>>) -> Self {
        let (mut numbers, mut sizes, mut leaders) = (HashMap::new(), Vec::new(), Vec::new());
        let place = |(host, rank): (Option<u64>, u32)| {
            let next = sizes.len();
            let host = host.map_or(next, |host| *numbers.entry(host).or_insert(next));
            if host == next {
                sizes.push(0);
                leaders.push(rank);
            }
            sizes[host] += 1;
            (host as u32, sizes[host] - 1)
        };
        let places: Box<[(u32, u32)]> = hosts.zip(0..).map(place).collect();
        let ends = sizes.iter().scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        let starts = [0].into_iter().chain(ends).collect();
        let mut by_host: Box<[u32]> = (0..places.len() as u32).collect();
        by_host.sort_unstable_by_key(|&rank| places[rank as usize]);
        Self { rank, by_host, starts, leaders: leaders.into(), places }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn hosts(&self) -> usize {
        self.leaders.len()
    }

    /// The host of `rank`, and its index there.
    #[inline]
    pub fn place(&self, rank: usize) -> (usize, usize) {
        let (host, index) = self.places[rank];
        (host as usize, index as usize)
    }

    /// Where a host's ranks are in `by_host`.
    #[inline]
    pub fn span(&self, host: usize) -> std::ops::Range<usize> {
        self.starts[host] as usize..self.starts[host + 1] as usize
    }

    /// The ranks on this host.
    #[inline]
    pub fn locals(&self) -> Circle<'_> {
        let (host, me) = self.place(self.rank);
        Circle { ranks: &self.by_host[self.span(host)], me }
    }

    /// The hosts' leaders, if this rank is one.
    pub fn leaders(&self) -> Option<Circle<'_>> {
        let (me, index) = self.place(self.rank);
        (index == 0).then_some(Circle { ranks: &self.leaders, me })
    }
}
