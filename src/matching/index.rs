//! Hashed FIFOs of list entries: one FIFO for each key of a wildcard class.

use hashbrown::{HashTable, hash_table::Entry};

use super::key::{Class, Key};

/// An entry's place in its FIFO, which is a ring: the head's `previous` is the tail.
///
/// Links sit in a slice parallel to the list's slots. The index's owner keeps it, so that indexes
/// with no entry in common can share one.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    previous: u32,
    next: u32,
    hash: u32,
}

/// The table holds only each FIFO's head; keys stay in the list, and `key_of` reads them there.
#[derive(Default)]
pub(super) struct Index {
    pub class: Class,
    heads: HashTable<u32>,
    /// The bucket of the latest hit, which spares the removal that follows a second probe.
    latest: usize,
}

/// The table takes its position from the low bits of a hash, and its filter from the top ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Index {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Empties the index and gives it to another class, keeping its memory.
    pub fn reset(&mut self, class: Class) {
        self.class = class;
        self.heads.clear();
    }

    /// Appends `entry` to the FIFO of `key`.
    #[inline]
    pub fn push(&mut self, links: &mut [Link], entry: u32, key: Key, key_of: impl Fn(u32) -> Key) {
        let hash = key.hash();
        let rehash = |&head: &u32| spread(links[head as usize].hash);
        let (previous, next) =
            match self.heads.entry(spread(hash), |&head| key_of(head) == key, rehash) {
                Entry::Vacant(bucket) => {
                    bucket.insert(entry);
                    (entry, entry)
                }
                Entry::Occupied(bucket) => {
                    let head = *bucket.get();
                    let tail = std::mem::replace(&mut links[head as usize].previous, entry);
                    links[tail as usize].next = entry;
                    (tail, head)
                }
            };
        links[entry as usize] = Link { previous, next, hash };
    }

    /// The earliest entry with `key`.
    #[inline]
    pub fn first(&mut self, key: Key, key_of: impl Fn(u32) -> Key) -> Option<u32> {
        let hash = spread(key.hash());
        self.latest = self.heads.find_bucket_index(hash, |&head| key_of(head) == key)?;
        self.heads.get_bucket(self.latest).copied()
    }

    /// Takes `entry` out of its FIFO, wherever in it it stands.
    #[inline]
    pub fn remove(&mut self, links: &mut [Link], entry: u32) {
        let Link { previous, next, hash } = links[entry as usize];
        let as_head = match self.heads.get_bucket_entry(self.latest) {
            Ok(bucket) if *bucket.get() == entry => Some(bucket),
            _ => self.heads.find_entry(spread(hash), |&head| head == entry).ok(),
        };
        if let Some(mut bucket) = as_head {
            if next == entry {
                bucket.remove();
                return;
            }
            *bucket.get_mut() = next;
        }
        links[previous as usize].next = next;
        links[next as usize].previous = previous;
    }
}
