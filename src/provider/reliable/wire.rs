//! The head that starts every datagram.

use bytemuck::{Pod, Zeroable};

/// Names a link to the side that receives it. It comes out of the handshake, so nobody who has
/// not seen the link's traffic can add to it.
pub type Key = [u8; 8];

/// Packet `sequence` of the link's stream of frames.
pub const DATA: u8 = 1;
/// The rest has a bit for each packet from `ack` on, set if it has arrived.
pub const ACK: u8 = 2;
/// An `ACK` that asks for one.
pub const PING: u8 = 3;
/// The sender has no link with this key.
pub const CLOSE: u8 = 4;

// The handshake's messages. In the first two, `key` is the dialer's choice and `sequence` its link.
// `ack` is the longest datagram that the sender can use. Any packet on the link is a welcome.
pub const HELLO: u8 = 5;
pub const CHALLENGE: u8 = 6;
pub const PROOF: u8 = 7;
pub const REJECTION: u8 = 8;

/// `DATA`: the sender is waiting for the acknowledgement.
pub const URGENT: u8 = 1;
/// `DATA`: packets beyond `ack` have arrived, and only an `ACK` says which.
pub const GAPS: u8 = 1 << 1;

/// The most packets that are sent and unacknowledged.
pub const SPAN: usize = 4096;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub key: Key,
    pub kind: u8,
    pub flags: u8,
    /// How many KiB the receiver may have on their way.
    pub window: u16,
    pub sequence: u32,
    /// The first packet that has not arrived.
    pub ack: u32,
    /// Counts transmissions, so that a repeated packet can be told from the first.
    pub turn: u32,
    /// The latest `turn` that has arrived.
    pub echo: u32,
}

pub const HEAD: usize = size_of::<Head>();

pub fn split(datagram: &[u8]) -> Option<(Head, &[u8])> {
    let (head, rest) = datagram.split_at_checked(HEAD)?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

/// The same link's key in the other direction.
pub fn reversed(mut key: Key) -> Key {
    key[7] ^= 1;
    key
}

/// How far `later` is ahead of `earlier`, on counters that wrap.
#[inline]
pub fn lead(later: u32, earlier: u32) -> i32 {
    later.wrapping_sub(earlier) as i32
}

/// What a packet of `len` bytes takes of a window: even a short one takes a buffer.
#[inline]
pub fn weight(len: usize) -> usize {
    len.max(512)
}
