//! A port's address book. The endpoint reuses its indices; contacts are never reused.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::select::watch;
use crate::{
    Address, Error, ErrorKind, Peer, Result, Source, Transfer,
    dispatch::{Dispatcher, Open, Operation, Started},
};

/// Another port, as one [`Port`](super::Port) knows it. It never comes to mean somebody else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Contact(u64);

pub(super) struct Contacts {
    dispatcher: Arc<Open>,
    book: Mutex<Book>,
}

/// Dropping a pending watch can wake other tasks, so that waits until the book is unlocked.
#[derive(Default)]
struct Book {
    peers: HashMap<Contact, Peer>,
    contacts: HashMap<Peer, Contact>,
    /// For each contact that introduced itself, a watch that ends when it leaves.
    callers: HashMap<Contact, Transfer<()>>,
    /// How many callers the last sweep left.
    swept: usize,
    issued: u64,
}

impl Book {
    fn issue(&mut self) -> Contact {
        self.issued += 1;
        Contact(self.issued)
    }
}

impl Contacts {
    pub fn new(dispatcher: &Arc<Open>) -> Self {
        Self { dispatcher: Arc::clone(dispatcher), book: Mutex::default() }
    }

    pub fn enter(&self, address: &Address) -> Result<Contact> {
        let mut book = self.book.lock();
        let (contact, _) = self.insert(&mut book, address)?;
        let watch = book.callers.remove(&contact);
        drop((book, watch));
        Ok(contact)
    }

    pub fn forget(&self, contact: Contact) -> Result<()> {
        let mut book = self.book.lock();
        let Some(&peer) = book.peers.get(&contact) else { return Ok(()) };
        self.dispatcher.endpoint().abort(peer)?;
        let watch = self.remove(&mut book, contact);
        drop(book);
        watch.map(drop)
    }

    /// The contact for a message's source. One that has left already gets a forgotten contact.
    pub fn sender(&self, source: Source) -> Contact {
        let known = match source {
            Source::User(id) => return Contact(id),
            Source::Peer(peer) => self.book.lock().contacts.get(&peer).copied(),
            Source::Stranger(stranger) => {
                let address = self.dispatcher.endpoint().address_of(stranger);
                address.and_then(|address| self.admit(&address)).ok()
            }
            Source::None => None,
        };
        known.unwrap_or_else(|| self.book.lock().issue())
    }

    /// The operation that `make` gives for `contact`'s index, which holds while it is posted.
    pub fn naming<O: Operation>(
        &self,
        contact: Option<Contact>,
        make: impl FnOnce(Option<Peer>) -> O,
    ) -> impl Operation {
        Naming { book: &self.book, contact, make }
    }

    fn admit(&self, address: &Address) -> Result<Contact> {
        let mut book = self.book.lock();
        let (contact, new) = self.insert(&mut book, address)?;
        if let Some(peer) = new {
            book.callers.insert(contact, watch(&self.dispatcher, peer));
        }
        if book.callers.len() > 2 * book.swept {
            let ended = book.callers.iter().filter(|(_, watch)| watch.has_ended());
            let left: Vec<_> = ended.map(|(&contact, _)| contact).collect();
            // One that is busy has come back.
            let watches: Vec<_> = left.iter().map(|&gone| self.remove(&mut book, gone)).collect();
            book.swept = book.callers.len();
            drop((book, watches));
        }
        Ok(contact)
    }

    /// Returns the index too if the contact is new.
    fn insert(&self, book: &mut Book, address: &Address) -> Result<(Contact, Option<Peer>)> {
        let peer = self.dispatcher.endpoint().insert(address)?;
        if let Some(&contact) = book.contacts.get(&peer) {
            return Ok((contact, None));
        }
        let contact = book.issue();
        self.dispatcher.endpoint().set_user_id(peer, contact.0)?;
        book.peers.insert(contact, peer);
        book.contacts.insert(peer, contact);
        Ok((contact, Some(peer)))
    }

    fn remove(&self, book: &mut Book, contact: Contact) -> Result<Option<Transfer<()>>> {
        let peer = book.peers[&contact];
        self.dispatcher.endpoint().remove(peer)?;
        book.peers.remove(&contact);
        book.contacts.remove(&peer);
        Ok(book.callers.remove(&contact))
    }
}

struct Naming<'a, F> {
    book: &'a Mutex<Book>,
    contact: Option<Contact>,
    make: F,
}

impl<O: Operation, F: FnOnce(Option<Peer>) -> O> Operation for Naming<'_, F> {
    unsafe fn post(self, dispatcher: &Dispatcher, context: u64) -> Result<Started> {
        let book = self.book.lock();
        let gone = || Error::new(ErrorKind::PeerLost, "that contact has left or was forgotten");
        let peer = self.contact.map(|contact| book.peers.get(&contact).copied().ok_or_else(gone));
        // SAFETY: the caller's promise.
        unsafe { (self.make)(peer.transpose()?).post(dispatcher, context) }
    }
}
