//! One link that is up: a ring each way.

use std::slice;

use super::{
    arena::Arena,
    copier::{Copier, prefetch, prefetch_to_write},
    courier::Mailbox,
    layout::{AREA, Contents, Frame, Home, INLINE, LANE, LANES, Pair, Segment},
    ring::{Reader, Writer},
    sync::Ordering,
};
use crate::{
    barrier,
    frame::Header,
    provider::contract::{LinkIndex, Sink, Slot},
};

/// Frames taken from one ring in one poll.
const BATCH: u32 = 64;

// How many cells ahead each side starts to fetch, so that a burst's cache misses overlap. The
// writer fetches twice, since the reader's processor takes back lines close to where it reads.
const WRITE_FAR: u32 = 24;
const WRITE_NEAR: u32 = 3;
const READ_AHEAD: u32 = 4;
/// About a microsecond of looks at a cell.
const LINGER: u32 = 4096;

pub struct Lane {
    pub index: usize,
    pub arena: Arena,
}

pub struct Link {
    pub tx: Segment<Pair>,
    pub writer: Writer,
    pub rx: Segment<Pair>,
    pub reader: Reader,
    pub peer: Segment<Home>,
    pub slot: Slot,
    /// The peer's doorbell bit for this link.
    pub bell: u32,
    pub area: Arena,
    pub lane: Option<Lane>,
    pub copier: Copier,
    /// Whether the peer's light fences pair with our heavy ones, so that its ring may be watched.
    pub watchable: bool,
    pub watched: bool,
    /// The reader's position when last reviewed.
    pub reviewed: u32,
    pub refused: bool,
    /// The peer sleeps until there is room, and now there is.
    pub wake_due: bool,
    /// The last look at the ring found a frame.
    pub behind: bool,
    pub mailbox: Mailbox,
}

impl Link {
    /// Looks at how far the reader has got, and returns whether it has moved.
    pub fn refresh(&mut self) -> bool {
        let moved = self.writer.refresh(&self.tx.ring);
        self.reclaim();
        moved
    }

    pub fn reclaim(&mut self) {
        let has_passed = |cell| self.writer.has_passed(cell);
        self.area.reclaim(has_passed);
        if let Some(lane) = &mut self.lane {
            lane.arena.reclaim(has_passed);
        }
    }

    /// Finds room for a body in the lane, or else in the area. Returns its offset, as in a cell.
    #[inline]
    pub fn place(&mut self, len: usize) -> Option<usize> {
        let cell = self.writer.position();
        match &mut self.lane {
            Some(lane) => Some(AREA + lane.index * LANE + lane.arena.take(cell, len)?),
            None => self.area.take(cell, len),
        }
    }

    /// Publishes a frame, whose body `fill` puts in the cell or points to. Returns whether the
    /// reader has to be woken.
    ///
    /// # Safety
    /// The ring has room.
    #[inline(always)]
    pub unsafe fn publish(
        &mut self,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut Contents),
    ) -> bool {
        let tx = &*self.tx;
        // SAFETY: the caller's promise, and the ring hands over a whole cell.
        unsafe {
            self.writer.push(
                &tx.ring,
                #[inline(always)]
                |frame| {
                    fill(&mut (*frame).body);
                    (*frame).header = header;
                    (*frame).len = len as u32;
                },
            );
        }
        let (next, free) = (self.writer.position(), self.writer.free(&tx.ring));
        prefetch_to_write(tx.ring.line(next.wrapping_add(if free > WRITE_NEAR {
            WRITE_NEAR
        } else {
            0
        })));
        if free > WRITE_FAR {
            prefetch_to_write(tx.ring.line(next.wrapping_add(WRITE_FAR)));
            if free == WRITE_FAR + 12 {
                prefetch(tx.ring.consumed_line());
            }
        } else if free == WRITE_FAR {
            self.writer.refresh(&tx.ring);
        }
        // Pairs with the heavy fence of a reader that stops watching.
        barrier::light();
        !tx.signals.0.watched.load(Ordering::Relaxed) && self.peer.doorbell.ring(self.bell)
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.reader.is_ready(&self.rx.ring)
    }

    /// Waits a moment for a frame.
    #[inline(always)]
    pub fn linger(&mut self) {
        if !self.is_ready() {
            self.behind = false;
            (0..LINGER).any(|_| self.is_ready());
        }
    }

    /// Offers the next frame, if there is a sound one, to `take`. It stays in the ring unless `take`
    /// returns something.
    #[inline(always)]
    pub fn offer<R>(&mut self, take: impl FnOnce(&Header, &[u8]) -> Option<R>) -> Option<R> {
        let (rx, peer) = (&*self.rx, &*self.peer);
        if !self.is_ready() {
            self.behind = false;
            return None;
        }
        if std::mem::replace(&mut self.behind, true) {
            prefetch(rx.ring.line(self.reader.position().wrapping_add(READ_AHEAD)));
        } else {
            // A lone frame's successors are not written yet, but it is likely to be answered, and
            // the answer's cell can be on its way here meanwhile.
            prefetch_to_write(self.tx.ring.line(self.writer.position()));
        }
        // SAFETY: the ring is ready, and only this link reads it. The cell, and the body that it
        // names, are ours until the reader advances. The cell's layout aligns the header.
        let (taken, len) = unsafe {
            self.reader.read(
                &rx.ring,
                #[inline(always)]
                |frame| {
                    let (header, body) = (&raw const (*frame).header, body_of(frame, rx, peer)?);
                    Some((take(&*header, body)?, body.len()))
                },
            )
        }?;
        if self.reader.advance(&rx.ring, len > INLINE) {
            let waits = &rx.signals.0.writer_waits;
            self.wake_due |= waits.load(Ordering::Relaxed) && waits.swap(false, Ordering::Relaxed);
        }
        Some(taken)
    }

    /// Delivers a batch of frames from a ring that is ready. Returns false if the first is corrupt.
    #[inline(never)]
    pub fn drain(&mut self, index: LinkIndex, sink: &mut impl Sink, lazily: bool) -> bool {
        let slot = self.slot;
        for delivered in 0..BATCH {
            let sated = self.offer(
                #[inline(always)]
                |header, body| {
                    sink.frame(index, slot, header, body);
                    Some(sink.sated())
                },
            );
            if sated.is_none_or(|sated| sated && lazily) {
                return sated.is_some() || delivered > 0;
            }
        }
        true
    }
}

/// The address of `len` bytes at a cell's `offset`, if they are in bounds.
#[inline]
pub fn locate(pair: &Pair, home: &Home, offset: usize, len: usize) -> Option<*mut u8> {
    let (start, offset, capacity) = match offset.checked_sub(AREA) {
        None => (pair.area.with_mut(|area| area.cast::<u8>()), offset, AREA),
        Some(offset) => (home.lanes.0.with_mut(|lanes| lanes.cast()), offset, LANES * LANE),
    };
    (offset + len <= capacity).then(|| start.wrapping_add(offset))
}

/// # Safety
/// The writer has published `frame` and has not got it back.
#[inline(always)]
unsafe fn body_of<'a>(frame: *const Frame, pair: &'a Pair, home: &'a Home) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise, and `locate` checks the bounds.
    unsafe {
        let len = (*frame).len as usize;
        let start = if len <= INLINE {
            (&raw const (*frame).body.inline).cast()
        } else if len <= LANE {
            locate(pair, home, (*frame).body.offset as usize, len)?.cast_const()
        } else {
            return None;
        };
        Some(slice::from_raw_parts(start, len))
    }
}
