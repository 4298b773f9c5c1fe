//! The address table: the peers that the caller knows by index.

use std::{cmp::Reverse, collections::BinaryHeap};

use hashbrown::HashTable;

use crate::{
    address::{Address, Interner},
    error::{Error, ErrorKind, Result},
    limits::MAX_PEERS,
    operation::Peer,
    provider::contract::Slot,
};

const NO_SLOT: Slot = Slot::MAX;

#[derive(Default)]
pub struct Table {
    addresses: Vec<Option<Address>>,
    /// Apart from the addresses, because every operation reads it.
    slots: Vec<Slot>,
    /// Ids are hashes already.
    by_id: HashTable<u32>,
    interner: Interner,
    free: BinaryHeap<Reverse<u32>>,
}

fn id_at(addresses: &[Option<Address>], index: u32) -> u64 {
    addresses[index as usize].as_ref().expect("indexed entries are in use").id()
}

impl Table {
    pub fn find(&self, id: u64) -> Option<Peer> {
        self.by_id.find(id, |&index| id_at(&self.addresses, index) == id).copied().map(Peer)
    }

    pub fn insert(&mut self, address: &Address) -> Result<Peer> {
        if let Some(peer) = self.find(address.id()) {
            return Ok(peer);
        }
        let index = match self.free.pop() {
            Some(Reverse(index)) => index,
            None if self.addresses.len() == MAX_PEERS => {
                let message =
                    format!("the address table is full at {MAX_PEERS} peers; remove some");
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            None => {
                self.addresses.push(None);
                self.slots.push(NO_SLOT);
                self.addresses.len() as u32 - 1
            }
        };
        self.addresses[index as usize] = Some(self.interner.intern(address));
        self.by_id.insert_unique(address.id(), index, |&index| id_at(&self.addresses, index));
        Ok(Peer(index))
    }

    pub fn remove(&mut self, peer: Peer) -> Result<()> {
        let id = self.address(peer)?.id();
        if let Ok(entry) = self.by_id.find_entry(id, |&index| index == peer.0) {
            entry.remove();
        }
        self.addresses[peer.0 as usize] = None;
        self.slots[peer.0 as usize] = NO_SLOT;
        self.free.push(Reverse(peer.0));
        Ok(())
    }

    pub fn address(&self, peer: Peer) -> Result<&Address> {
        self.addresses.get(peer.0 as usize).and_then(Option::as_ref).ok_or_else(|| {
            Error::invalid(format!("peer {} is not in the address table; insert it first", peer.0))
        })
    }

    /// The peer's slot, if it has been given one.
    #[inline(always)]
    pub fn slot(&self, peer: Peer) -> Option<Slot> {
        Some(self.slot_or_none(peer)).filter(|&slot| slot != NO_SLOT)
    }

    /// The same, or else a number that no slot has.
    #[inline(always)]
    pub fn slot_or_none(&self, peer: Peer) -> Slot {
        self.slots.get(peer.0 as usize).copied().unwrap_or(NO_SLOT)
    }

    pub fn bind(&mut self, peer: Peer, slot: Slot) {
        self.slots[peer.0 as usize] = slot;
    }
}
