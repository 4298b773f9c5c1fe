//! The receiving end of a lane: it counts frames, drops repeats and puts stripes back in order.

use std::collections::BTreeMap;

use super::{
    lane::KEPT_BYTES,
    wire::{self, Checked, require},
};
use crate::{
    frame::{Header, MAX_BODY},
    provider::Link,
};

const ACK_EVERY: u64 = 32;
/// A frame this long is acknowledged by itself, so that its sender's copies stay few.
const ACK_ALONE: usize = 32 << 10;

#[derive(Default)]
pub struct Inlet {
    /// The link whose frames need only be counted, if there is one.
    plain: Link,
    received: u64,
    others: Option<Box<Others>>,
    moves: u32,
    acknowledges: bool,
    pub ack_due: bool,
}

#[derive(Default)]
struct Others {
    /// The number of the next frame on each link but the plain one.
    positions: Vec<(Link, u64)>,
    /// Frames that overtook others.
    early: BTreeMap<u64, (Header, Box<[u8]>)>,
    early_bytes: usize,
    /// The count that the peer is waiting to hear.
    awaited: u64,
}

fn weight(body: &[u8]) -> usize {
    size_of::<Header>() + body.len()
}

impl Inlet {
    /// Counts a frame that needs no more thought than that.
    #[inline(always)]
    pub fn accept_plainly(&mut self, link: Link) -> bool {
        let plain = link == self.plain;
        self.received += u64::from(plain);
        plain
    }

    /// Counts frames of [`Self::plain_link`].
    #[inline(always)]
    pub fn count_plainly(&mut self, frames: usize) {
        self.received += frames as u64;
    }

    /// The link whose frames [`Self::accept_plainly`] takes, if any.
    #[inline(always)]
    pub fn plain_link(&self) -> Link {
        self.plain
    }

    /// Whether the next frame from `link` is the next of the lane.
    pub fn expects(&self, link: Link) -> bool {
        link == self.plain
            || self.others.as_ref().is_some_and(|it| it.positions.contains(&(link, self.received)))
    }

    /// Counts any other frame, of `len` bytes, and returns whether it is the next. One that is
    /// early must come with its body.
    pub fn accept(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        body: &[u8],
    ) -> Checked<bool> {
        let Some(position) = self.position(link) else { return Ok(false) };
        let number = std::mem::replace(position, position.saturating_add(1));
        if number < self.received {
            self.note(number, len);
            return Ok(false);
        }
        self.take_care();
        if number == self.received {
            self.received += 1;
            self.note(number, len);
            return Ok(true);
        }
        let others = self.others.get_or_insert_default();
        let fits = body.len() == len && others.early_bytes < KEPT_BYTES + MAX_BODY;
        require(fits, "more stripes than it may have on their way")?;
        others.early.entry(number).or_insert_with(|| {
            others.early_bytes += weight(body);
            (*header, body.into())
        });
        Ok(false)
    }

    /// The next frame, if it came early. This counts it.
    pub fn take_early(&mut self) -> Option<(Header, Box<[u8]>)> {
        loop {
            let others = self.others.as_mut()?;
            let first = others.early.first_entry().filter(|first| *first.key() <= self.received)?;
            let (number, (header, body)) = first.remove_entry();
            others.early_bytes -= weight(&body);
            if number == self.received {
                self.received += 1;
                self.note(number, body.len());
                return Some((header, body));
            }
        }
    }

    fn note(&mut self, number: u64, len: usize) {
        self.ack_due |= self.others.as_ref().is_some_and(|others| others.awaited == number + 1);
        self.ack_due |=
            self.acknowledges && (len >= ACK_ALONE || (number + 1).is_multiple_of(ACK_EVERY));
    }

    fn position(&mut self, link: Link) -> Option<&mut u64> {
        let positions = &mut self.others.as_mut()?.positions;
        positions.iter_mut().find(|(of, _)| *of == link).map(|(_, position)| position)
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn on_resume(&mut self, link: Link, header: &Header) -> Checked {
        require(header.first <= self.received, "a lane that resumes past a gap")?;
        let latest = header.id > self.moves;
        self.moves = self.moves.max(header.id);
        self.acknowledges |= header.flags & wire::KEEPS != 0;
        if latest && !self.acknowledges && header.first == self.received {
            // All that was sent before has arrived, so no other link has more.
            (self.plain, self.others) = (link, None);
        } else if latest || self.acknowledges {
            self.place(link, header.first);
        }
        Ok(())
    }

    /// The request may have overtaken stripes.
    pub fn on_drain(&mut self, sent: u64) {
        self.ack_due = true;
        if sent > self.received {
            self.take_care();
            let others = self.others.get_or_insert_default();
            others.awaited = sent;
        }
    }

    pub fn on_skip(&mut self, link: Link, number: u64) {
        self.acknowledges = true;
        self.place(link, number);
    }

    fn place(&mut self, link: Link, number: u64) {
        self.take_care();
        match self.position(link) {
            Some(position) => *position = number,
            None => self.others.get_or_insert_default().positions.push((link, number)),
        }
    }

    /// Makes every frame go through [`Self::accept`].
    pub fn take_care(&mut self) {
        let plain = std::mem::take(&mut self.plain);
        if plain.is_some() {
            self.place(plain, self.received);
        }
    }

    /// The provider may reuse the link's index.
    pub fn forget(&mut self, link: Link) {
        if self.plain == link {
            self.plain = Link::NONE;
        } else if let Some(others) = &mut self.others {
            others.positions.retain(|(of, _)| *of != link);
        }
    }
}
