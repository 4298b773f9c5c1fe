//! The unit that providers move: a fixed header, which only the engine reads, and a body.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::{buffer::Buffer, copy::append};

// Headers cross the wire as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"), "tagwire needs a little-endian machine");

/// What each field holds depends on `kind`; see `engine::wire`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub kind: u8,
    pub flags: u8,
    pub detail: [u8; 2],
    pub id: u32,
    pub first: u64,
    pub second: u64,
}

impl Header {
    // The two flags that providers may read.

    /// Nothing that is reported done rests on this frame, so closing need not wait for it to arrive.
    pub const DISPENSABLE: u8 = 1 << 7;
    /// It only confirms a message, which the application may be about to answer.
    pub const RECEIPT: u8 = 1 << 6;

    #[inline(always)]
    pub fn dispensable(self, dispensable: bool) -> Self {
        Self { flags: self.flags | (u8::from(dispensable) * Self::DISPENSABLE), ..self }
    }
}

/// Every provider carries a body of this many bytes.
pub(crate) const MIN_BODY: usize = 4096;
/// No provider carries a longer body.
pub(crate) const MAX_BODY: usize = 1 << 20;

/// The body of an outgoing frame: `len` bytes of `buffer` from `offset` on.
///
/// Reading may advance a cursor, so a provider reads a body once, and only if it accepts the frame.
pub(crate) struct Body<'a> {
    buffer: Buffer,
    offset: usize,
    len: usize,
    followed: bool,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Body<'a> {
    /// # Safety
    /// The range lies within `buffer`, which is valid for reads during `'a`.
    #[inline]
    pub unsafe fn new(buffer: &'a Buffer, offset: usize, len: usize) -> Self {
        Self { buffer: *buffer, offset, len, followed: false, memory: PhantomData }
    }

    #[inline]
    pub fn of(bytes: &'a [u8]) -> Self {
        Self {
            buffer: bytes.into(),
            offset: 0,
            len: bytes.len(),
            followed: false,
            memory: PhantomData,
        }
    }

    /// Says that another frame for the same link comes right behind this one.
    pub fn followed(self, followed: bool) -> Self {
        Self { followed, ..self }
    }

    /// Whether the frame is worth holding back, to leave together with the next.
    #[inline]
    pub fn is_followed(&self) -> bool {
        self.followed
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes in place, if they are contiguous.
    #[inline]
    pub fn as_slice(&self) -> Option<&'a [u8]> {
        // SAFETY: promised to `new`.
        unsafe { self.buffer.bytes(self.offset, self.len) }
    }

    /// Copies the body to the start of `to`.
    #[inline]
    pub fn copy_to(&self, to: &mut [u8]) {
        // SAFETY: promised to `new`.
        unsafe { self.buffer.read(self.offset, &mut to[..self.len]) }
    }

    /// Copies the body to the end of `to`.
    #[inline]
    pub fn append_to(&self, to: &mut Vec<u8>) {
        if let Some(bytes) = self.as_slice() {
            return append(bytes, to);
        }
        let start = to.len();
        to.resize(start + self.len, 0);
        self.copy_to(&mut to[start..]);
    }
}

/// Frames waiting their turn, back to back in one allocation.
#[derive(Default)]
pub(crate) struct FrameQueue {
    bytes: Vec<u8>,
    head: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    header: Header,
    len: u64,
}

impl FrameQueue {
    /// An emptied queue keeps this much memory for the next burst.
    const KEPT: usize = 4 << 20;

    /// The bytes queued, bookkeeping included. Positions are in the same unit.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.head
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, header: &Header, body: &Body<'_>) {
        let record = Record { header: *header, len: body.len() as u64 };
        self.bytes.extend_from_slice(bytemuck::bytes_of(&record));
        body.append_to(&mut self.bytes);
    }

    /// The frame at `position`, and the position of the next.
    #[inline]
    pub fn get(&self, position: usize) -> Option<(Header, &[u8], usize)> {
        let (record, rest) =
            self.bytes[self.head + position..].split_at_checked(size_of::<Record>())?;
        let Record { header, len } = bytemuck::pod_read_unaligned(record);
        Some((header, &rest[..len as usize], position + record.len() + len as usize))
    }

    pub fn shrink(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.head));
        self.bytes.shrink_to_fit();
    }

    /// Drops the frames before `position`.
    #[inline]
    pub fn advance(&mut self, position: usize) {
        self.head += position;
        if self.is_empty() {
            self.bytes.clear();
            self.bytes.shrink_to(Self::KEPT);
            self.head = 0;
        } else if self.head > self.len() {
            self.bytes.drain(..self.head);
            self.head = 0;
        }
    }
}
