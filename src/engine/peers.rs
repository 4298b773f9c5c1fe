//! The caller's dealings with peers: insert, look up, remove, abort.

use super::{
    contact::Session,
    state::{Engine, State},
};
use crate::{
    address::Address,
    completion::{Completion, Source, Stranger},
    error::{Error, ErrorKind, Result},
    operation::Peer,
    provider::contract::Slot,
};

#[cold]
pub fn closed() -> Error {
    Error::new(ErrorKind::BadState, "the endpoint is closed")
}

impl State {
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.closing { Err(closed()) } else { Ok(()) }
    }

    /// The slot of an inserted peer. Closing empties the table, so this also refuses then.
    #[inline(always)]
    pub fn slot_of(&mut self, peer: Peer) -> Result<Slot> {
        self.table.slot(peer).map_or_else(|| self.first_contact(peer), Ok)
    }

    #[cold]
    fn first_contact(&mut self, peer: Peer) -> Result<Slot> {
        self.check_open()?;
        let address = self.table.address(peer)?.clone();
        Ok(self.contact(&address))
    }

    pub fn new_session(&mut self) -> Session {
        self.last_session = self.last_session.checked_add(1).unwrap_or(1);
        Session::new(self.last_session, &mut self.pool)
    }

    /// The slot for the endpoint at `address`, made if need be.
    pub fn contact(&mut self, address: &Address) -> Slot {
        if let Some(slot) = self.contacts.find(address.id()) {
            return slot;
        }
        let session = self.new_session();
        let slot = self.contacts.add(address, session);
        if let Some(peer) = self.table.find(address.id()) {
            self.name(slot, peer);
        }
        slot
    }

    fn name(&mut self, slot: Slot, peer: Peer) {
        let contact = &mut self.contacts[slot];
        (contact.peer, contact.source) = (Some(peer), Source::Peer(peer));
        contact.address = self.table.address(peer).expect("it is inserted").clone();
        self.table.bind(peer, slot);
    }
}

impl Engine {
    pub fn insert(&mut self, address: &Address) -> Result<Peer> {
        let state = &mut self.state;
        state.check_open()?;
        let peer = state.table.insert(address)?;
        let stranger =
            state.contacts.find(address.id()).filter(|&slot| state.contacts[slot].peer.is_none());
        if let Some(slot) = stranger {
            state.name(slot, peer);
        }
        Ok(peer)
    }

    pub fn lookup(&self, peer: Peer) -> Result<Address> {
        self.state.table.address(peer).cloned()
    }

    pub fn address_of(&self, stranger: Stranger) -> Result<Address> {
        let contact = self.state.contacts.stranger(stranger).ok_or_else(|| {
            Error::new(ErrorKind::PeerLost, "that sender has left, and was never inserted")
        })?;
        Ok(contact.address.clone())
    }

    pub fn set_user_id(&mut self, peer: Peer, id: u64) -> Result<()> {
        let slot = self.state.slot_of(peer)?;
        self.state.contacts[slot].source = Source::User(id);
        Ok(())
    }

    pub fn set_label(&mut self, peer: Peer, label: &str) -> Result<()> {
        let slot = self.state.slot_of(peer)?;
        self.state.labels.insert(slot, label.into());
        Ok(())
    }

    pub fn remove(&mut self, peer: Peer) -> Result<()> {
        let state = &mut self.state;
        let Some(slot) = state.table.slot(peer) else { return state.table.remove(peer) };
        if state.has_pending(slot) {
            let message =
                format!("operations with peer {} are pending; finish them or abort it", peer.0);
            return Err(Error::new(ErrorKind::Busy, message));
        }
        state.table.remove(peer)?;
        state.unflushed_failures.remove(&slot);
        state.labels.remove(&slot);
        let contact = &mut state.contacts[slot];
        (contact.peer, contact.source) = (None, Source::Stranger(contact.as_stranger(slot)));
        state.release_if_unused(slot);
        Ok(())
    }

    pub fn abort(&mut self, peer: Peer) -> Result<()> {
        let slot = match self.state.closing {
            false => self.state.slot_of(peer)?,
            true => {
                let slot = self.state.contacts.iter().position(|it| it.peer == Some(peer));
                slot.ok_or_else(closed)? as Slot
            }
        };
        self.state.cut_ties(slot, |_| true);
        self.state.end_session(slot, ErrorKind::Cancelled);
        self.close_cut_links();
        Ok(())
    }

    /// An entry's error in words.
    pub fn explain(&self, entry: &Completion) -> Result<()> {
        let Some(kind) = entry.error else { return Ok(()) };
        if kind == ErrorKind::Truncated {
            let (stored, whole) = (entry.len, entry.len + entry.lost);
            let message =
                format!("a message of {whole} bytes did not fit the receive buffer of {stored}");
            return Err(Error::new(kind, message));
        }
        let state = &self.state;
        let contact = match entry.source {
            Source::Peer(peer) => state.table.slot(peer).map(|slot| &state.contacts[slot]),
            Source::Stranger(stranger) => state.contacts.stranger(stranger),
            Source::User(_) => state.contacts.iter().find(|contact| contact.source == entry.source),
            Source::None => None,
        };
        let trouble = contact.and_then(|contact| contact.trouble.as_deref());
        let cause =
            trouble.filter(|trouble| trouble.kind() == kind).cloned().unwrap_or(kind.into());
        Err(match contact.and_then(|contact| contact.peer) {
            Some(peer) => Error::new(kind, format!("peer {}: {cause}", peer.0)),
            None => cause,
        })
    }
}
