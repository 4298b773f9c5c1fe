//! How many links of each class there are, and whether there is room for another connection.

use hashbrown::HashSet;

use crate::provider::{Class, Link};

/// Bounds the memory of refusals. Whoever is forgotten is refused once more.
const REBUFFED: usize = 1 << 16;

/// What the settings and the system allow.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub connections: usize,
    /// For connections and links within the host together.
    pub descriptors: usize,
}

#[derive(Default)]
pub struct Census {
    /// By provider.
    classes: Vec<Class>,
    /// Links and dials, by class.
    counts: [usize; 3],
    budget: Budget,
    /// The peers that were refused a connection, and have had no link since.
    rebuffed: HashSet<u64>,
}

impl Census {
    pub fn new(classes: Vec<Class>, mut budget: Budget) -> Self {
        // With nothing to fall back on, a budget could only lose peers.
        if !classes.contains(&Class::Datagram) {
            budget = Budget { connections: usize::MAX, descriptors: usize::MAX };
        }
        Self { classes, budget, ..Self::default() }
    }

    pub fn class_of(&self, provider: u8) -> Class {
        self.classes[usize::from(provider)]
    }

    pub fn class(&self, link: Link) -> Class {
        self.class_of(link.provider())
    }

    pub fn of(&self, class: Class) -> usize {
        self.counts[class as usize]
    }

    pub fn add(&mut self, link: Link) {
        self.counts[self.class(link) as usize] += 1;
    }

    pub fn remove(&mut self, link: Link) {
        self.counts[self.class(link) as usize] -= 1;
    }

    fn limit(&self) -> usize {
        self.budget.connections.min(self.budget.descriptors.saturating_sub(self.of(Class::Local)))
    }

    /// How many more connections there may be.
    pub fn room(&self) -> usize {
        self.limit().saturating_sub(self.of(Class::Connected))
    }

    pub fn excess(&self) -> usize {
        self.of(Class::Connected).saturating_sub(self.limit())
    }

    /// The peer with this id has a link.
    pub fn on_up(&mut self, id: u64) {
        if self.rebuffed.remove(&id) && self.rebuffed.is_empty() {
            self.rebuffed = HashSet::new();
        }
    }

    /// Whether to take a connection from the peer with this id, beyond the budget. It is refused once.
    /// If it comes back without a link, datagrams have failed it, and losing it would be worse than
    /// the excess.
    pub fn relents(&mut self, id: u64) -> bool {
        if self.rebuffed.len() == REBUFFED {
            self.rebuffed.clear();
        }
        !self.rebuffed.insert(id)
    }
}
