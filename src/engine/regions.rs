//! Memory that peers may access, and peers' memory that is mapped here.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering},
    },
};

use hashbrown::{HashMap, HashSet};
use memmap2::MmapRaw;

use super::{keys::Keys, records::Place};
use crate::{
    error::{Error, ErrorKind, Result},
    memory::{self, MemoryFile},
    operation::{Access, Key},
    provider::contract::Slot,
};

/// Opens an allocated region's file, so that a peer needs nothing but the file.
#[repr(C)]
struct Preface {
    key: AtomicU64,
    len: AtomicU64,
    access: AtomicU8,
    /// While clear, peers go through the owner, who knows what to answer.
    direct: AtomicBool,
    closed: AtomicBool,
}

/// Keeps the region's bytes page-aligned.
const PREFACE_LEN: usize = 4096;

/// The mapping of an allocated region, here or at a peer.
pub struct Mapping(MmapRaw);

impl Mapping {
    fn preface(&self) -> &Preface {
        // SAFETY: every mapping is page-aligned and starts with a preface, which is all atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(PREFACE_LEN)
    }

    /// The bytes that are mapped from [`Self::start`] on.
    pub fn capacity(&self) -> usize {
        self.0.len() - PREFACE_LEN
    }

    /// The address of a range, if its owner lets it be accessed directly.
    #[inline]
    pub fn direct(&self, offset: u64, len: usize, needs: Access) -> Option<*mut u8> {
        let preface = self.preface();
        let access = Access::from_bits_retain(preface.access.load(Ordering::Relaxed));
        let whole = (preface.len.load(Ordering::Relaxed) as usize).min(self.capacity());
        (preface.direct.load(Ordering::Acquire)
            && access.contains(needs)
            && fits(offset, len, whole))
        .then(|| self.start().wrapping_add(offset as usize))
    }
}

#[inline]
fn fits(offset: u64, len: usize, whole: usize) -> bool {
    offset.checked_add(len as u64).is_some_and(|end| end <= whole as u64)
}

pub struct Allocation {
    file: MemoryFile,
    pub mapping: Arc<Mapping>,
    /// The peers that were offered the file.
    offered: HashSet<Slot>,
}

impl Allocation {
    pub fn new(len: usize) -> Result<Self> {
        let total = len.saturating_add(PREFACE_LEN);
        let file = MemoryFile::new("tagwire-region", total)?;
        let mapping = Arc::new(Mapping(memory::map(file.as_fd(), total)?));
        Ok(Self { file, mapping, offered: HashSet::new() })
    }
}

pub struct Region {
    /// With its provenance exposed; an address keeps the engine `Send`.
    start: usize,
    len: usize,
    pub access: Access,
    serial: u64,
    allocation: Option<Box<Allocation>>,
}

impl Region {
    /// Whether the peer has yet to be offered this region's file.
    #[inline]
    pub fn first_visit(&mut self, slot: Slot) -> bool {
        self.allocation.as_mut().is_some_and(|allocation| allocation.offered.insert(slot))
    }

    fn set_direct(&self, direct: bool) {
        if let Some(allocation) = &self.allocation {
            allocation.mapping.preface().direct.store(direct, Ordering::SeqCst);
        }
    }
}

#[derive(Default)]
pub struct Regions {
    open: HashMap<Key, Region>,
    opened: u64,
    keys: Keys,
    pub mapped: HashMap<(Slot, Key), Mapping>,
    /// Files to offer, and links whose offers wait to be taken, once no provider is being polled.
    pub to_offer: Vec<(Slot, Key)>,
    pub to_take: Vec<(Slot, crate::provider::Link)>,
}

impl Regions {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn add(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
        key: Option<Key>,
    ) -> Result<Key> {
        let key = match key {
            Some(key) if self.open.contains_key(&key) => {
                let message = format!("key {} belongs to an open region; choose another", key.0);
                return Err(Error::new(ErrorKind::Busy, message));
            }
            Some(key) => key,
            None => loop {
                let key = self.keys.next();
                if !self.open.contains_key(&key) {
                    break key;
                }
            },
        };
        self.opened += 1;
        let start = start.expose_provenance();
        self.open.insert(key, Region { start, len, access, serial: self.opened, allocation: None });
        Ok(key)
    }

    pub fn add_allocated(
        &mut self,
        allocation: Allocation,
        len: usize,
        access: Access,
        direct: bool,
    ) -> Result<Key> {
        let key = self.add(allocation.mapping.start(), len, access | Access::CPU_ATOMICS, None)?;
        let preface = allocation.mapping.preface();
        preface.key.store(key.0, Ordering::Relaxed);
        preface.len.store(len as u64, Ordering::Relaxed);
        preface.access.store(access.bits(), Ordering::Relaxed);
        let region = self.open.get_mut(&key).expect("just added");
        region.allocation = Some(Box::new(allocation));
        region.set_direct(direct);
        Ok(key)
    }

    /// Returns the peers that may have it mapped. A direct write that races this lands in memory
    /// that the owner has given up.
    pub fn close(&mut self, key: Key) -> HashSet<Slot> {
        let Some(region) = self.open.remove(&key) else { return HashSet::new() };
        region.set_direct(false);
        let Some(allocation) = region.allocation else { return HashSet::new() };
        allocation.mapping.preface().closed.store(true, Ordering::Release);
        allocation.offered
    }

    pub fn set_direct(&self, direct: bool) {
        self.open.values().for_each(|region| region.set_direct(direct));
    }

    /// Checks a peer's request, and returns where it starts.
    #[inline(always)]
    pub fn admit(
        &mut self,
        key: Key,
        offset: u64,
        len: usize,
        needs: Access,
    ) -> Option<(&mut Region, Place, *mut u8)> {
        let region = self.open.get_mut(&key)?;
        if !region.access.contains(needs) || !fits(offset, len, region.len) {
            return None;
        }
        let place = Place { key, serial: region.serial, offset: offset as usize };
        let start = std::ptr::with_exposed_provenance_mut(region.start + place.offset);
        Some((region, place, start))
    }

    pub fn address(&self, place: Place) -> Option<*mut u8> {
        let region = self.open.get(&place.key).filter(|region| region.serial == place.serial)?;
        Some(std::ptr::with_exposed_provenance_mut(region.start + place.offset))
    }

    pub fn is_open(&self, place: Place) -> bool {
        self.address(place).is_some()
    }

    pub fn file(&self, key: Key) -> Option<BorrowedFd<'_>> {
        Some(self.open.get(&key)?.allocation.as_ref()?.file.as_fd())
    }

    /// Leaves the offer to the peer's next visit.
    pub fn unoffer(&mut self, slot: Slot, key: Key) {
        if let Some(allocation) = self.open.get_mut(&key).and_then(|r| r.allocation.as_mut()) {
            allocation.offered.remove(&slot);
        }
    }

    /// Maps a peer's region. Without the mapping, access goes through the peer.
    pub fn map(&mut self, slot: Slot, file: BorrowedFd<'_>) {
        match memory::map(file, PREFACE_LEN).map(Mapping) {
            // Its `UNMAP` may have passed already.
            Ok(mapping) if mapping.preface().closed.load(Ordering::Acquire) => {}
            Ok(mapping) => {
                let key = Key(mapping.preface().key.load(Ordering::Relaxed));
                self.mapped.insert((slot, key), mapping);
            }
            Err(error) => tracing::warn!("{error}"),
        }
    }

    pub fn forget_peer(&mut self, slot: Slot) {
        self.mapped.retain(|&(owner, _), _| owner != slot);
        self.to_offer.retain(|&(peer, _)| peer != slot);
        self.to_take.retain(|&(peer, _)| peer != slot);
        for allocation in self.open.values_mut().filter_map(|region| region.allocation.as_mut()) {
            allocation.offered.remove(&slot);
        }
    }
}
