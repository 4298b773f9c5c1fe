//! How far a link has come, and what its two ends tell each other on the way.

use bytemuck::{Pod, Zeroable};

use super::{manager::Ticket, sys::Gid};
use crate::provider::contract::Remote;

/// Describes one end of a link to the other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub landmark: Remote,
    pub whereabouts: Gid,
    pub ticket: Ticket,
    pub pair: u32,
    pub sequence: u32,
    /// The port's LID, or where librdmacm listens.
    pub lid: u16,
    /// The fabric, and whether librdmacm is in use.
    pub kind: [u8; 2],
    pub route: u8,
    pub mtu: u8,
    pub global: u8,
    pub read_depth: u8,
    /// If not empty, why the acceptor will not go on.
    pub refusal: [u8; 256],
}

pub(super) enum Stage {
    /// The socket is not admitted yet. The link is to use this rail.
    Dialing(usize),
    /// The peer's card has arrived this far. A dialer has sent its own.
    Exchanging {
        mine: Option<Box<Card>>,
        arrived: Vec<u8>,
    },
    /// librdmacm is at work.
    Joining {
        ticket: Ticket,
        read_depth: u8,
    },
    /// The first packet is awaited.
    Greeting,
    Up,
    /// It was reported down.
    Down,
}
