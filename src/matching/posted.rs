//! Receives that wait for a message.

use std::hint::cold_path;

use super::{
    Envelope, Pattern, SCAN_DEPTH,
    index::{Index, Link},
    key::Class,
    list::List,
};

/// Posted receives. An index stays valid until its entry is removed, and is then reused.
pub(crate) struct Posted<R> {
    pub(super) list: List<Pattern, R>,
    /// Receives with a lower sequence number are in the index of their class.
    indexed_below: u64,
    classes: Classes,
}

impl<R> Default for Posted<R> {
    fn default() -> Self {
        Self { list: List::default(), indexed_below: 0, classes: Classes::default() }
    }
}

impl<R> Posted<R> {
    #[inline(always)]
    pub(crate) fn push(&mut self, pattern: Pattern, receive: R) -> u32 {
        self.list.push(pattern, receive)
    }

    /// The earliest posted receive that takes `envelope`.
    #[inline(always)]
    pub(crate) fn find(&mut self, envelope: &Envelope) -> Option<u32> {
        let (first, pattern) = self.list.first()?;
        let Envelope { source, group, tag } = *envelope;
        if pattern.matches(envelope) {
            return Some(first);
        }
        // One receive waits while others' messages arrive, as a blocking one often does.
        if self.len() == 1 {
            return None;
        }
        if self.classes.in_use == 1 && self.indexed_below == self.list.next_sequence() {
            return self.first_in(&self.classes.indexes[0], envelope);
        }
        cold_path();
        self.search(source, group, tag)
    }

    /// Panics if `index` is vacant.
    #[inline(always)]
    pub(crate) fn remove(&mut self, index: u32) -> (Pattern, R) {
        let node = self.list.node(index);
        if node.sequence < self.indexed_below {
            self.classes.remove(node.key.class(), index);
        }
        self.list.remove(index)
    }

    /// `None` if `index` is vacant or out of range.
    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut R> {
        self.list.get_mut(index)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The receives, in posting order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Pattern, &R)> {
        self.list.iter()
    }

    #[inline(always)]
    fn first_in(&self, index: &Index, envelope: &Envelope) -> Option<u32> {
        let key_of = |entry| self.list.node(entry).key.key();
        index.first(&self.classes.links, index.class.key(envelope), key_of)
    }

    /// Takes the fields apart, so that the caller's envelope can stay in registers.
    #[inline(never)]
    fn search(&mut self, source: u32, group: u32, tag: u64) -> Option<u32> {
        let envelope = Envelope { source, group, tag };
        if self.len() <= SCAN_DEPTH {
            return self.list.scan(|pattern| pattern.matches(&envelope));
        }
        if self.indexed_below != self.list.next_sequence() {
            self.catch_up();
        }
        let list = &self.list;
        let mut earliest = (u64::MAX, None);
        for index in &self.classes.indexes[..self.classes.in_use] {
            if let Some(head) = self.first_in(index, &envelope) {
                let sequence = list.node(head).sequence;
                if sequence < earliest.0 {
                    earliest = (sequence, Some(head));
                }
            }
        }
        earliest.1
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        let (list, classes) = (&self.list, &mut self.classes);
        classes.links.resize(list.slots(), Link::default());
        for (entry, pattern) in list.since(self.indexed_below) {
            let class = pattern.class();
            let position = classes.position(class).unwrap_or_else(|| classes.add(class));
            let key_of = |entry| list.node(entry).key.key();
            classes.indexes[position].push(&mut classes.links, entry, pattern.key(), key_of);
        }
        self.indexed_below = list.next_sequence();
    }
}

/// An index for each wildcard class that has indexed receives.
#[derive(Default)]
struct Classes {
    /// Those past `in_use` are empty, and kept for their memory.
    indexes: Vec<Index>,
    in_use: usize,
    links: Vec<Link>,
}

impl Classes {
    #[inline]
    fn position(&self, class: Class) -> Option<usize> {
        self.indexes[..self.in_use].iter().position(|index| index.class == class)
    }

    #[cold]
    fn add(&mut self, class: Class) -> usize {
        let position = self.in_use;
        if position == self.indexes.len() {
            self.indexes.push(Index::default());
        }
        self.indexes[position].reset(class);
        self.in_use += 1;
        position
    }

    #[inline(always)]
    fn remove(&mut self, class: Class, entry: u32) {
        let position = self.position(class).expect("an indexed receive's class is in use");
        let index = &mut self.indexes[position];
        index.remove(&mut self.links, entry);
        if index.is_empty() {
            self.in_use -= 1;
            self.indexes.swap(position, self.in_use);
        }
    }
}
