//! All the links, their alarms, and what happens to one when a packet arrives.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    mem,
    ops::{Index, IndexMut},
};

use hashbrown::HashTable;
use slab::Slab;

use super::{
    host::Micros,
    link::{Busy, Link, NEVER, Vigil},
    path::ACK_DELAY,
    wire::{self, Head, Key},
};
use crate::frame::{Body, Header};
use crate::provider::{
    contract::{LinkIndex, Sink},
    framing::{Malformed, PREFIX, Reader},
    pool::Pool,
};

/// An acknowledgement for this much does not wait.
const ACK_BYTES: usize = 32 << 10;
const SPARE: usize = 64;

pub struct Links<P> {
    all: Slab<Link<P>>,
    /// Keys are hashes already.
    by_key: HashTable<LinkIndex>,
    /// A busy link has one valid entry, no later than its deadline.
    alarms: BinaryHeap<Reverse<(Micros, LinkIndex)>>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<Busy>>,
    /// The links with something to transmit.
    pub listed: Vec<LinkIndex>,
    /// Links that the host was asked about, and whose peers have answered since.
    pub vindicated: Vec<LinkIndex>,
    pub busy: usize,
    /// The bytes that all links keep for sending, and for putting in order.
    pub kept: usize,
    early: usize,
    pub pool: Pool,
    /// As of the last look at the clock.
    pub now: Micros,
}

fn hash(key: Key) -> u64 {
    u64::from_le_bytes(key)
}

impl<P: Copy> Links<P> {
    pub fn new() -> Self {
        Self {
            all: Slab::new(),
            by_key: HashTable::new(),
            alarms: BinaryHeap::new(),
            spare: Vec::new(),
            listed: Vec::new(),
            vindicated: Vec::new(),
            busy: 0,
            kept: 0,
            early: 0,
            pool: Pool::default(),
            now: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link<P>> {
        self.all.iter().map(|(_, link)| link)
    }

    pub fn add(&mut self, link: Link<P>) -> LinkIndex {
        if self.all.len() == self.all.capacity() {
            // Doubling would waste as much as the links take.
            self.all.reserve_exact(1 + self.all.len() / 8);
        }
        self.all.insert(link) as LinkIndex
    }

    /// Drops all that the link holds, and lets no datagram find it.
    pub fn silence(&mut self, index: LinkIndex) {
        self.unindex(index);
        self[index].place = None;
        if let Some(busy) = self[index].busy.take() {
            self.kept -= busy.outgoing.bytes();
            self.early -= busy.incoming.bytes();
            self.busy -= 1;
            if busy.listed {
                self.listed.retain(|&other| other != index);
            }
        }
    }

    pub fn remove(&mut self, index: LinkIndex) {
        self.silence(index);
        self.all.remove(index as usize);
    }

    pub fn get_mut(&mut self, index: LinkIndex) -> Option<&mut Link<P>> {
        self.all.get_mut(index as usize)
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<LinkIndex> {
        self.by_key.find(hash(key), |&index| self[index].key == key).copied()
    }

    /// Lets datagrams find the link by its key.
    pub fn enter(&mut self, index: LinkIndex) {
        let hash_of = |&index: &LinkIndex| hash(self.all[index as usize].key);
        self.by_key.insert_unique(hash_of(&index), index, hash_of);
    }

    pub fn unindex(&mut self, index: LinkIndex) {
        if let Ok(entry) = self.by_key.find_entry(hash(self[index].key), |&other| other == index) {
            entry.remove();
        }
    }

    #[inline]
    pub fn busy(&mut self, index: LinkIndex) -> &mut Busy {
        self.all[index as usize].busy.get_or_insert_with(|| {
            self.busy += 1;
            self.spare.pop().unwrap_or_default()
        })
    }

    /// Takes a frame. Returns how many of the link's packets wait to be sent.
    #[inline]
    pub fn push(&mut self, index: LinkIndex, header: &Header, body: &Body<'_>) -> usize {
        self.list(index);
        self.await_answer(index, self[index].patience());
        let link = &mut self.all[index as usize];
        let outgoing = &mut link.busy.as_mut().expect("it is listed").outgoing;
        outgoing.push(header, body, link.path.packet(), &mut self.pool);
        self.kept += PREFIX + body.len();
        outgoing.unsent_packets()
    }

    /// Has the link transmit at the next flush.
    #[inline]
    pub fn list(&mut self, index: LinkIndex) {
        if !mem::replace(&mut self.busy(index).listed, true) {
            self.listed.push(index);
        }
    }

    /// Makes sure that an alarm rings by the link's deadline.
    #[inline]
    pub fn schedule(&mut self, index: LinkIndex) {
        let busy = self.busy(index);
        let deadline = busy.deadline();
        if deadline < busy.alarm.unwrap_or(NEVER) {
            busy.alarm = Some(deadline);
            self.alarms.push(Reverse((deadline, index)));
        }
    }

    pub fn next_alarm(&self) -> Option<Micros> {
        self.alarms.peek().map(|&Reverse((at, _))| at)
    }

    /// A link whose alarm has rung.
    pub fn next_due(&mut self) -> Option<LinkIndex> {
        while self.next_alarm()? <= self.now {
            let Reverse((at, index)) = self.alarms.pop()?;
            let busy = self.get_mut(index).and_then(|link| link.busy.as_mut());
            if busy.is_some_and(|busy| busy.alarm.take_if(|alarm| *alarm == at).is_some()) {
                return Some(index);
            }
        }
        None
    }

    /// Schedules the link, or makes it small if it has nothing to do.
    #[inline]
    pub fn settle(&mut self, index: LinkIndex) {
        let busy = &mut self[index].busy;
        if let Some(mut idle) = busy.take_if(|busy| busy.alarm.is_none() && busy.is_idle()) {
            self.busy -= 1;
            idle.round = 0;
            if self.spare.len() < SPARE {
                self.spare.push(idle);
            }
        } else if busy.is_some() {
            self.schedule(index);
        }
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        if self.alarms.is_empty() {
            self.alarms.shrink_to(SPARE);
            self.listed.shrink_to(SPARE);
        }
    }

    /// Starts to wait for an answer from the peer, unless the link does already.
    #[inline]
    pub fn await_answer(&mut self, index: LinkIndex, pause: Micros) {
        let due = self.now + pause;
        self.busy(index).vigil.get_or_insert(Vigil { due, pause, ..Vigil::default() });
        self.schedule(index);
    }

    /// The peer has answered. With `progress`, something that was sent has got through.
    #[inline]
    pub fn on_answer(&mut self, index: LinkIndex, progress: bool) {
        let link = &mut self.all[index as usize];
        let Some(busy) = &mut link.busy else { return };
        let Some(vigil) = &mut busy.vigil else { return };
        if mem::take(&mut vigil.inquired) {
            self.vindicated.push(index);
        }
        (vigil.silence, vigil.ran) = (0, 0);
        if busy.outgoing.is_empty() && busy.dial.is_none() {
            busy.vigil = None;
        } else if progress {
            let pause = link.patience();
            let renewed = Vigil { due: self.now + pause, pause, ..Vigil::default() };
            self.busy(index).vigil = Some(renewed);
            self.schedule(index);
        }
    }

    pub fn acknowledge_soon(&mut self, index: LinkIndex) {
        self.busy(index).ack_at = Some(self.now);
        self.list(index);
    }

    /// A `DATA`, `ACK` or `PING` packet.
    #[inline]
    pub fn on_packet(
        &mut self,
        index: LinkIndex,
        head: &Head,
        rest: &[u8],
        sink: &mut impl Sink,
    ) -> Result<(), Malformed> {
        let dial = self.busy(index).dial.take();
        let link = &mut self.all[index as usize];
        if let Some(dial) = dial {
            link.slot = sink.up(index, Some(link.slot), &dial.to);
        }
        let busy = link.busy.as_mut().expect("it was just made");
        link.path.granted = head.window;
        if wire::lead(head.turn, link.echo) > 0 && head.kind != wire::ACK {
            link.echo = head.turn;
        }

        let is_data = head.kind == wire::DATA;
        let later =
            if is_data { (head.flags & wire::GAPS == 0).then_some(&[][..]) } else { Some(rest) };
        let (kept, state) = (busy.outgoing.bytes(), (&mut link.counts, &mut link.path));
        let news = busy.outgoing.on_ack(head, later, state, self.now, &mut self.pool);
        self.kept -= kept - busy.outgoing.bytes();
        if let Some(vigil) = busy.vigil.as_mut().filter(|_| news.lost) {
            vigil.fruitless += vigil.pause;
        }

        let mut urgent = head.kind == wire::PING;
        if is_data {
            let to = &mut Reader { sink, link: index, slot: link.slot, pool: &mut self.pool };
            let plain =
                busy.incoming.take((head.sequence, &mut link.next), rest, &mut self.early, to)?;
            busy.unacknowledged += wire::weight(rest.len());
            busy.ack_at.get_or_insert(self.now + ACK_DELAY);
            urgent = !plain || head.flags & wire::URGENT != 0 || busy.unacknowledged >= ACK_BYTES;
        }
        if urgent {
            self.acknowledge_soon(index);
        } else if busy.outgoing.unsent_packets() > 0 {
            self.list(index);
        }
        self.on_answer(index, news.delivered);
        if !self.busy(index).listed {
            self.settle(index);
        }
        Ok(())
    }
}

impl<P> Index<LinkIndex> for Links<P> {
    type Output = Link<P>;

    #[inline]
    fn index(&self, index: LinkIndex) -> &Link<P> {
        &self.all[index as usize]
    }
}

impl<P> IndexMut<LinkIndex> for Links<P> {
    #[inline]
    fn index_mut(&mut self, index: LinkIndex) -> &mut Link<P> {
        &mut self.all[index as usize]
    }
}
