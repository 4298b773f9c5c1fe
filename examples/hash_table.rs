//! A hash table of counters, spread over a window: `tagwire run -n 4 hash_table`.
//!
//! Any rank updates any entry with atomics alone: no locks, and no help from the entry's owner.

use tagwire::{Error, ErrorKind, Group, Result, Window};

const EMPTY: u64 = 0;

/// Open addressing over all the ranks' slots. A slot is two elements: a key, then its count.
struct Table {
    window: Window<u64>,
    slots_per_rank: usize,
}

impl Table {
    fn new(group: &Group, slots_per_rank: usize) -> Result<Self> {
        Ok(Self { window: group.window(2 * slots_per_rank)?, slots_per_rank })
    }

    /// The rank and offset of each slot, in the order that `key` tries them.
    fn places(&self, key: u64) -> impl Iterator<Item = (usize, usize)> {
        assert_ne!(key, EMPTY);
        let slots = self.slots_per_rank * self.window.group().size();
        let home = (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize;
        let place = |slot| (slot / self.slots_per_rank, 2 * (slot % self.slots_per_rank));
        (0..slots).map(move |step| place((home + step) % slots))
    }

    fn add(&self, key: u64, amount: u64) -> Result<()> {
        for (rank, offset) in self.places(key) {
            let owner = self.window.compare_swap(rank, offset, EMPTY, key)?;
            if owner == EMPTY || owner == key {
                return self.window.fetch_add(rank, offset + 1, amount).map(drop);
            }
        }
        Err(Error::new(ErrorKind::TooLarge, "the table is full"))
    }

    fn get(&self, key: u64) -> Result<Option<u64>> {
        for (rank, offset) in self.places(key) {
            match self.window.load(rank, offset)? {
                EMPTY => break,
                owner if owner == key => return self.window.load(rank, offset + 1).map(Some),
                _ => {}
            }
        }
        Ok(None)
    }
}

fn main() -> Result<()> {
    const KEYS: u64 = 500;

    let world = tagwire::join()?;
    let ranks = world.size() as u64;
    let table = Table::new(&world, (2 * KEYS).div_ceil(ranks) as usize)?;

    // All the ranks race to insert the same keys.
    for number in 1..=KEYS {
        table.add(number * number, number)?;
    }
    table.window.fence()?;
    for number in 1..=KEYS {
        assert_eq!(table.get(number * number)?, Some(number * ranks));
    }
    assert_eq!(table.get(2)?, None);

    table.window.fence()?;
    if world.rank() == 0 {
        println!("{KEYS} keys each hold the counts of {ranks} ranks");
    }
    Ok(())
}
