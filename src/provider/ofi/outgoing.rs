//! The sending half of a link: a stream of bytes, cut into numbered packets.

use std::{collections::VecDeque, io};

use super::{
    packets::Packet,
    station::Station,
    wire::{HEAD, Head, WINDOW},
};
use crate::{copy::copy_slice, provider::reliable::lead};

/// Where a link's packets go.
#[derive(Clone, Copy)]
pub struct Route {
    /// The peer's `fi_addr_t`, and its key for the link.
    pub to: u64,
    pub key: u64,
    /// The longest packet.
    pub packet: usize,
}

#[derive(Default)]
pub struct Outgoing {
    /// Packets that are not posted yet. The last one may grow.
    pub queue: VecDeque<Packet>,
    posted: u32,
    acknowledged: u32,
    /// How many of those that are not acknowledged must be before closing.
    owed: u32,
}

impl Outgoing {
    fn flying(&self) -> u32 {
        self.posted.wrapping_sub(self.acknowledged)
    }

    pub fn is_settled(&self) -> bool {
        self.flying() == 0 && self.queue.is_empty()
    }

    pub fn owes(&self) -> bool {
        self.owed > 0
    }

    /// All that was appended so far must arrive before closing.
    pub fn owe(&mut self) {
        self.owed = self.flying() + self.queue.len() as u32;
    }

    /// How many packets in all the peer can expect before it acknowledges any more.
    pub fn horizon(&self) -> u32 {
        self.acknowledged.wrapping_add(WINDOW.min(self.flying() + self.queue.len() as u32))
    }

    /// Returns whether that was news.
    #[inline]
    pub fn on_ack(&mut self, count: u32) -> bool {
        let news = lead(count, self.acknowledged) > 0 && lead(self.posted, count) >= 0;
        if news {
            self.owed = self.owed.saturating_sub(count.wrapping_sub(self.acknowledged));
            self.acknowledged = count;
        }
        news
    }

    /// With `whole`, the bytes stay in one packet.
    #[inline]
    pub fn append(
        &mut self,
        mut bytes: &[u8],
        whole: bool,
        route: &Route,
        station: &mut Station,
    ) -> io::Result<()> {
        let least = if whole { bytes.len() } else { 1 };
        while !bytes.is_empty() {
            if self.queue.back().is_none_or(|last| last.len() + least > route.packet) {
                let mut packet = station.take()?;
                packet.set_len(HEAD);
                self.queue.push_back(packet);
            }
            let last = self.queue.back_mut().expect("one has room");
            let filled = last.len();
            let (now, later) = bytes.split_at(bytes.len().min(route.packet - filled));
            last.set_len(filled + now.len());
            copy_slice(now, &mut last.bytes_mut()[filled..]);
            bytes = later;
        }
        Ok(())
    }

    /// Posts all but the last `spared` packets, as far as the window and the provider go. Each
    /// acknowledges `ack`. Returns whether any left.
    #[inline]
    pub fn post(
        &mut self,
        spared: usize,
        (own_key, ack): (u64, u32),
        route: &Route,
        station: &mut Station,
    ) -> io::Result<bool> {
        let before = self.posted;
        while self.flying() < WINDOW && self.queue.len() > spared {
            let mut packet = self.queue.pop_front().expect("there is one");
            let head = Head { key: route.key, sequence: self.posted, ack };
            packet.bytes_mut()[..HEAD].copy_from_slice(bytemuck::bytes_of(&head));
            if let Some(packet) = station.send(packet, own_key, route.to)? {
                self.queue.push_front(packet);
                break;
            }
            self.posted = self.posted.wrapping_add(1);
        }
        Ok(self.posted != before)
    }
}
