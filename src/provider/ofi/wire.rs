//! What two sides of a link say to each other: packets on the fabric, the rest on their socket.

use bytemuck::{Pod, Zeroable};

use super::port::Name;

/// The most packets that a link has on their way.
pub const WINDOW: u32 = 32;

/// Starts every packet. One with nothing more only acknowledges, and has no number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    /// From the receiver's card, so nobody who was not admitted can add to the link.
    pub key: u64,
    pub sequence: u32,
    /// How many packets have been delivered the other way.
    pub ack: u32,
}

pub const HEAD: usize = size_of::<Head>();

/// The first thing that each side says on the socket, the dialer first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    pub key: u64,
    /// The longest packet that it receives.
    pub packet: u32,
    pub name_format: u32,
    pub name: Name,
    pub provider: [u8; 32],
}

/// All that follows on the socket.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Note {
    pub kind: u32,
    pub count: u32,
}

/// Look for this many packets in all. No second one comes before the answer.
pub const RING: u32 = 1;
/// This many have been delivered, so far.
pub const ANSWER: u32 = 2;
/// This many have been delivered, which are all that were rung for.
pub const RECEIPT: u32 = 3;
