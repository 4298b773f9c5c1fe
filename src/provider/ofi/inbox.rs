//! Packets that have arrived, sorted by link and put in order, until their endpoint takes them.

use std::{collections::VecDeque, mem};

use hashbrown::HashMap;
use slab::Slab;

use super::{
    packets::Packet,
    wire::{HEAD, Head, WINDOW},
};
use crate::provider::{contract::LinkIndex, reliable::lead};

/// One of the tagwire endpoints that share a station.
pub type Tenant = usize;

pub struct Inbox {
    tenant: Tenant,
    link: LinkIndex,
    listed: bool,
    /// How many packets have been taken.
    pub taken: u32,
    /// From the next one on. Providers may complete a short packet before an earlier long one.
    waiting: VecDeque<Option<Packet>>,
    /// The peer's latest acknowledgement.
    pub ack: u32,
    pub fault: Option<String>,
}

impl Inbox {
    #[inline]
    pub fn take(&mut self) -> Option<Packet> {
        let packet = self.waiting.front_mut()?.take()?;
        self.waiting.pop_front();
        self.taken = self.taken.wrapping_add(1);
        Some(packet)
    }
}

#[derive(Default)]
pub struct Inboxes {
    by_key: HashMap<u64, Inbox>,
    /// By tenant, the links that have news. Some may have closed since.
    pub stirred: Slab<Vec<LinkIndex>>,
}

impl Inboxes {
    pub fn open(&mut self, key: u64, tenant: Tenant, link: LinkIndex) {
        let waiting = VecDeque::new();
        let inbox = Inbox { tenant, link, listed: false, taken: 0, waiting, ack: 0, fault: None };
        self.by_key.insert(key, inbox);
    }

    /// Returns the packets that were not taken.
    pub fn close(&mut self, key: u64) -> impl Iterator<Item = Packet> + use<> {
        self.by_key.remove(&key).into_iter().flat_map(|inbox| inbox.waiting).flatten()
    }

    /// The inbox, for its tenant to empty.
    #[inline]
    pub fn visit(&mut self, key: u64) -> Option<&mut Inbox> {
        let inbox = self.by_key.get_mut(&key)?;
        inbox.listed = false;
        Some(inbox)
    }

    #[inline]
    fn stir(&mut self, key: u64) -> Option<&mut Inbox> {
        let inbox = self.by_key.get_mut(&key)?;
        if !mem::replace(&mut inbox.listed, true) {
            self.stirred[inbox.tenant].push(inbox.link);
        }
        Some(inbox)
    }

    pub fn fail(&mut self, key: u64, why: String) {
        if let Some(inbox) = self.stir(key) {
            inbox.fault.get_or_insert(why);
        }
    }

    /// Returns the packet unless it is kept.
    #[inline]
    pub fn sort(&mut self, packet: Packet) -> Option<Packet> {
        let head = packet.bytes().get(..HEAD).map(bytemuck::pod_read_unaligned::<Head>);
        let Some((head, inbox)) = head.and_then(|head| Some((head, self.stir(head.key)?))) else {
            return Some(packet);
        };
        if lead(head.ack, inbox.ack) > 0 {
            inbox.ack = head.ack;
        }
        if packet.len() == HEAD {
            return Some(packet);
        }
        let at = head.sequence.wrapping_sub(inbox.taken) as usize;
        if at >= WINDOW as usize || inbox.waiting.get(at).is_some_and(Option::is_some) {
            inbox.fault.get_or_insert("it sent a packet out of turn".into());
            return Some(packet);
        }
        inbox.waiting.resize_with(inbox.waiting.len().max(at + 1), || None);
        inbox.waiting[at].replace(packet)
    }
}
