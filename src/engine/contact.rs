//! What the engine holds for each peer that it has dealt with, inserted or not.

use std::ops::{AddAssign, Index, IndexMut};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{
    credit::{Credit, Pool},
    inlet::Inlet,
    lane::Outlet,
    queue::Queue,
};
use crate::{
    address::Address,
    completion::{Source, Stranger},
    error::{Error, ErrorKind},
    frame::{Header, MIN_BODY},
    operation::Peer,
    provider::{
        Link,
        contract::{Costs, Slot},
    },
};

/// What an endpoint has sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
    pub one_sided: u64,
    pub rdma: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.one_sided += other.one_sided;
        self.rdma += other.rdma;
    }
}

/// One link to the peer, or a dial.
#[derive(Clone, Copy, Default)]
pub struct Tie {
    pub link: Link,
    /// Which of the peer's routes this side dialed.
    pub route: u8,
    /// The ticks since then.
    pub age: u8,
    pub up: bool,
    /// It has come up, and routing has yet to weigh it.
    pub fresh: bool,
    /// The lane could do without it, so its failure says nothing of the peer.
    pub spare: bool,
    /// It may have carried stripes.
    pub striped: bool,
    pub dialed: bool,
    /// It was dialed for the lane to move to.
    pub requested: bool,
    /// This side, or the peer, has named its session on the link.
    pub spoken: bool,
    pub heard: bool,
    pub retired: bool,
    pub peer_retired: bool,
}

impl Tie {
    /// Its bit in [`Routing::tried`].
    pub fn bit(&self) -> u16 {
        1 << self.route
    }
}

/// How the peer is reached.
#[derive(Default)]
pub struct Routing {
    pub ties: SmallVec<Tie, 1>,
    /// The link that the outlet moves to once it has drained.
    pub wanted: Link,
    /// The provider of the latest link.
    pub provider: u8,
    /// A bit for each route that has had its turn.
    pub tried: u16,
    /// A bit for each route whose dial has failed slowly since the last link, as silence does.
    pub silent: u16,
    /// The peer has refused a connection for lack of room.
    pub rebuffed: bool,
    /// The lane's frames, both ways, as of the last tick.
    pub frames: u32,
    /// About twice the frames of a recent tick.
    pub heat: u16,
    /// Ticks until the next dial that the lane could do without: for a move, or for a rail.
    pub rest: u8,
    pub failed_dials: u8,
    /// Links that broke since the peer last spoke.
    pub breaks: u8,
    /// Whether routing has a decision to make.
    pub changed: bool,
    /// Whether to dial if no link is left.
    pub redial: bool,
    /// The peer is lost, as soon as all that it sent has been read.
    pub doomed: bool,
}

impl Routing {
    /// Whether a link is wanted and nothing has been done about it.
    pub fn is_untried(&self) -> bool {
        self.redial && self.ties.is_empty() && self.failed_dials == 0 && self.breaks == 0
    }
}

/// An operation that waits behind a fence, with the frame that will open it.
pub struct Held {
    pub operation: u32,
    pub fenced: bool,
    pub header: Header,
    pub body: Vec<u8>,
}

/// All that ends when the peer is lost. A peer that comes back starts another.
pub struct Session {
    pub outlet: Outlet,
    pub inlet: Inlet,
    pub credit: Credit,
    pub costs: Costs,
    pub tally: Tally,
    pub routing: Routing,
    pub number: u32,
    /// The peer's number for this session; 0 until it has spoken.
    pub peer_number: u32,
    /// The peer's latest number in this session or an earlier one, or 0.
    pub latest_peer_number: u32,
    /// Operations whose first frame is in the lane.
    pub opened: u32,
    /// One-sided operations, held ones included.
    pub one_sided: u32,
    /// Transfers with bytes to push.
    pub bulk: Queue<u32>,
    pub held: Queue<Held>,
}

impl Session {
    pub fn new(number: u32, pool: &mut Pool) -> Self {
        Self {
            outlet: Outlet::default(),
            inlet: Inlet::default(),
            credit: Credit::open(pool),
            costs: Costs { frame: MIN_BODY, eager: 64 << 10 },
            tally: Tally::default(),
            routing: Routing::default(),
            number,
            peer_number: 0,
            latest_peer_number: 0,
            opened: 0,
            one_sided: 0,
            bulk: Queue::new(),
            held: Queue::new(),
        }
    }

    /// Both session numbers, as steering frames carry them.
    #[inline]
    pub fn numbers(&self) -> u64 {
        u64::from(self.number) << 32 | u64::from(self.peer_number)
    }

    /// Books a message of `len` bytes that is sent.
    #[inline(always)]
    pub fn account(&mut self, len: usize, charge: usize) {
        self.credit.spend(charge);
        self.tally.messages += 1;
        self.tally.bytes += len as u64;
    }

    /// Whether it has something to do that no event will bring up again.
    #[inline]
    pub fn needs_service(&self) -> bool {
        let linked = self.outlet.link().is_some();
        self.routing.changed
            || self.outlet.stalled()
            || (linked && (self.inlet.ack_due || !self.bulk.is_empty()))
    }

    pub fn tie(&mut self, link: Link) -> Option<&mut Tie> {
        self.routing.ties.iter_mut().find(|tie| tie.link == link)
    }
}

/// Whether a peek has looked for a message from the peer and found none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    No,
    Yes,
    /// And then the peer was lost, which the next such peek reports.
    InVain(ErrorKind),
}

pub struct Contact {
    pub session: Session,
    /// How completions name the peer.
    pub source: Source,
    pub peer: Option<Peer>,
    pub address: Address,
    /// Its messages that are unexpected or claimed.
    pub messages: u32,
    /// Whether it is on the engine's list of peers to serve.
    pub listed: bool,
    pub sought: Sought,
    /// Why its latest dial or session ended.
    pub trouble: Option<Box<Error>>,
    generation: u32,
}

impl Contact {
    pub fn as_stranger(&self, slot: Slot) -> Stranger {
        Stranger { slot, generation: self.generation }
    }
}

#[derive(Default)]
pub struct Contacts {
    /// A freed slot keeps its contact, so that indexing needs no second check.
    slots: Vec<Contact>,
    free: Vec<Slot>,
    /// Ids are hashes already.
    by_id: HashTable<Slot>,
}

impl Contacts {
    pub fn find(&self, id: u64) -> Option<Slot> {
        self.by_id.find(id, |&slot| self[slot].address.id() == id).copied()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut Contact> {
        self.slots.get_mut(slot as usize)
    }

    /// Adds a peer, as a stranger.
    pub fn add(&mut self, address: &Address, session: Session) -> Slot {
        let slot = self.free.pop().unwrap_or(self.slots.len() as Slot);
        let generation = self.slots.get(slot as usize).map_or(0, |old| old.generation);
        let contact = Contact {
            session,
            source: Source::Stranger(Stranger { slot, generation }),
            peer: None,
            address: address.clone(),
            messages: 0,
            listed: self.slots.get(slot as usize).is_some_and(|old| old.listed),
            sought: Sought::No,
            trouble: None,
            generation,
        };
        match self.slots.get_mut(slot as usize) {
            Some(old) => *old = contact,
            None => self.slots.push(contact),
        }
        self.by_id
            .insert_unique(address.id(), slot, |&slot| self.slots[slot as usize].address.id());
        slot
    }

    /// Frees the slot if nothing is left to know about its peer.
    pub fn release_if_unused(&mut self, slot: Slot, pool: &mut Pool) {
        let contact = &mut self.slots[slot as usize];
        let Session { routing, outlet, .. } = &contact.session;
        let unused = contact.peer.is_none()
            && contact.messages == 0
            && routing.ties.is_empty()
            && !routing.changed
            && !outlet.started();
        if unused && let Ok(entry) = self.by_id.find_entry(contact.address.id(), |&of| of == slot) {
            entry.remove();
            contact.session.credit.close(pool);
            contact.generation = contact.generation.wrapping_add(1);
            self.free.push(slot);
        }
    }

    pub fn stranger(&self, stranger: Stranger) -> Option<&Contact> {
        let contact = self.slots.get(stranger.slot as usize)?;
        (contact.generation == stranger.generation).then_some(contact)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Contact> {
        self.slots.iter()
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }
}

impl Index<Slot> for Contacts {
    type Output = Contact;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Contact {
        &self.slots[slot as usize]
    }
}

impl IndexMut<Slot> for Contacts {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Contact {
        &mut self.slots[slot as usize]
    }
}
