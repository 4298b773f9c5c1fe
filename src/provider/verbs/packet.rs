//! What one send carries: a prefix, then whole frames as on a tcp stream.

use bytemuck::{Pod, Zeroable};

use crate::{
    frame::{Body, Header},
    provider::framing,
};

/// The longest body.
pub(super) const BODY: usize = 8192;
/// The size of every buffer.
pub(super) const PACKET: usize = BODY + 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Prefix {
    /// How many more packets the receiver may send.
    pub credit: u16,
    pub flags: u16,
}

/// The packet only grants credit, and cost none.
pub(super) const FREE: u16 = 1;
/// The sender has run short of credit.
pub(super) const STARVED: u16 = 1 << 1;

pub(super) const EMPTY: usize = size_of::<Prefix>();

#[inline]
pub(super) fn frame_len(body: &Body<'_>) -> usize {
    framing::PREFIX + body.len()
}

#[inline]
pub(super) fn write_frame(to: &mut [u8], header: &Header, body: &Body<'_>) {
    let (front, rest) = to.split_at_mut(framing::PREFIX);
    front.copy_from_slice(&framing::encode(header, body.len()));
    body.copy_to(rest);
}

/// Takes the next frame off `frames`, if it is whole.
#[inline]
pub(super) fn read_frame<'a>(frames: &mut &'a [u8]) -> Option<(Header, &'a [u8])> {
    let (front, rest) = frames.split_first_chunk()?;
    let (header, len) = framing::decode(front);
    let body;
    (body, *frames) = rest.split_at_checked(len)?;
    Some((header, body))
}
