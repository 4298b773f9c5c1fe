//! One link, from its admitted socket to its end.
//!
//! The dialer sends a card on the socket and the acceptor answers with its own. Then the dialer
//! sends a greeting over the fabric and the acceptor returns one, so a link is up only once the
//! fabric has carried traffic both ways.

use std::{
    io::{self, Read},
    time::{Duration, Instant},
};

use bytemuck::Pod;
use socket2::Socket;

use super::{
    bell::Bell,
    inbox::Tenant,
    outgoing::{Outgoing, Route},
    station::Station,
    wire::{self, Card, HEAD, Head, Note, WINDOW},
};
use crate::{
    address::Address,
    frame::{Body, Header},
    mac,
    provider::{
        contract::{LinkIndex, Sink, Slot},
        framing::{self, Partial, Reader},
        pool::Pool,
        reliable::lead,
        sockets::SEND_FLAGS,
    },
};

/// The longest that an acknowledgement waits for a packet to ride on.
const ACK_DELAY: Duration = Duration::from_micros(50);
/// No provider's packets are shorter.
const SHORTEST_PACKET: usize = 256;
/// The first packet's content, which is no part of the stream of frames.
const GREETING: &[u8] = b"!";

fn fault(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

pub struct Link {
    /// `None` until an accepted link is up.
    pub slot: Option<Slot>,
    /// The peer, until the link is up.
    pub greeting: Option<Address>,
    /// What arriving packets carry.
    key: u64,
    /// `None` until the peer's card has come.
    route: Option<Route>,
    /// The start of a card or a note.
    heard: Vec<u8>,
    pub outgoing: Outgoing,
    bell: Bell,
    partial: Option<Partial>,
    /// Packets that were delivered, and how many of them the peer has been told of.
    received: u32,
    reported: u32,
    ack_at: Option<Instant>,
    /// How many the peer has rung for, while some of those are missing.
    awaited: Option<u32>,
    /// Why it is about to go down, and when that was found or a packet last came.
    pub broken: Option<(io::Error, Instant)>,
    /// The last round in which it sent a frame.
    pub round: u64,
    /// Whether it is among the links that every poll tends.
    pub listed: bool,
}

fn say(socket: &Socket, words: &impl Pod) -> io::Result<()> {
    // Little is ever unread, so there is room.
    match socket.send_with_flags(bytemuck::bytes_of(words), SEND_FLAGS) {
        Ok(len) if len == size_of_val(words) => Ok(()),
        _ => Err(fault("it closed or exited")),
    }
}

impl Link {
    pub fn new(peer: Address, dialed: Option<Slot>) -> Self {
        Self {
            slot: dialed,
            greeting: Some(peer),
            key: 0,
            route: None,
            heard: Vec::new(),
            outgoing: Outgoing::default(),
            bell: Bell::default(),
            partial: None,
            received: 0,
            reported: 0,
            ack_at: None,
            awaited: None,
            broken: None,
            round: 0,
            listed: false,
        }
    }

    pub fn begin(
        &mut self,
        (tenant, index): (Tenant, LinkIndex),
        socket: &Socket,
        station: &mut Station,
    ) -> io::Result<()> {
        self.key = u64::from_le_bytes(mac::random().map_err(io::Error::other)?);
        station.inboxes.open(self.key, tenant, index);
        if self.slot.is_some() { say(socket, &station.card(self.key)) } else { Ok(()) }
    }

    /// Gives the station back all that the link has of it.
    pub fn end(self, station: &mut Station) {
        let packets = station.inboxes.close(self.key).chain(self.outgoing.queue);
        packets.for_each(|packet| station.packets.give(packet));
        self.route.into_iter().for_each(|route| station.roster.release(route.to));
    }

    #[inline]
    pub fn check(&mut self, outcome: io::Result<()>) {
        if let Err(cause) = outcome {
            self.broken.get_or_insert_with(|| (cause, Instant::now()));
        }
    }

    /// Whether it waits for nothing but the next packet.
    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.outgoing.is_settled()
            && self.received == self.reported
            && self.awaited.is_none()
            && self.greeting.is_none()
            && self.broken.is_none()
    }

    /// Reads what the peer has said, or notices that it has hung up.
    pub fn read_socket(&mut self, mut socket: &Socket, station: &mut Station) -> io::Result<()> {
        loop {
            let whole = if self.route.is_none() { size_of::<Card>() } else { size_of::<Note>() };
            let mut bytes = [0; size_of::<Card>()];
            let len = match socket.read(&mut bytes[..whole - self.heard.len()]) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) if cause.kind() != io::ErrorKind::ConnectionReset => {
                    let advice = "check the host and the network, or raise TAGWIRE_TIMEOUT";
                    return Err(fault(format!("its host does not answer: {cause} ({advice})")));
                }
                Ok(0) | Err(_) => return Err(fault("it closed or exited")),
                Ok(len) => len,
            };
            self.heard.extend_from_slice(&bytes[..len]);
            if self.heard.len() == whole {
                let heard = std::mem::take(&mut self.heard);
                match self.route {
                    None => self.on_card(&bytemuck::pod_read_unaligned(&heard), socket, station)?,
                    Some(_) => self.on_note(bytemuck::pod_read_unaligned(&heard), socket)?,
                }
            }
        }
    }

    fn on_card(&mut self, theirs: &Card, socket: &Socket, station: &mut Station) -> io::Result<()> {
        let mine = station.card(self.key);
        let packet = mine.packet.min(theirs.packet) as usize;
        let alike = (mine.provider, mine.name_format) == (theirs.provider, theirs.name_format);
        let entered = if alike && packet >= SHORTEST_PACKET {
            station.roster.enter(&mut station.port, &theirs.name)
        } else {
            let provider = String::from_utf8_lossy(&theirs.provider);
            Err(fault(format!(
                "it uses libfabric's {}, with addresses of format {}, and this side {} (give both \
                 the same libfabric, TAGWIRE_OFI and kind of interface)",
                provider.trim_end_matches('\0'),
                theirs.name_format,
                station.describe()
            )))
        };
        self.route = entered.as_ref().ok().map(|&to| Route { to, key: theirs.key, packet });
        match self.slot {
            // Even a card that does not fit goes back, so that the dialer can say why.
            None => say(socket, &mine).and(entered.map(drop)),
            Some(_) => entered.and_then(|_| self.greet(station)),
        }
    }

    fn greet(&mut self, station: &mut Station) -> io::Result<()> {
        let route = self.route.as_ref().expect("the card has come");
        self.outgoing.append(GREETING, true, route, station)
    }

    fn on_note(&mut self, Note { kind, count }: Note, socket: &Socket) -> io::Result<()> {
        match kind {
            wire::RING => {
                self.awaited = (lead(count, self.received) > 0).then_some(count);
                return self.report(wire::ANSWER, socket);
            }
            wire::ANSWER => self.bell.on_answer(),
            wire::RECEIPT => {}
            _ => return Err(fault("it broke the protocol on its socket")),
        }
        self.on_ack(count);
        Ok(())
    }

    fn report(&mut self, kind: u32, socket: &Socket) -> io::Result<()> {
        (self.reported, self.ack_at) = (self.received, None);
        say(socket, &Note { kind, count: self.received })
    }

    #[inline]
    fn on_ack(&mut self, count: u32) {
        if self.outgoing.on_ack(count) {
            self.bell.on_delivery();
        }
    }

    /// Delivers the packets that have come in order.
    #[inline]
    pub fn deliver(
        &mut self,
        index: LinkIndex,
        station: &mut Station,
        (sink, pool): (&mut impl Sink, &mut Pool),
    ) -> io::Result<()> {
        if self.route.is_none() {
            return Err(fault("it sent a packet before its card"));
        }
        while let Some(inbox) = station.inboxes.visit(self.key) {
            self.on_ack(inbox.ack);
            let Some(packet) = inbox.take() else {
                return inbox.fault.take().map_or(Ok(()), |why| Err(fault(why)));
            };
            self.received = inbox.taken;
            if let Some((_, since)) = &mut self.broken {
                *since = Instant::now();
            }
            let mut bytes = &packet.bytes()[HEAD..];
            let mut outcome = Ok(());
            if let Some(peer) = self.greeting.take() {
                bytes = &bytes[GREETING.len()..];
                if self.slot.is_none() {
                    outcome = self.greet(station);
                }
                self.slot = Some(sink.up(index, self.slot, &peer));
            }
            let slot = self.slot.expect("it is up");
            let to = &mut Reader { sink: &mut *sink, link: index, slot, pool: &mut *pool };
            let malformed = framing::feed(bytes, &mut self.partial, to).is_err();
            station.packets.give(packet);
            if malformed {
                station.inboxes.close(self.key).for_each(|packet| station.packets.give(packet));
                return Err(fault("it sent a malformed frame"));
            }
            outcome?;
        }
        Ok(())
    }

    #[inline]
    pub fn push(
        &mut self,
        header: &Header,
        body: &Body<'_>,
        station: &mut Station,
        pool: &mut Pool,
    ) -> io::Result<()> {
        let route = self.route.as_ref().expect("it is up");
        self.outgoing.append(&framing::encode(header, body.len()), true, route, station)?;
        if let Some(bytes) = body.as_slice() {
            self.outgoing.append(bytes, false, route, station)?;
        } else {
            let mut packed = pool.take();
            body.append_to(&mut packed);
            self.outgoing.append(&packed, false, route, station)?;
            pool.give(packed);
        }
        if header.flags & Header::DISPENSABLE == 0 {
            self.outgoing.owe();
        }
        Ok(())
    }

    /// Posts all but the last `spared` packets, as far as there is room. Returns whether any left.
    #[inline]
    pub fn post(&mut self, spared: usize, station: &mut Station) -> bool {
        let (Some(route), None) = (&self.route, &self.broken) else { return false };
        match self.outgoing.post(spared, (self.key, self.received), route, station) {
            Ok(false) => return false,
            Ok(true) => (self.reported, self.ack_at) = (self.received, None),
            Err(cause) => self.check(Err(cause)),
        }
        true
    }

    /// Acknowledges and rings, if it is time to.
    #[inline]
    pub fn keep_time(
        &mut self,
        (now, timeout): (Instant, Duration),
        socket: &Socket,
        station: &mut Station,
    ) -> io::Result<()> {
        let Some(route) = &self.route else { return Ok(()) };
        let (head, to) = (Head { key: route.key, sequence: 0, ack: self.received }, route.to);
        if self.awaited.take_if(|count| lead(self.received, *count) >= 0).is_some() {
            self.report(wire::RECEIPT, socket)?;
        }
        let untold = self.received.wrapping_sub(self.reported);
        if untold > 0
            && (untold >= WINDOW / 2 || *self.ack_at.get_or_insert_with(|| now + ACK_DELAY) <= now)
        {
            // If the provider has no room for it, the peer rings.
            station.send_head(&head, self.key, to)?;
            (self.reported, self.ack_at) = (self.received, None);
        }
        if self.outgoing.is_settled() || !self.bell.rings(now) {
            return Ok(());
        }
        if self.bell.fruitless >= timeout {
            return Err(fault(format!(
                "it is running, but {} has carried nothing to it for {timeout:?} (check the fabric \
                 with fi_pingpong, or leave ofi out of TAGWIRE_PROVIDERS)",
                station.describe()
            )));
        }
        say(socket, &Note { kind: wire::RING, count: self.outgoing.horizon() })
    }
}
