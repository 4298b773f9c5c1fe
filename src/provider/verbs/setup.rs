//! From an admitted socket to a connected queue pair.
//!
//! The dialer sends a card on the socket and the acceptor answers with its own. The queue pairs
//! are joined, by hand or by librdmacm. Then the dialer sends an empty packet and the acceptor
//! returns one, so a link is up only once the fabric has carried traffic both ways.

use std::{
    io::{self, Read},
    net::SocketAddr,
};

use bytemuck::Zeroable;

use super::{
    Verbs,
    device::failure,
    link::{FIRST_RECEIVES, Link},
    manager::{Event, Id, Step},
    port::ip_of,
    queues::QueuePair,
    rail::{Rail, SEND_DEPTH},
    stage::{Card, Stage},
    sys,
};
use crate::{
    error::{Error, ErrorKind, Result},
    mac,
    provider::{contract::LinkIndex, sockets::SEND_FLAGS},
};

/// A packet is sent again after 4.096 µs times two to this power, about a second, up to 7 times.
const ACK_TIMEOUT: u8 = 18;
/// As a count of tries for a packet that found no buffer, this means without end.
const RETRIES: u8 = 7;
/// 0.64 ms.
const RNR_TIMER: u8 = 12;
/// The states through which a queue pair becomes ready to send.
const READY: [u32; 3] = [sys::QPS_INIT, sys::QPS_RTR, sys::QPS_RTS];

pub(super) fn lost(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PeerLost, why.to_string())
}

fn kind_of(rail: &Rail) -> [u8; 2] {
    [rail.port.fabric as u8, rail.port.device.managed.into()]
}

fn cannot_connect(rail: &Rail, cause: &io::Error) -> Error {
    failure(&format!("make a connection on {}", rail.port.name()), cause)
}

fn join_by_hand(pair: &mut QueuePair, rail: &Rail, mine: &Card, theirs: &Card) -> io::Result<()> {
    use sys::*;
    let read_depth = mine.read_depth.min(theirs.read_depth);
    let attributes = |qp_state| QpAttr {
        qp_state,
        port_num: rail.port.number,
        qp_access_flags: ACCESS_REMOTE_READ | ACCESS_REMOTE_WRITE,
        ah_attr: rail.port.path_to(theirs.lid, theirs.whereabouts, theirs.global != 0),
        path_mtu: mine.mtu.min(theirs.mtu).into(),
        dest_qp_num: theirs.pair,
        rq_psn: theirs.sequence,
        sq_psn: mine.sequence,
        max_dest_rd_atomic: read_depth,
        max_rd_atomic: read_depth,
        min_rnr_timer: RNR_TIMER,
        timeout: ACK_TIMEOUT,
        retry_cnt: RETRIES,
        rnr_retry: RETRIES,
        ..QpAttr::default()
    };
    pair.modify(attributes(QPS_INIT), QP_PKEY_INDEX | QP_PORT | QP_ACCESS_FLAGS)?;
    let path = QP_AV | QP_PATH_MTU | QP_DEST_QPN;
    pair.modify(attributes(QPS_RTR), path | QP_RQ_PSN | QP_MAX_DEST_RD_ATOMIC | QP_MIN_RNR_TIMER)?;
    let retries = QP_TIMEOUT | QP_RETRY_CNT | QP_RNR_RETRY;
    pair.modify(attributes(QPS_RTS), retries | QP_SQ_PSN | QP_MAX_QP_RD_ATOMIC)
}

impl Verbs {
    /// Gives a link its share of a rail, and returns the card that describes its end.
    fn settle(&mut self, index: LinkIndex, route: usize) -> Result<Card> {
        let (link, rail) = (self.links.of(index), &mut self.rails[route]);
        rail.reserve(SEND_DEPTH, FIRST_RECEIVES).map_err(|cause| cannot_connect(rail, &cause))?;
        link.rail = Some(route);
        let pair = QueuePair::new(&rail.parts()).map_err(|cause| cannot_connect(rail, &cause))?;
        let pair = link.pair.insert(pair).number;
        rail.links.insert(pair, index);
        Ok(Card {
            landmark: rail.landmark(),
            whereabouts: rail.port.whereabouts(),
            ticket: mac::random()?,
            pair,
            sequence: u32::from_le_bytes(mac::random()?) >> 8,
            lid: rail.listener.as_ref().map_or(rail.port.lid, |(_, port)| *port),
            kind: kind_of(rail),
            route: route as u8,
            mtu: rail.port.mtu,
            global: rail.port.global.into(),
            read_depth: rail.port.device.read_depth(),
            refusal: [0; _],
        })
    }

    /// A new socket has room for a card.
    fn send_card(&self, index: LinkIndex, card: &Card) -> Result<()> {
        match self.board.socket(index).send_with_flags(bytemuck::bytes_of(card), SEND_FLAGS) {
            Ok(len) if len == size_of::<Card>() => Ok(()),
            _ => Err(lost("it closed or exited")),
        }
    }

    /// The link's socket is admitted.
    pub(super) fn begin(&mut self, index: LinkIndex) -> Result<()> {
        if let Stage::Dialing(route) = self.links.of(index).stage {
            let card = self.settle(index, route)?;
            self.send_card(index, &card)?;
            let mine = Some(Box::new(card));
            self.links.of(index).stage = Stage::Exchanging { mine, arrived: Vec::new() };
        }
        self.read_socket(index)
    }

    /// Reads the peer's card, or notices that it has hung up.
    pub(super) fn read_socket(&mut self, index: LinkIndex) -> Result<()> {
        loop {
            let mut bytes = [0; size_of::<Card>()];
            let len = match self.board.socket(index).read(&mut bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) if cause.kind() != io::ErrorKind::ConnectionReset => {
                    return Err(lost(format!("its host does not answer: {cause}")));
                }
                Ok(0) | Err(_) => return Err(lost("it closed or exited")),
                Ok(len) => len,
            };
            let Stage::Exchanging { mine, arrived } = &mut self.links.of(index).stage else {
                return Err(lost("it broke the protocol on its socket"));
            };
            arrived.extend_from_slice(&bytes[..len]);
            if let Some(theirs) = arrived.get(..size_of::<Card>()) {
                let theirs: Card = bytemuck::pod_read_unaligned(theirs);
                match mine.take() {
                    Some(mine) => self.on_answer(index, &mine, &theirs)?,
                    None => self.answer(index, &theirs)?,
                }
            }
        }
    }

    fn answer(&mut self, index: LinkIndex, theirs: &Card) -> Result<()> {
        let outcome = self.accept(index, theirs);
        let card = outcome.clone().unwrap_or_else(|why| {
            let (mut card, why) = (Card::zeroed(), why.to_string());
            card.refusal.iter_mut().zip(why.bytes()).for_each(|(to, byte)| *to = byte);
            card
        });
        self.send_card(index, &card).and(outcome.map(drop))
    }

    fn accept(&mut self, index: LinkIndex, theirs: &Card) -> Result<Card> {
        let alike = self.rails.iter().enumerate().filter(|(_, rail)| kind_of(rail) == theirs.kind);
        // On one subnet, the dialer's first choice meets this side's, and so on.
        let distance = |&(route, rail): &(usize, &Rail)| {
            (!rail.port.is_near(theirs.whereabouts), route != usize::from(theirs.route))
        };
        let (route, _) = alike.min_by_key(distance).ok_or_else(|| {
            lost("it has no port on the same kind of fabric, or another TAGWIRE_VERBS_CONNECT")
        })?;
        let rail = &mut self.rails[route];
        if let (Some(manager), true, None) =
            (&self.manager, rail.port.device.managed, &rail.listener)
        {
            let listener = manager.listen(ip_of(rail.port.whereabouts()));
            rail.listener = Some(listener.map_err(|cause| cannot_connect(rail, &cause))?);
        }
        let mine = self.settle(index, route)?;
        let (link, rail) = (self.links.of(index), &self.rails[route]);
        link.landmark = theirs.landmark;
        let read_depth = mine.read_depth.min(theirs.read_depth);
        link.stage = Stage::Joining { ticket: mine.ticket, read_depth };
        if let (Some(pair), false) = (&mut link.pair, rail.port.device.managed) {
            join_by_hand(pair, rail, &mine, theirs)
                .map_err(|cause| cannot_connect(rail, &cause))?;
            link.stage = Stage::Greeting;
        }
        Ok(mine)
    }

    fn on_answer(&mut self, index: LinkIndex, mine: &Card, theirs: &Card) -> Result<()> {
        if theirs.refusal[0] != 0 {
            let why = String::from_utf8_lossy(&theirs.refusal);
            return Err(lost(format!("it refused: {}", why.trim_end_matches('\0'))));
        }
        let (link, rail) = (self.links.of(index), &self.rails[usize::from(mine.route)]);
        let failed = |cause| cannot_connect(rail, &cause);
        link.landmark = theirs.landmark;
        if let (Some(pair), false) = (&mut link.pair, rail.port.device.managed) {
            join_by_hand(pair, rail, mine, theirs).map_err(failed)?;
            return self.greet(index);
        }
        let manager = self.manager.as_ref().expect("a managed rail has a manager");
        let listener = SocketAddr::new(ip_of(theirs.whereabouts), theirs.lid);
        link.id = Some(manager.resolve(ip_of(mine.whereabouts), listener).map_err(failed)?);
        let read_depth = mine.read_depth.min(theirs.read_depth);
        link.stage = Stage::Joining { ticket: theirs.ticket, read_depth };
        Ok(())
    }

    /// Sends the link's first packet. On iWARP the dialer has to go first.
    pub(super) fn greet(&mut self, index: LinkIndex) -> Result<()> {
        let link = self.links.of(index);
        let rail = &mut self.rails[link.rail.expect("it is settled")];
        if !link.start_packet(rail) {
            return Err(cannot_connect(rail, &io::Error::from_raw_os_error(libc::ENOMEM)));
        }
        link.stage = Stage::Greeting;
        self.list(index);
        Ok(())
    }

    /// Deals with what librdmacm has to say. Returns whether it had anything.
    pub(super) fn heed_manager(&mut self) -> bool {
        let mut happened = false;
        while let Some(event) = self.manager.as_ref().and_then(|manager| manager.next()) {
            happened = true;
            let concerns = |link: &Link| match (&event, &link.id, &link.stage) {
                (Event::Request(_, shown), None, Stage::Joining { ticket, .. }) => shown == ticket,
                (Event::Step(key, _), Some(id), _) => id.key() == *key,
                _ => false,
            };
            let Some(index) = self.links.find(concerns) else { continue };
            let outcome = match event {
                Event::Request(id, _) => self.accept_request(index, id),
                Event::Step(_, step) => self.step(index, step),
            };
            self.check(index, outcome);
        }
        happened
    }

    fn step(&mut self, index: LinkIndex, step: Step) -> Result<()> {
        let link = self.links.of(index);
        if let Step::Ended(why) = step {
            return Err(lost(why));
        }
        let (Stage::Joining { ticket, read_depth }, Some(id), Some(pair)) =
            (&link.stage, &mut link.id, &mut link.pair)
        else {
            return Ok(());
        };
        let rail = &self.rails[link.rail.expect("it is settled")];
        let failed = |cause| cannot_connect(rail, &cause);
        match step {
            Step::AddressResolved => id.resolve_route().map_err(failed),
            Step::RouteResolved => {
                id.drive(pair, &[sys::QPS_INIT], *read_depth).map_err(failed)?;
                id.join(pair, Some(ticket), *read_depth).map_err(failed)
            }
            Step::Accepted => {
                id.drive(pair, &READY, *read_depth)
                    .and_then(|()| id.establish())
                    .map_err(failed)?;
                self.greet(index)
            }
            Step::Established => self.greet(index),
            Step::Irrelevant | Step::Ended(_) => Ok(()),
        }
    }

    fn accept_request(&mut self, index: LinkIndex, id: Id) -> Result<()> {
        let link = self.links.of(index);
        let (&Stage::Joining { read_depth, .. }, Some(pair)) = (&link.stage, &mut link.pair) else {
            return Ok(());
        };
        link.stage = Stage::Greeting;
        let (id, rail) = (link.id.insert(id), &self.rails[link.rail.expect("it is settled")]);
        let outcome =
            id.drive(pair, &READY, read_depth).and_then(|()| id.join(pair, None, read_depth));
        outcome.map_err(|cause| cannot_connect(rail, &cause))
    }
}
