//! Sending bodies that do not fit in a cell, and lending the lanes that carry them.

use std::{io::PipeReader, os::fd::AsFd, slice, time::Duration};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::{
    Shm,
    arena::Arena,
    copier::OWNED_AHEAD,
    courier,
    forecast::Forecast,
    layout::{AREA, INLINE, LANE, LANES, Place},
    link::{Lane, Link, locate},
    sync::{Ordering, fence},
};
use crate::{
    buffer::Buffer,
    frame::{Body, Header},
    hint::prefetch_to_write,
    provider::contract::LinkIndex,
};

/// A lane holds enough of these that its writer and reader seldom wait for each other.
pub const LONGEST_BODY: usize = LANE / 4;
/// A link that sends only bodies up to this long gets by without a lane.
const MODEST: usize = 256;
/// A reader's processor fetches lines past the end of a body. In a conversation it has time to take
/// them from under the next body, which then costs another trip, unless that lies this far on.
const GAP: usize = 512;
/// In a stream, the lines of a short body take several bodies' time to come.
const STREAM_AHEAD: usize = 1024;
/// Lets the two sides of a link without a lane still copy at the same time.
const AREA_PIECE: usize = AREA / 2 / 64 * 64;
/// The reader looks at `writer_waits` without a fence, and so can miss it as it is being set.
const RECHECK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub enum Loan {
    #[default]
    Free,
    To(LinkIndex),
    /// Its link was closed with bodies unread. The pipe hangs up once the peer has let go of them.
    Outstanding(PipeReader),
    /// The same, with no way to learn when.
    WrittenOff,
}

fn has_hung_up(pipe: &PipeReader) -> bool {
    poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

impl Shm {
    pub(super) fn next_piece(
        &mut self,
        index: LinkIndex,
        transfer: &Buffer,
        _left: usize,
    ) -> usize {
        if !self.borrow_lane(index) {
            return AREA_PIECE;
        }
        // The reader starts after the first piece and ends after the last, so a transfer should
        // have several, while each has a fixed cost.
        (transfer.len() / 4).next_power_of_two().clamp(16 << 10, LONGEST_BODY)
    }

    #[inline(never)]
    pub(super) fn send_body(&mut self, index: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        let converses = self.link(index).is_some_and(Link::has_heard_since_last_body);
        let gap =
            if converses && (INLINE + 1..=OWNED_AHEAD).contains(&body.len()) { GAP } else { 0 };
        let Some(offset) = self.find_room(index, body.len(), gap) else {
            let Some(link) = self.link(index) else { return false };
            if !std::mem::replace(&mut link.refused, true) {
                self.refused.push(index);
            }
            return false;
        };
        let link = self.links[index as usize].as_mut().expect("it has room");
        if let Some(offset) = offset {
            let to =
                locate(&link.tx, &self.home, offset as usize, body.len()).expect("it was placed");
            // SAFETY: the arena gave out these bytes, which the reader is done with.
            let to = unsafe { slice::from_raw_parts_mut(to, body.len()) };
            match body.as_slice() {
                Some(bytes) => link.copier.copy(bytes, to),
                None if link.copier.skips(body.len()) => body.copy_to(to),
                None => {
                    // A cursor's small stores would wait for the reader's lines, which are far off.
                    self.packed.resize(self.packed.len().max(body.len()), 0);
                    body.copy_to(&mut self.packed);
                    link.copier.copy(&self.packed[..body.len()], to);
                }
            }
        }
        // The next bodies are likely as long.
        let foretold = (gap > 0).then(|| link.next_place(body.len() + gap));
        let next = foretold.map_or(Place::UNKNOWN, |next| next as u32);
        // SAFETY: the ring has room, and any bytes are valid contents.
        let asleep = unsafe {
            link.sender().publish(*header, body.len(), |contents| match offset {
                Some(offset) => contents.place = Place { offset, next },
                None => body.copy_to(&mut contents.inline),
            })
        };
        link.note_speech();
        if let Some(offset) = offset.filter(|_| link.copier.wants_lines(body.len())) {
            // Owning the next bodies' lines saves them a trip to the reader.
            let len = body.len().next_multiple_of(64);
            let in_stream = || offset as usize + len * (STREAM_AHEAD / len).clamp(1, 4);
            if let Some(at) = locate(&link.tx, &self.home, foretold.unwrap_or_else(in_stream), len)
            {
                let cell = link.writer.position();
                let forecast = Forecast::new(cell, at, len);
                forecast.lines(cell, prefetch_to_write);
                if foretold.is_some() {
                    link.next_out = forecast;
                }
            }
        }
        if asleep {
            self.wake(index);
        }
        true
    }

    /// Makes sure of a cell, and returns the body's offset if it needs one. `gap` stays free behind it.
    #[inline]
    fn find_room(&mut self, index: LinkIndex, len: usize, gap: usize) -> Option<Option<u32>> {
        let link = self.link(index)?;
        if link.writer.free(&link.tx.ring) == 0 && !link.await_room() {
            return None;
        }
        if len <= INLINE {
            return Some(None);
        }
        if len > MODEST {
            self.borrow_lane(index);
        }
        let (link, len) = (self.link(index)?, len + gap);
        let offset = link.place(len).or_else(|| {
            link.refresh();
            link.place(len)
        });
        let offset =
            offset.or_else(|| self.borrow_lane(index).then(|| self.link(index)?.place(len))?)?;
        Some(Some(offset as u32))
    }

    /// Returns whether the link has a lane.
    #[inline]
    fn borrow_lane(&mut self, index: LinkIndex) -> bool {
        self.link(index).is_some_and(|link| link.lane.is_some()) || self.lend(index)
    }

    #[cold]
    fn lend(&mut self, index: LinkIndex) -> bool {
        if self.link(index).is_none() {
            return false;
        }
        let free = self.loans.iter().position(|loan| matches!(loan, Loan::Free));
        let unused = free.map(|index| Lane { index, arena: Arena::new(LANE) });
        let Some(lane) = unused.or_else(|| (0..LANES).find_map(|_| self.recall())) else {
            return false;
        };
        self.loans[lane.index] = Loan::To(index);
        self.link(index).expect("checked above").lane = Some(lane);
        true
    }

    /// Takes back the next lane in turn, if nothing in it is unread.
    fn recall(&mut self) -> Option<Lane> {
        let index = self.next_recall;
        self.next_recall = (index + 1) % LANES;
        match &self.loans[index] {
            &Loan::To(holder) => {
                let holder = self.link(holder).expect("loans end with their links");
                holder.refresh();
                holder.lane.take_if(|lane| lane.arena.is_drained())
            }
            Loan::Outstanding(pipe) if has_hung_up(pipe) => {
                Some(Lane { index, arena: Arena::new(LANE) })
            }
            _ => None,
        }
    }

    pub(super) fn end_loan(&mut self, index: LinkIndex, link: &mut Link) {
        link.refresh();
        let Some(lane) = link.lane.take() else { return };
        self.loans[lane.index] = if lane.arena.is_drained() || link.mailbox.hung_up {
            Loan::Free
        } else {
            std::io::pipe().map_or(Loan::WrittenOff, |(ours, theirs)| {
                match courier::bid_farewell(self.board.socket(index), theirs.as_fd()) {
                    Ok(()) | Err(Errno::PIPE) => Loan::Outstanding(ours),
                    Err(_) => Loan::WrittenOff,
                }
            })
        };
    }

    /// Asks the readers of full rings for a wake-up. Returns the longest safe sleep.
    pub(super) fn await_room(&mut self) -> Option<Duration> {
        let mut limit = None;
        self.refused.retain(|&index| {
            let link = self.links[index as usize].as_mut().expect("refused links are up");
            if !link.tx.signals.0.writer_waits.swap(true, Ordering::Relaxed) {
                limit = limit.or(Some(RECHECK));
            }
            fence(Ordering::SeqCst);
            if link.refresh() {
                (limit, link.refused) = (Some(Duration::ZERO), false);
            }
            link.refused
        });
        limit
    }
}
