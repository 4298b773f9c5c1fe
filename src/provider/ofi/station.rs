//! A libfabric endpoint, with its packets and peers, for any number of tagwire endpoints.

use std::io;

use super::{
    inbox::Inboxes,
    lockstep::Lockstep,
    packets::{Errand, Packet, Packets},
    port::Port,
    roster::Roster,
    wire::{Card, HEAD, Head},
};

/// Beyond these, the provider holds arrivals back.
const RECEIVES: usize = 64;

// Fields are dropped in order: the port before the memory that it has been lent.
pub struct Station {
    pub port: Port,
    pub packets: Packets,
    pub inboxes: Inboxes,
    pub roster: Roster,
    /// Receives that are yet to be posted.
    lacking: usize,
    lockstep: Lockstep,
}

impl Station {
    pub fn new(port: Port) -> io::Result<Self> {
        let mut this = Self {
            packets: Packets::new(port.packet),
            inboxes: Inboxes::default(),
            roster: Roster::default(),
            lacking: RECEIVES.min(port.receives),
            lockstep: Lockstep::default(),
            port,
        };
        this.restock().map(|()| this)
    }

    pub fn describe(&self) -> String {
        let (offer, version) = (&self.port.offer, self.port.offer.library.version());
        let (major, minor) = (version >> 16, version & 0xFFFF);
        format!("libfabric {major}.{minor}, {} on {}", offer.provider(), offer.domain())
    }

    pub fn card(&self, key: u64) -> Card {
        let Port { name, name_format, packet, offer, .. } = &self.port;
        let mut provider = [0; _];
        provider.iter_mut().zip(offer.provider().bytes()).for_each(|(to, byte)| *to = byte);
        Card { key, packet: *packet as u32, name_format: *name_format, name: *name, provider }
    }

    #[inline]
    pub fn take(&mut self) -> io::Result<Packet> {
        // SAFETY: the packets are dropped after the port.
        self.packets.take(|start, len| unsafe { self.port.register(start, len) })
    }

    fn restock(&mut self) -> io::Result<()> {
        while self.lacking > 0 {
            let packet = self.take()?;
            if let Err((packet, outcome)) = self.port.post(packet, Errand::Receive) {
                self.packets.give(packet);
                return outcome;
            }
            self.lacking -= 1;
        }
        Ok(())
    }

    /// Sends a packet of the link with `key`. It comes back if the provider has no room now.
    #[inline]
    pub fn send(&mut self, packet: Packet, key: u64, to: u64) -> io::Result<Option<Packet>> {
        if !self.lockstep.allows(key, to) {
            return Ok(Some(packet));
        }
        let (packet, sent) = match self.port.inject(packet.bytes(), to) {
            Some(sent) => (packet, sent),
            None => match self.port.post(packet, Errand::Send { key, to }) {
                Ok(()) => {
                    self.roster.hold(to);
                    if self.port.in_lockstep {
                        self.lockstep.begin(to);
                    }
                    return Ok(None);
                }
                Err((packet, outcome)) => (packet, outcome.map(|()| false)),
            },
        };
        if let Ok(false) = sent {
            return Ok(Some(packet));
        }
        self.packets.give(packet);
        sent.map(|_| None)
    }

    /// Sends a packet that has only a head, unless the provider has no room now.
    pub fn send_head(&mut self, head: &Head, key: u64, to: u64) -> io::Result<()> {
        let mut packet = self.take()?;
        packet.set_len(HEAD);
        packet.bytes_mut().copy_from_slice(bytemuck::bytes_of(head));
        self.send(packet, key, to)?.into_iter().for_each(|packet| self.packets.give(packet));
        Ok(())
    }

    /// Drives the provider, and sorts some arrivals for any tenant. Returns whether it had news.
    #[inline]
    pub fn reap(&mut self) -> bool {
        if let Err(cause) = self.restock() {
            tracing::debug!("cannot post a receive to libfabric: {cause}");
        }
        self.port.poll(|packet, errand, failure| {
            let spent = match (errand, failure) {
                (Errand::Receive, None) => self.inboxes.sort(packet),
                // Its link, if it has one, finds out that a packet is missing.
                (Errand::Receive, Some(why)) => {
                    tracing::warn!("libfabric failed to receive a packet: {why}");
                    Some(packet)
                }
                (Errand::Send { key, to }, failure) => {
                    failure.into_iter().for_each(|why| self.inboxes.fail(key, why));
                    self.roster.release(to);
                    self.lockstep.end(to);
                    Some(packet)
                }
            };
            self.lacking += usize::from(matches!(errand, Errand::Receive));
            spent.into_iter().for_each(|packet| self.packets.give(packet));
        })
    }
}
