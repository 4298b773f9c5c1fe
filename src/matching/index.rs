//! Hashed FIFOs of list entries: one FIFO for each key of a wildcard class.
//!
//! The table chains through the entries themselves. Unlike a general-purpose map it stores no keys
//! and leaves no tombstones, and an entry comes out without being hashed again.

use super::{
    key::{Class, Key},
    list::NONE,
};

/// Sparse enough that most chains have one FIFO or none, so that branches on them predict well.
const BUCKETS_PER_FIFO: usize = 8;

/// An entry's place in its FIFO, which is a ring: the head's `previous` is the tail.
///
/// Links sit in a slice parallel to the list's slots. The index's owner keeps it, so that indexes
/// with no entry in common can share one.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    previous: u32,
    next: u32,
    /// In a head, the head of the bucket's next FIFO.
    chain: u32,
    hash: u32,
}

/// Keys stay in the list, and the `key_of` arguments read them there.
pub(super) struct Index {
    pub class: Class,
    /// The head of each bucket's first FIFO. The length is a power of two.
    buckets: Box<[u32]>,
    fifos: usize,
}

impl Default for Index {
    fn default() -> Self {
        Self { class: Class::default(), buckets: [NONE; 256].into(), fifos: 0 }
    }
}

impl Index {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fifos == 0
    }

    /// Empties the index and gives it to another class, keeping its memory.
    pub fn reset(&mut self, class: Class) {
        self.class = class;
        if std::mem::take(&mut self.fifos) != 0 {
            self.buckets.fill(NONE);
        }
    }

    /// Appends `entry` to the FIFO of `key`.
    #[inline]
    pub fn push(&mut self, links: &mut [Link], entry: u32, key: Key, key_of: impl Fn(u32) -> Key) {
        let hash = key.hash();
        if let Some(head) = self.first(links, key, key_of) {
            let tail = std::mem::replace(&mut links[head as usize].previous, entry);
            links[tail as usize].next = entry;
            links[entry as usize] = Link { previous: tail, next: head, chain: NONE, hash };
            return;
        }
        let chain = std::mem::replace(&mut self.buckets[self.bucket(hash)], entry);
        links[entry as usize] = Link { previous: entry, next: entry, chain, hash };
        self.fifos += 1;
        if self.fifos * BUCKETS_PER_FIFO > self.buckets.len() {
            self.grow(links);
        }
    }

    /// The earliest entry with `key`.
    #[inline(always)]
    pub fn first(&self, links: &[Link], key: Key, key_of: impl Fn(u32) -> Key) -> Option<u32> {
        let mut head = self.buckets[self.bucket(key.hash())];
        while let Some(link) = links.get(head as usize) {
            if key_of(head) == key {
                return Some(head);
            }
            head = link.chain;
        }
        None
    }

    /// Takes `entry` out of its FIFO, wherever in it it stands.
    #[inline(always)]
    pub fn remove(&mut self, links: &mut [Link], entry: u32) {
        let Link { previous, next, chain, hash } = links[entry as usize];
        let successor = if next == entry {
            self.fifos -= 1;
            chain
        } else {
            links[previous as usize].next = next;
            links[next as usize].previous = previous;
            next
        };
        let bucket = self.bucket(hash);
        let mut head = self.buckets[bucket];
        if head == entry {
            self.buckets[bucket] = successor;
        } else {
            loop {
                // Off the end of the chain: `entry` was not a head.
                let Some(link) = links.get_mut(head as usize) else { return };
                if link.chain == entry {
                    link.chain = successor;
                    break;
                }
                head = link.chain;
            }
        }
        if next != entry {
            links[next as usize].chain = chain;
        }
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    #[cold]
    fn grow(&mut self, links: &mut [Link]) {
        let doubled = vec![NONE; 2 * self.buckets.len()].into();
        for mut head in std::mem::replace(&mut self.buckets, doubled) {
            while let Some(link) = links.get_mut(head as usize) {
                let chain = std::mem::replace(&mut self.buckets[self.bucket(link.hash)], head);
                head = std::mem::replace(&mut link.chain, chain);
            }
        }
    }
}
