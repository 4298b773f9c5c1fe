//! What all the connections on one port share: buffers, the receive queue and the completion queue.

use std::io;

use hashbrown::HashMap;

use super::{
    arena::{Arena, BufferIndex},
    device::{failure, unusable},
    manager::Id,
    packet::PACKET,
    port::Port,
    queues::{Completions, Parts, QueuePair, SharedReceiveQueue},
    sys::{self, Wc},
};
use crate::{
    error::Result,
    mac,
    provider::contract::{LinkIndex, Remote},
};

/// The requests that a link may have with the device.
pub(super) const SEND_DEPTH: usize = 48;
const COMPLETIONS: usize = 32767;
const RECEIVES: usize = 16383;

/// A closed link's queue pair. Destroying it would discard its completions, and with them the
/// shared buffers that they name, so that waits until they have been polled.
pub(super) struct Remains {
    pub _pair: Option<QueuePair>,
    pub _id: Option<Id>,
    pub buffers: Vec<BufferIndex>,
    pub receives: usize,
}

// Fields are dropped in order, and queue pairs have to go before the queues that they use.
pub(super) struct Rail {
    pub remains: Vec<Remains>,
    pub listener: Option<(Id, u16)>,
    shared: SharedReceiveQueue,
    pub completions: Completions,
    pub incoming: Arena,
    pub outgoing: Arena,
    /// A byte that peers read, to learn that all they posted before has arrived, and a place for
    /// what this side reads from them.
    pub landmark: Arena,
    pub port: Port,
    /// Tells this protection domain's keys from any other's.
    pub domain: u64,
    /// By queue pair number.
    pub links: HashMap<u32, LinkIndex>,
    /// Completions that were polled and not yet dealt with.
    pub polled: Vec<Wc>,
    /// Receive buffers to post again.
    pub emptied: Vec<BufferIndex>,
    /// Receive buffers that exist, and how many of them links may fill.
    stocked: usize,
    promised: usize,
    receive_limit: usize,
    /// The completion queue's entries that are not spoken for. An overflow would end every link.
    entries_left: usize,
}

impl Rail {
    pub fn open(port: Port) -> Result<Self> {
        let (device, name) = (&port.device, port.name());
        let limits = &device.attributes;
        if limits.max_srq <= 0 || limits.max_qp_wr < SEND_DEPTH as i32 {
            return Err(unusable(format!("{name} has no shared receive queues")));
        }
        let failed = |cause| failure(&format!("set up {name}"), &cause);
        let entries = COMPLETIONS.min(limits.max_cqe as usize);
        let receive_limit = RECEIVES.min(limits.max_srq_wr as usize);
        let readable = device.read_sink_access() | sys::ACCESS_REMOTE_READ;
        Ok(Self {
            remains: Vec::new(),
            listener: None,
            shared: SharedReceiveQueue::new(device, receive_limit).map_err(failed)?,
            completions: Completions::new(device, entries).map_err(failed)?,
            incoming: Arena::new(device, PACKET, sys::ACCESS_LOCAL_WRITE).map_err(failed)?,
            outgoing: Arena::new(device, PACKET, 0).map_err(failed)?,
            landmark: Arena::new(device, 1, readable).map_err(failed)?,
            domain: u64::from_le_bytes(mac::random()?),
            links: HashMap::new(),
            polled: Vec::new(),
            emptied: Vec::new(),
            stocked: 0,
            promised: 0,
            receive_limit,
            entries_left: entries,
            port,
        })
    }

    pub fn parts(&self) -> Parts<'_> {
        let (completions, shared) = (&self.completions, Some(&self.shared));
        Parts { kind: sys::QPT_RC, completions, shared, sends: SEND_DEPTH, receives: 0 }
    }

    pub fn landmark(&self) -> Remote {
        let (address, key) = (self.landmark.whole(0).addr, self.landmark.rkey(0).into());
        Remote { domain: self.domain, address, key }
    }

    /// Makes room for `sends` more requests, and posts buffers for `receives` more packets.
    pub fn reserve(&mut self, sends: usize, receives: usize) -> io::Result<()> {
        if self.promised + receives > self.receive_limit || sends + receives > self.entries_left {
            return Err(io::Error::other("its queues have no room for another connection"));
        }
        while self.stocked < self.promised + receives {
            self.emptied.push(self.incoming.take()?);
            self.stocked += 1;
        }
        self.restock()?;
        self.promised += receives;
        self.entries_left -= sends + receives;
        Ok(())
    }

    /// Whether a link may widen its window, which must leave room for new links.
    pub fn has_plenty(&self) -> bool {
        self.promised < self.receive_limit / 8
    }

    #[inline]
    pub fn restock(&mut self) -> io::Result<()> {
        let outcome = self.shared.post(&self.incoming, &self.emptied);
        self.emptied.clear();
        outcome
    }

    /// Call when the completion queue was seen empty.
    #[cold]
    pub fn clear_remains(&mut self) {
        for Remains { buffers, receives, .. } in self.remains.drain(..) {
            buffers.into_iter().for_each(|buffer| self.outgoing.give(buffer));
            self.promised -= receives;
            self.entries_left += SEND_DEPTH + receives;
        }
    }
}
