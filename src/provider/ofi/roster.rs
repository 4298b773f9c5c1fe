//! The peers in the address vector, each entered once however many links lead to it.

use std::{collections::VecDeque, io};

use hashbrown::HashMap;

use super::port::{Name, Port};

/// Removing a peer breaks the provider's connection to it, which a new link may be about to use.
/// So this many stay after their last use.
const IDLE: usize = 64;

struct Entry {
    name: Box<Name>,
    /// Links, and sends that have not completed.
    uses: usize,
}

#[derive(Default)]
pub struct Roster {
    entries: HashMap<u64, Entry>,
    by_name: HashMap<Box<Name>, u64>,
    /// The longest unused first.
    idle: VecDeque<u64>,
}

impl Roster {
    /// The peer's `fi_addr_t`, which is held until it is released.
    pub fn enter(&mut self, port: &mut Port, name: &Name) -> io::Result<u64> {
        if let Some(&peer) = self.by_name.get(name) {
            self.idle.retain(|&other| other != peer);
            self.hold(peer);
            return Ok(peer);
        }
        for oldest in self.idle.drain(..self.idle.len().saturating_sub(IDLE)) {
            if let Some(entry) = self.entries.remove(&oldest) {
                self.by_name.remove(&entry.name);
                port.remove(oldest);
            }
        }
        let peer = port.insert(name)?;
        if self.entries.contains_key(&peer) {
            return Err(io::Error::other("fi_av_insert: it has another peer's address"));
        }
        self.by_name.insert(Box::new(*name), peer);
        self.entries.insert(peer, Entry { name: Box::new(*name), uses: 1 });
        Ok(peer)
    }

    #[inline]
    pub fn hold(&mut self, peer: u64) {
        self.entries.get_mut(&peer).expect("it was entered").uses += 1;
    }

    #[inline]
    pub fn release(&mut self, peer: u64) {
        let entry = self.entries.get_mut(&peer).expect("it is held");
        entry.uses -= 1;
        if entry.uses == 0 {
            self.idle.push_back(peer);
        }
    }
}
