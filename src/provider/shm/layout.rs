//! What lies in shared memory. A change that others would misread needs a new handshake version.

use std::{
    marker::PhantomData,
    ops::Deref,
    os::fd::{AsFd, BorrowedFd},
};

use memmap2::MmapRaw;

use super::{
    doorbell::Doorbell,
    ring::{Apart, Ring},
    sync::{AtomicBool, UnsafeCell},
};
use crate::{
    copy::SHORT,
    error::Result,
    frame::{Header, MIN_BODY},
    memory::{self, MemoryFile},
};

pub const CELLS: usize = 128;
/// A body up to this long lies in its cell.
pub const INLINE: usize = SHORT;
/// The rest of a pair's 16 KiB.
pub const AREA: usize = (16 << 10) - CELLS * 64 - 256;
pub const LANES: usize = 8;
pub const LANE: usize = 512 << 10;

const _: () = assert!(AREA >= MIN_BODY && size_of::<Pair>() == 16 << 10);

/// With the mark before it, this fills a cache line.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct Frame {
    pub len: Length,
    pub header: Header,
    pub body: Contents,
}

/// A body's length, and in the lowest bit whether the ring has lately been nearly full.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Length(pub u32);

impl Length {
    #[inline(always)]
    pub fn new(bytes: usize, backed_up: bool) -> Self {
        Self(2 * bytes as u32 + u32::from(backed_up))
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.0 as usize / 2
    }

    #[inline(always)]
    pub fn backed_up(self) -> bool {
        self.0 % 2 == 1
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union Contents {
    pub inline: [u8; INLINE],
    pub place: Place,
}

/// Offsets into the pair's area or, from `AREA` on, into the writer's lanes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    pub offset: u32,
    /// Where the next body is expected, or [`Self::UNKNOWN`].
    pub next: u32,
}

impl Place {
    pub const UNKNOWN: u32 = u32::MAX;
}

impl Default for Contents {
    fn default() -> Self {
        Self { inline: [0; INLINE] }
    }
}

#[repr(C)]
pub struct Signals {
    /// The reader polls this ring, so the writer need not ring its doorbell.
    pub watched: AtomicBool,
    /// The writer sleeps until there is room.
    pub writer_waits: AtomicBool,
    /// The writer has enrolled for the host's barrier, which a link does not wait for.
    pub writer_enrolled: AtomicBool,
}

/// One direction of a link.
#[repr(C)]
pub struct Pair {
    pub signals: Apart<Signals>,
    pub ring: Ring<Frame, CELLS>,
    /// Always there, so that a link moves even when every lane is lent out.
    pub area: UnsafeCell<[u8; AREA]>,
}

#[repr(C, align(4096))]
pub struct Lanes(pub UnsafeCell<[u8; LANES * LANE]>);

/// An endpoint's own segment, which all its peers on the host map.
#[repr(C)]
pub struct Home {
    pub doorbell: Doorbell,
    /// The endpoint's pool for long bodies, lent a lane at a time to its busiest links.
    pub lanes: Lanes,
}

/// A type made of atomics and unsafe cells, valid with every bit zero, that another process may
/// share.
///
/// # Safety
/// It must be all that.
pub unsafe trait Shareable {
    const NAME: &str;
}

// SAFETY: see the fields.
unsafe impl Shareable for Pair {
    const NAME: &str = "tagwire-ring";
}

// SAFETY: see the fields.
unsafe impl Shareable for Home {
    const NAME: &str = "tagwire-home";
}

pub struct Segment<T>(MmapRaw, PhantomData<fn() -> T>);

impl<T: Shareable> Segment<T> {
    pub fn create() -> Result<(Self, MemoryFile)> {
        let file = MemoryFile::new(T::NAME, size_of::<T>())?;
        Ok((Self::attach(file.as_fd())?, file))
    }

    pub fn attach(file: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self(memory::map(file, size_of::<T>())?, PhantomData))
    }
}

impl<T: Shareable> Deref for Segment<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned and large enough, and `T` is shareable.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
