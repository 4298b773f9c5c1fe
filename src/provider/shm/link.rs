//! One link that is up: a ring each way.

use std::{hint::cold_path, mem::offset_of, slice};

use super::{
    arena::Arena,
    copier::Copier,
    courier::Mailbox,
    eviction::Eviction,
    forecast::Forecast,
    layout::{AREA, Frame, Home, INLINE, LANE, LANES, Pair, Segment},
    ring::{Reader, Writer},
    sender::Sender,
    sync::Ordering,
    tempo::Tempo,
};
use crate::{
    barrier::Scope,
    copy::lines::{can_evict, evict},
    frame::Header,
    hint::{prefetch, prefetch_to_write, ticks},
    provider::contract::{LinkIndex, Ring, Sink, Slot},
};

/// Frames taken from one ring in one poll.
const BATCH: u32 = 64;

/// How many cells ahead the reader starts to fetch, so that a burst's cache misses overlap.
const READ_AHEAD: u32 = 8;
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
    pub watched: bool,
    /// The reader's position when last reviewed.
    pub reviewed: u32,
    pub refused: bool,
    /// The peer sleeps, and there is now a frame or room for it.
    pub wake_due: bool,
    /// The last look at the ring found a frame.
    pub behind: bool,
    pub tempo: Tempo,
    pub next_in: Forecast,
    pub next_out: Forecast,
    pub eviction: Eviction,
    /// The ring was full, and stayed so for a while.
    pub stuck: bool,
    pub read_at_last_body: u32,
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

    pub fn has_heard_since_last_body(&mut self) -> bool {
        std::mem::replace(&mut self.read_at_last_body, self.reader.position())
            != self.reader.position()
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

    /// The offset that [`Self::place`] is likely to return next.
    #[inline]
    pub fn next_place(&self, len: usize) -> usize {
        match &self.lane {
            Some(lane) => AREA + lane.index * LANE + lane.arena.next_start(len),
            None => self.area.next_start(len),
        }
    }

    #[inline(always)]
    pub fn sender(&mut self) -> Sender<'_> {
        let Self { tx, writer, peer, bell, wake_due, .. } = self;
        Sender { tx, writer, peer, bell: *bell, wake_due }
    }

    /// A frame has just been sent.
    #[inline(always)]
    pub fn note_speech(&mut self) {
        if self.tempo.heard {
            cold_path();
            self.behind &= !self.tempo.take_turn(ticks);
        }
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.reader.is_ready(&self.rx.ring)
    }

    /// Whether the peer's light fences pair with our heavy ones, so that its ring may be watched.
    pub fn is_watchable(&self) -> bool {
        self.rx.signals.0.writer_enrolled.load(Ordering::Acquire) && Scope::Host.is_enrolled()
    }

    /// As [`Self::is_ready`], for one who waits for a frame. It heeds the tempo and the forecast.
    #[inline(always)]
    pub fn look(&mut self) -> bool {
        let reader = self.reader;
        self.tempo.allows_look(ticks, || self.next_in.lines(reader.position(), prefetch)) && {
            self.next_in.lines_to_poll(reader.position(), prefetch);
            reader.is_ready(&self.rx.ring)
        }
    }

    /// The ring is full. Returns whether the reader has made room within a moment, which is far
    /// cheaper than queuing. Once it has not, there is no more waiting until it has.
    #[cold]
    pub fn await_room(&mut self) -> bool {
        let looks = if self.stuck { 1 } else { LINGER };
        self.stuck = !(0..looks).any(|_| self.writer.refresh(&self.tx.ring));
        self.reclaim();
        !self.stuck
    }

    /// Offers the next frame, if there is a sound one of up to `LONGEST` bytes, to `take`. It stays
    /// in the ring unless `take` returns something.
    #[inline(always)]
    fn offer<const LONGEST: usize, R>(
        &mut self,
        take: impl FnOnce(&Header, &[u8], &mut Sender<'_>) -> Option<R>,
    ) -> Option<R> {
        // A copy can stay in a register across the ring's atomic loads.
        let reader = self.reader;
        if !reader.is_ready(&self.rx.ring) {
            cold_path();
            self.behind = false;
            return None;
        }
        // SAFETY: the ring is ready.
        unsafe { self.offer_ready::<LONGEST, R>(reader, take) }
    }

    /// The same, for one who waits for the frame: a moment longer, if `lingers`.
    #[inline(always)]
    pub fn offer_awaited<const LONGEST: usize, R>(
        &mut self,
        lingers: impl FnOnce() -> bool,
        take: impl FnOnce(&Header, &[u8], &mut Sender<'_>) -> Option<R>,
    ) -> Option<R> {
        let reader = self.reader;
        if !self.look() {
            cold_path();
            self.behind = false;
            (lingers() && (0..LINGER).any(|_| self.look())).then_some(())?;
        }
        // SAFETY: the ring is ready.
        unsafe { self.offer_ready::<LONGEST, R>(reader, take) }
    }

    /// # Safety
    /// The ring is ready, and `reader` is a copy of the link's.
    #[inline(always)]
    unsafe fn offer_ready<const LONGEST: usize, R>(
        &mut self,
        mut reader: Reader,
        take: impl FnOnce(&Header, &[u8], &mut Sender<'_>) -> Option<R>,
    ) -> Option<R> {
        let (rx, peer) = (&*self.rx, &*self.peer);
        if !self.behind {
            // A lone frame's successors are not written yet, but it is likely to be answered, and
            // the answer's lines can be on its way here meanwhile.
            prefetch_to_write(self.tx.ring.line(self.writer.position()));
            self.next_out.lines(self.writer.position(), prefetch_to_write);
            self.tempo.heard = true;
        }
        let (writer, wake_due) = (&mut self.writer, &mut self.wake_due);
        let mut back = Sender { tx: &self.tx, writer, peer, bell: self.bell, wake_due };
        // SAFETY: the ring is ready, and only this link reads it. The cell, and the body that it
        // names, are ours until the reader advances. The cell's layout aligns the header.
        let (taken, len) = unsafe {
            reader.read(
                &rx.ring,
                #[inline(always)]
                |frame| {
                    // Otherwise the writer may be there yet, and would have to fetch the line again.
                    if (*frame).len.backed_up() {
                        prefetch(rx.ring.line(reader.position().wrapping_add(READ_AHEAD)));
                    }
                    let body = body_of(frame, LONGEST, rx, peer)?;
                    let taken = take(&*header_of(frame), body, &mut back)?;
                    if body.len() > INLINE {
                        let next = (*frame).body.place.next as usize;
                        if let Some(next) = locate(rx, peer, next, body.len()) {
                            let cell = reader.position().wrapping_add(1);
                            self.next_in = Forecast::new(cell, next, body.len());
                        }
                        if can_evict() && self.eviction.follows(body.len(), ticks) {
                            evict(body);
                        }
                    }
                    Some((taken, body.len()))
                },
            )
        }?;
        let returned = reader.advance(&rx.ring, len > INLINE);
        (self.reader, self.behind) = (reader, true);
        if returned {
            let waits = &rx.signals.0.writer_waits;
            self.wake_due |= waits.load(Ordering::Relaxed) && waits.swap(false, Ordering::Relaxed);
        }
        Some(taken)
    }

    /// Delivers a batch of frames from a ring that is ready. Returns false if the first is corrupt.
    #[inline(always)]
    pub fn drain(&mut self, index: LinkIndex, sink: &mut impl Sink, lazily: bool) -> bool {
        let skimmed = sink.skim(index, self.slot, self);
        if skimmed && lazily {
            return true;
        }
        self.deliver_each(index, sink, lazily) || skimmed
    }

    #[inline(never)]
    fn deliver_each(&mut self, index: LinkIndex, sink: &mut impl Sink, lazily: bool) -> bool {
        // The cell after a lone frame is still the writer's, and fetching it would delay the answer.
        let (slot, lone) = (self.slot, !self.behind);
        for delivered in 0..BATCH {
            let written = self.writer.position();
            let sated = self.offer::<LANE, _>(
                #[inline(always)]
                |header, body, back| {
                    sink.frame_with_way_back(index, slot, header, body, back);
                    Some(sink.sated())
                },
            );
            if self.writer.position() != written {
                self.note_speech();
            }
            if sated.is_none_or(|sated| (sated || lone) && lazily) {
                return sated.is_some() || delivered > 0;
            }
        }
        true
    }
}

impl Ring for Link {
    #[inline(always)]
    fn next_header(&self) -> Option<Header> {
        // SAFETY: the ring is ready, and only this link reads it.
        self.is_ready().then(|| unsafe {
            let short = |frame: *const Frame| (*frame).len.bytes() <= INLINE;
            self.reader.read(&self.rx.ring, |frame| short(frame).then(|| *header_of(frame)))
        })?
    }

    #[inline(always)]
    fn offer_short<R>(&mut self, take: impl FnOnce(&Header, &[u8]) -> Option<R>) -> Option<R> {
        self.offer::<INLINE, _>(
            #[inline(always)]
            |header, body, _| take(header, body),
        )
    }
}

#[inline(always)]
fn header_of(frame: *const Frame) -> *const Header {
    frame.wrapping_byte_add(offset_of!(Frame, header)).cast()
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
unsafe fn body_of<'a>(
    frame: *const Frame,
    longest: usize,
    pair: &'a Pair,
    home: &'a Home,
) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise, and `locate` checks the bounds.
    unsafe {
        let len = (*frame).len.bytes();
        let start = if len <= INLINE {
            (&raw const (*frame).body.inline).cast()
        } else if len <= longest.min(LANE) {
            locate(pair, home, (*frame).body.place.offset as usize, len)?.cast_const()
        } else {
            return None;
        };
        Some(slice::from_raw_parts(start, len))
    }
}
