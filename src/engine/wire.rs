//! The frames that engines exchange, and what each puts in the header's fields.

use bytemuck::{Pod, Zeroable};

use crate::{
    error::ErrorKind,
    frame::{Header, MIN_BODY},
    tag::{Format, Tag},
};

/// A whole message. `id` group, `first` tag, `second` completion data, `detail[0]` format.
pub const EAGER: u8 = 1;
/// Announces a message: the header of `EAGER`, then a [`Start`] and perhaps the first bytes.
pub const START: u8 = 2;
/// Bytes of the sender's transfer `id`, from offset `first`.
pub const DATA: u8 = 3;
/// Asks for transfer `id` up to offset `first`. With `LAST`, that is all that is wanted.
pub const GO: u8 = 4;
/// Ends the receiver's operation `id`. `detail[0]` is its status.
pub const DONE: u8 = 5;
/// Grants `first` bytes of credit.
pub const CREDIT: u8 = 6;
/// The sender ran out of credit.
pub const STARVED: u8 = 7;
/// A whole put. Like all one-sided requests: `id` operation, `first` key, `second` offset.
pub const PUT: u8 = 8;
/// Announces a put with a [`PutStart`] and perhaps the first bytes; `DATA` brings the rest.
pub const PUT_START: u8 = 9;
/// A get; the body is its length.
pub const GET: u8 = 10;
/// `detail` is op and type. The body is operands, then compare values; for `Read`, the length.
pub const ATOMIC: u8 = 11;
/// Bytes that the receiver's operation `id` asked for, from offset `first`.
pub const REPLY: u8 = 12;
/// The sender has shared an allocated region over this link.
pub const MAP: u8 = 13;
/// The allocated region with key `first` is closed.
pub const UNMAP: u8 = 14;
/// Lends `second` bytes of the sender's operation `id`, from offset `first`, in place of `DATA` or
/// in answer to `BORROW`. The body names them to a device, or is empty if that failed.
pub const LEND: u8 = 32;
/// Asks for such a loan from the receiver's get `id`, in place of `REPLY`.
pub const BORROW: u8 = 33;
/// Ends the loan of the receiver's operation `id`. `second` bytes have moved: all or none.
pub const RETURN: u8 = 34;

// The rest steer the lane. They belong to the link they travel on, are not counted and are never
// sent again. `second` holds the sender's session, then the receiver's as far as it is known.

/// The lane goes on here with frame number `first`. `id` orders the moves.
pub const RESUME: u8 = 128;
/// `first` frames have arrived.
pub const ACK: u8 = 129;
/// Asks for an `ACK` of `first` frames.
pub const DRAIN: u8 = 130;
/// The sender's lane will never use this link.
pub const RETIRE: u8 = 131;
/// The next frame on this link is number `first`. Those before it took other rails.
pub const SKIP: u8 = 132;

/// `EAGER`, `START`, `PUT_START`: completion data is present.
pub const HAS_DATA: u8 = 1;
/// `START`: send `DONE` once the bytes have arrived.
pub const ON_DELIVERY: u8 = 1 << 1;
/// `START`: send `DONE` once the bytes have arrived and the message is matched.
pub const ON_MATCH: u8 = 1 << 2;
/// `START`: it would have been eager, so buffer it if there is room.
pub const BUFFER: u8 = 1 << 3;
/// `START`: the frame holds all its bytes, and it spent credit even if there are none.
pub const WHOLE: u8 = 1 << 4;
/// `GO`.
pub const LAST: u8 = 1;
/// `ATOMIC`: reply with the old values.
pub const FETCH: u8 = 1;
/// `LEND`: it answers `BORROW`.
pub const WRITABLE: u8 = 1;
/// `RESUME`: the sender keeps frames until they are acknowledged.
pub const KEEPS: u8 = 1;
/// `RESUME`: the sender was asked to move here, and the lane back should do the same.
pub const FOLLOW: u8 = 1 << 1;

/// The most payload that rides in a `START` or `PUT_START` frame.
pub const INLINE: usize = MIN_BODY - size_of::<Start>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Start {
    pub len: u64,
    /// How much follows unasked.
    pub eager: u32,
    pub transfer: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PutStart {
    pub len: u64,
    pub data: u64,
}

/// A peer broke the protocol, in this way.
pub struct Violation(pub &'static str);

pub type Checked<T = ()> = Result<T, Violation>;

#[inline]
pub fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(Violation(otherwise)) }
}

/// The `T` at the start of a body, and what follows it.
#[inline]
pub fn split<T: Pod>(body: &[u8]) -> Checked<(T, &[u8])> {
    let (front, rest) = body.split_at_checked(size_of::<T>()).ok_or(Violation("a short frame"))?;
    Ok((bytemuck::pod_read_unaligned(front), rest))
}

#[inline]
pub fn header(kind: u8, id: u32, first: u64, second: u64) -> Header {
    Header { kind, flags: 0, detail: [0; 2], id, first, second }
        .dispensable(matches!(kind, GO | CREDIT | STARVED | RESUME..))
}

#[inline]
pub fn message(kind: u8, group: u32, tag: Tag, data: Option<u64>) -> Header {
    Header {
        flags: if data.is_some() { HAS_DATA } else { 0 },
        detail: [tag.format as u8, 0],
        ..header(kind, group, tag.value, data.unwrap_or(0))
    }
}

#[inline]
pub fn tag_of(header: &Header) -> Tag {
    let format = match header.detail[0] % 4 {
        0 => Format::Bits,
        1 => Format::Mpi,
        2 => Format::Ccl,
        _ => Format::Untagged,
    };
    Tag { format, value: header.first }
}

#[inline]
pub fn data_of(header: &Header) -> Option<u64> {
    (header.flags & HAS_DATA != 0).then_some(header.second)
}

#[inline]
pub fn done(id: u32, error: Option<ErrorKind>) -> Header {
    let status = match error {
        None => 0,
        Some(ErrorKind::Invalid) => 1,
        Some(_) => 2,
    };
    Header { detail: [status, 0], ..header(DONE, id, 0, 0) }
}

/// The `DONE` of a message.
#[inline]
pub fn receipt(id: u32) -> Header {
    Header { flags: Header::RECEIPT, ..done(id, None) }
}

#[inline]
pub fn status_of(header: &Header) -> Option<ErrorKind> {
    match header.detail[0] {
        0 => None,
        1 => Some(ErrorKind::Invalid),
        _ => Some(ErrorKind::Access),
    }
}
