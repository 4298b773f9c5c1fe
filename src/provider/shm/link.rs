//! One link that is up: a ring each way.

use std::slice;

use super::{
    arena::Arena,
    copier::{Copier, prefetch_to_write},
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

/// How many cells ahead a side starts to fetch, so that a burst's cache misses overlap.
const AHEAD: u32 = 8;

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
    pub mailbox: Mailbox,
}

/// What `drain` found.
#[derive(Clone, Copy, Default)]
pub struct Drained {
    pub any: bool,
    pub wake_writer: bool,
    pub corrupt: bool,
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
        if self.writer.free(&tx.ring) > AHEAD {
            prefetch_to_write(tx.ring.line(self.writer.position().wrapping_add(AHEAD)));
        }
        // Pairs with the heavy fence of a reader that stops watching.
        barrier::light();
        !tx.signals.0.watched.load(Ordering::Relaxed) && self.peer.doorbell.ring(self.bell)
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.reader.is_ready(&self.rx.ring)
    }

    /// Delivers a batch of the frames that wait.
    #[inline(always)]
    pub fn drain(&mut self, index: LinkIndex, sink: &mut impl Sink, lazily: bool) -> Drained {
        let mut drained = Drained::default();
        let (rx, peer, slot) = (&*self.rx, &*self.peer, self.slot);
        for _ in 0..BATCH {
            if !self.reader.is_ready(&rx.ring) {
                break;
            }
            // SAFETY: the ring is ready, and only this link reads it. The cell, and the body that it
            // names, are ours until the closure returns. The cell's layout aligns the header.
            let returned = unsafe {
                self.reader.pop(
                    &rx.ring,
                    #[inline(always)]
                    |frame| {
                        let (header, body) = (&raw const (*frame).header, body_of(frame, rx, peer));
                        match body {
                            Some(body) => sink.frame(index, slot, &*header, body),
                            None => drained.corrupt = true,
                        }
                        body.is_some_and(|body| body.len() > INLINE)
                    },
                )
            };
            if returned {
                let waits = &rx.signals.0.writer_waits;
                drained.wake_writer |=
                    waits.load(Ordering::Relaxed) && waits.swap(false, Ordering::Relaxed);
            }
            drained.any = true;
            if drained.corrupt || (sink.sated() && lazily) {
                break;
            }
        }
        drained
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
