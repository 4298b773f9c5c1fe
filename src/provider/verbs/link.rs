//! One reliable connection: its credit, and the work that it gives to the device.
//!
//! A packet is sent only if a buffer waits for it. So a stopped peer never blocks the queue pair or
//! drains the shared queue, and iWARP, which ends a connection that finds no buffer, works too.

use std::{collections::VecDeque, io};

use smallvec::SmallVec;

use super::{
    arena::BufferIndex,
    manager::Id,
    packet::{self, PACKET, Prefix},
    queues::QueuePair,
    rail::{Rail, Remains, SEND_DEPTH},
    stage::Stage,
    sys::{self, SendWr, Sge},
};
use crate::{
    address::Address,
    error::Error,
    frame::{Body, Header},
    provider::contract::{Remote, Slot},
};

/// The packets that may be on their way to a new link, and to a busy one.
const FIRST_WINDOW: usize = 16;
const WIDEST_WINDOW: usize = 64;
/// Free packets each grant half a window or a widening, so no more than this are ever unread.
const FREE_PACKETS: usize = 4;
pub(super) const FIRST_RECEIVES: usize = FIRST_WINDOW + FREE_PACKETS;
/// A request in this many asks for a completion, which then stands for all before it.
const SIGNAL_EVERY: u64 = 16;

pub(super) enum Work {
    Packet {
        buffer: BufferIndex,
        len: usize,
        flags: u16,
    },
    /// A read or a write. The `token`, if any, is reported when it is done.
    Rdma {
        opcode: u32,
        local: Sge,
        remote: Remote,
        token: Option<u32>,
    },
}

/// What to do once a request has completed.
pub(super) enum Sequel {
    Free(BufferIndex),
    Report(u32),
}

pub(super) struct Link {
    // Dropped before the id that it belongs to.
    pub pair: Option<QueuePair>,
    pub id: Option<Id>,
    pub stage: Stage,
    pub peer: Address,
    /// `None` while an accepted link is not up.
    pub slot: Option<Slot>,
    /// `None` until room is reserved there.
    pub rail: Option<usize>,
    pub landmark: Remote,
    /// Why it has ended. It goes down once all that has arrived is delivered.
    pub broken: Option<Error>,
    /// The last round in which it sent a frame.
    pub round: u64,
    /// Whether it is in `Verbs::holding`.
    pub holding: bool,
    pub queue: VecDeque<Work>,
    sequels: VecDeque<(u64, Sequel)>,
    /// Requests are numbered from 1.
    posted: u64,
    signalled: u64,
    completed: u64,
    /// The last read of the landmark.
    confirming: u64,
    /// Packets that this side may still start.
    credit: usize,
    starved: bool,
    /// The peer's window, and how much of it is free again and not yet granted.
    window: usize,
    owed: usize,
}

impl Link {
    pub fn new(stage: Stage, peer: Address, slot: Option<Slot>) -> Self {
        Self {
            pair: None,
            id: None,
            stage,
            peer,
            slot,
            rail: None,
            landmark: bytemuck::Zeroable::zeroed(),
            broken: None,
            round: 0,
            holding: false,
            queue: VecDeque::new(),
            sequels: VecDeque::new(),
            posted: 0,
            signalled: 0,
            completed: 0,
            confirming: 0,
            credit: FIRST_WINDOW,
            starved: false,
            window: FIRST_WINDOW,
            owed: 0,
        }
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        matches!(self.stage, Stage::Up) && self.broken.is_none()
    }

    /// Queues an empty packet, if there is credit and memory.
    #[inline]
    pub fn start_packet(&mut self, rail: &mut Rail) -> bool {
        self.starved |= self.credit <= 1;
        let Some(Ok(buffer)) = (self.credit > 0).then(|| rail.outgoing.take()) else {
            return false;
        };
        self.credit -= 1;
        self.queue.push_back(Work::Packet { buffer, len: packet::EMPTY, flags: 0 });
        true
    }

    /// Adds a frame to the last packet, or to a new one. Returns whether it could.
    #[inline]
    pub fn hold(&mut self, rail: &mut Rail, header: &Header, body: &Body<'_>) -> bool {
        let more = packet::frame_len(body);
        let fits = matches!(
            self.queue.back(),
            Some(Work::Packet { len, flags: 0, .. }) if len + more <= PACKET
        );
        if !fits && (body.len() > packet::BODY || !self.start_packet(rail)) {
            return false;
        }
        if let Some(Work::Packet { buffer, len, .. }) = self.queue.back_mut() {
            packet::write_frame(&mut rail.outgoing.bytes(*buffer)[*len..], header, body);
            *len += more;
        }
        true
    }

    /// Queues a read of the peer's landmark, which completes once all before it has arrived.
    pub fn confirm(&mut self, rail: &Rail, token: Option<u32>) {
        let (local, remote) = (rail.landmark.whole(1), self.landmark);
        self.queue.push_back(Work::Rdma { opcode: sys::WR_RDMA_READ, local, remote, token });
    }

    /// Whether all that it took has arrived. If that is unknown, it sets out to learn it.
    pub fn is_drained(&mut self, rail: &Rail) -> bool {
        let asked = match self.queue.back() {
            Some(work) => matches!(work, Work::Rdma { opcode: sys::WR_RDMA_READ, .. }),
            None => self.confirming == self.posted,
        };
        if !asked {
            self.confirm(rail, None);
        }
        self.queue.is_empty() && self.completed == self.posted
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || self.owed >= self.window / 2
    }

    /// Takes in the prefix of a packet that has arrived.
    #[inline]
    pub fn account(&mut self, rail: &mut Rail, prefix: Prefix) {
        self.credit = (self.credit + usize::from(prefix.credit)).min(WIDEST_WINDOW);
        self.owed = (self.owed + usize::from(prefix.flags & packet::FREE == 0)).min(self.window);
        if prefix.flags & packet::STARVED != 0
            && self.window < WIDEST_WINDOW
            && rail.has_plenty()
            && rail.reserve(0, self.window).is_ok()
        {
            self.owed += self.window;
            self.window *= 2;
        }
    }

    /// Gives the device what is queued, as far as it has room. Returns whether anything went.
    pub fn post(&mut self, rail: &mut Rail) -> io::Result<bool> {
        let Some(pair) = &mut self.pair else { return Ok(false) };
        let room = SEND_DEPTH - (self.posted - self.completed) as usize;
        // The peer has yet to read a whole window, so the last packet may as well fill up.
        let filling = self.credit == 0
            && rail.outgoing.has_free()
            && matches!(self.queue.back(), Some(Work::Packet { flags: 0, .. }));
        let mut count = room.min(self.queue.len() - usize::from(filling));
        if self.owed >= self.window / 2
            && room > 0
            && !self.queue.iter().take(count).any(|work| matches!(work, Work::Packet { .. }))
            && let Ok(buffer) = rail.outgoing.take()
        {
            self.queue.push_front(Work::Packet { buffer, len: packet::EMPTY, flags: packet::FREE });
            count = room.min(count + 1);
        }

        let mut chain = SmallVec::<(SendWr, Sge), 8>::new();
        let mut inlined = SmallVec::<BufferIndex, 8>::new();
        let mut awaited = false;
        for work in self.queue.drain(..count) {
            self.posted += 1;
            let mut request = SendWr { wr_id: self.posted, ..SendWr::default() };
            let sge = match work {
                Work::Packet { buffer, len, mut flags } => {
                    flags |= if std::mem::take(&mut self.starved) { packet::STARVED } else { 0 };
                    let prefix = Prefix { credit: std::mem::take(&mut self.owed) as u16, flags };
                    rail.outgoing.bytes(buffer)[..packet::EMPTY]
                        .copy_from_slice(bytemuck::bytes_of(&prefix));
                    request.opcode = sys::WR_SEND;
                    if len <= pair.inline {
                        request.send_flags = sys::SEND_INLINE;
                        inlined.push(buffer);
                    } else {
                        self.sequels.push_back((self.posted, Sequel::Free(buffer)));
                        awaited = true;
                    }
                    rail.outgoing.sge(buffer, len)
                }
                Work::Rdma { opcode, local, remote, token } => {
                    (request.remote_addr, request.rkey) = (remote.address, remote.key as u32);
                    request.opcode = opcode;
                    self.sequels.extend(token.map(|token| (self.posted, Sequel::Report(token))));
                    if opcode == sys::WR_RDMA_READ {
                        (self.confirming, self.signalled) = (self.posted, self.posted);
                        request.send_flags = sys::SEND_SIGNALED;
                    }
                    local
                }
            };
            chain.push((request, sge));
        }
        if let Some((last, _)) = chain.last_mut()
            && (awaited || self.posted - self.signalled >= SIGNAL_EVERY)
        {
            last.send_flags |= sys::SEND_SIGNALED;
            self.signalled = self.posted;
        }
        // SAFETY: inline requests name buffers of the arena.
        let outcome = unsafe { pair.post(&mut chain) };
        inlined.into_iter().for_each(|buffer| rail.outgoing.give(buffer));
        outcome.map(|()| count > 0)
    }

    /// The requests up to `number` have completed. Returns what follows from the next of them.
    #[inline]
    pub fn complete(&mut self, number: u64) -> Option<Sequel> {
        self.completed = number.clamp(self.completed, self.posted);
        self.sequels.front().filter(|(of, _)| *of <= number)?;
        self.sequels.pop_front().map(|(_, sequel)| sequel)
    }

    /// Stops the device's work for it, and leaves its resources to the rail.
    pub fn end(mut self, rail: &mut Rail) {
        if let Some(pair) = &mut self.pair {
            rail.links.remove(&pair.number);
            pair.halt();
        }
        let queued = self.queue.into_iter().filter_map(|work| match work {
            Work::Packet { buffer, .. } => Some(buffer),
            Work::Rdma { .. } => None,
        });
        let posted = self.sequels.into_iter().filter_map(|(_, sequel)| match sequel {
            Sequel::Free(buffer) => Some(buffer),
            Sequel::Report(_) => None,
        });
        let (buffers, receives) = (queued.chain(posted).collect(), self.window + FREE_PACKETS);
        rail.remains.push(Remains { _pair: self.pair, _id: self.id, buffers, receives });
    }
}
