//! The sequenced stream of frames to and from one peer, which outlives the links under it.
//!
//! Frames carry no numbers: both sides count. Only a move to another link states the count.

use super::wire::{self, Checked, require};
use crate::{
    frame::{Body, FrameQueue, Header},
    provider::{Link, Providers},
};

/// A lane that keeps its frames takes no more bulk data while it holds this much.
const KEPT_BYTES: usize = 4 << 20;
const ACK_EVERY: u64 = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Drain {
    #[default]
    No,
    Due,
    Asked,
}

#[derive(Default)]
pub struct Outlet {
    /// `link`, while a frame may go straight to the provider.
    express: Link,
    link: Link,
    sent: u64,
    acknowledged: u64,
    /// Frames that are sent and kept, then from `unsent` on those that wait.
    queue: FrameQueue,
    unsent: usize,
    moves: u32,
    drain: Drain,
    resume_due: bool,
    /// Whether the move to `link` was asked for.
    leads: bool,
    /// Whether frames are kept until acknowledged, to be sent again if the link breaks.
    pub keeps: bool,
    /// Whether a waiting frame stands for something already reported done.
    pub owes: bool,
}

impl Outlet {
    #[inline]
    pub fn link(&self) -> Link {
        self.link
    }

    /// Whether the lane has ever had a link.
    #[inline]
    pub fn started(&self) -> bool {
        self.moves > 0
    }

    /// The bytes that wait to be sent.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.queue.len() - self.unsent
    }

    /// Whether the lane has a link, and something to say or wait for on it.
    #[inline]
    pub fn stalled(&self) -> bool {
        self.link.is_some() && (self.backlog() > 0 || self.resume_due || self.drain != Drain::No)
    }

    /// Hands a frame straight to the provider, if it can go now.
    #[inline(always)]
    pub fn express(&mut self, providers: &mut Providers, header: &Header, body: &Body<'_>) -> bool {
        let taken = self.express.is_some() && providers.send(self.express, header, body);
        self.sent += u64::from(taken);
        taken
    }

    /// The same, if the link is one of shared memory.
    #[inline(always)]
    pub fn express_locally(
        &mut self,
        providers: &mut Providers,
        header: Header,
        bytes: &[u8],
    ) -> bool {
        let taken = providers.send_locally(self.express, header, bytes);
        self.sent += u64::from(taken);
        taken
    }

    /// Queues a copy of a frame, whose body is at most `MIN_BODY` so that any link can carry it.
    #[inline]
    pub fn queue(&mut self, header: &Header, body: &Body<'_>) {
        self.express = Link::NONE;
        self.queue.push(header, body);
    }

    /// Whether bulk data should be queued, as it must be when frames are kept.
    pub fn has_room_to_keep(&self) -> bool {
        self.keeps && !self.stalled() && self.queue.len() < KEPT_BYTES
    }

    /// Sends what waits, as far as the link takes it. Returns whether anything went.
    #[inline]
    pub fn push_out(&mut self, providers: &mut Providers, sessions: u64) -> bool {
        if self.link.is_none() || (self.resume_due && !self.resume(providers, sessions)) {
            return false;
        }
        if self.drain != Drain::No {
            if self.drain == Drain::Due && self.steer(providers, wire::DRAIN, 0, sessions) {
                self.drain = Drain::Asked;
            }
            return false;
        }
        // A frame sent to a session of unknown number could be sent again to its successor.
        if self.keeps && sessions as u32 == 0 {
            return false;
        }
        let before = self.sent;
        while let Some((header, body, next)) = self.queue.get(self.unsent) {
            let body = Body::of(body).followed(next < self.queue.len());
            if !providers.send(self.link, &header, &body) {
                break;
            }
            self.unsent = next;
            self.sent += 1;
        }
        let emptied = self.backlog() == 0;
        self.owes &= !emptied;
        if !self.keeps {
            self.queue.advance(std::mem::take(&mut self.unsent));
            self.express = if emptied { self.link } else { Link::NONE };
        }
        self.sent != before
    }

    #[cold]
    fn resume(&mut self, providers: &mut Providers, sessions: u64) -> bool {
        let flags = (u8::from(self.keeps) * wire::KEEPS) | (u8::from(self.leads) * wire::FOLLOW);
        let header =
            Header { flags, ..wire::header(wire::RESUME, self.moves, self.sent, sessions) }
                .dispensable(true);
        self.resume_due = !providers.send(self.link, &header, &Body::of(&[]));
        !self.resume_due
    }

    /// Sends a frame that steers the lane, ahead of the backlog.
    pub fn steer(&self, providers: &mut Providers, kind: u8, first: u64, sessions: u64) -> bool {
        self.link.is_some()
            && !self.resume_due
            && providers.send(self.link, &wire::header(kind, 0, first, sessions), &Body::of(&[]))
    }

    /// Stops sending until all that was sent has arrived. Returns whether it has.
    pub fn drain(&mut self) -> bool {
        self.express = Link::NONE;
        if self.drain == Drain::No {
            self.drain = Drain::Due;
        }
        self.acknowledged == self.sent
    }

    pub fn cancel_drain(&mut self) {
        self.drain = Drain::No;
    }

    /// Goes on over `link`, after a drain or a break.
    pub fn move_to(&mut self, link: Link, requested: bool) {
        (self.link, self.express, self.leads) = (link, Link::NONE, requested);
        self.moves += 1;
        self.drain = Drain::No;
        self.resume_due = true;
    }

    /// The link broke: what is kept has to go again.
    pub fn rewind(&mut self) {
        (self.link, self.express) = (Link::NONE, Link::NONE);
        self.owes |= !self.queue.is_empty();
        (self.sent, self.unsent) = (self.acknowledged, 0);
    }

    pub fn on_ack(&mut self, count: u64) -> Checked {
        if !self.keeps {
            require(count <= self.sent, "an acknowledgement of frames never sent")?;
            self.acknowledged = self.acknowledged.max(count);
            return Ok(());
        }
        // After a rewind the peer may have more than has been sent again. It skips those by
        // count, so they must still go; a later acknowledgement covers them.
        while self.acknowledged < count.min(self.sent) {
            let (_, _, next) = self.queue.get(0).expect("sent frames are kept");
            self.queue.advance(next);
            self.unsent -= next;
            self.acknowledged += 1;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Inlet {
    /// `link`, while its frames need only be counted.
    plain: Link,
    link: Link,
    received: u64,
    /// How many of the next frames have arrived before.
    repeats: u64,
    moves: u32,
    acknowledges: bool,
    pub ack_due: bool,
}

impl Inlet {
    /// Counts a frame that needs no more thought than that.
    #[inline(always)]
    pub fn accept_plainly(&mut self, link: Link) -> bool {
        let plain = link == self.plain;
        self.received += u64::from(plain);
        plain
    }

    /// The link whose frames [`Self::accept_plainly`] takes, if any.
    #[inline(always)]
    pub fn plain_link(&self) -> Link {
        self.plain
    }

    /// Whether the next frame from `link` is new.
    pub fn expects(&self, link: Link) -> bool {
        link == self.link && self.repeats == 0
    }

    /// Counts a frame, and returns whether it is new.
    pub fn accept(&mut self, link: Link) -> bool {
        if self.expects(link) {
            self.received += 1;
            self.ack_due |= self.acknowledges && self.received.is_multiple_of(ACK_EVERY);
            return true;
        }
        if link == self.link {
            self.repeats -= 1;
            self.ack_due |= self.repeats.is_multiple_of(ACK_EVERY);
        }
        false
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn on_resume(&mut self, link: Link, header: &Header) -> Checked {
        if header.id <= self.moves {
            return Ok(());
        }
        require(header.first <= self.received, "a lane that resumes past a gap")?;
        self.moves = header.id;
        self.link = link;
        self.repeats = self.received - header.first;
        self.acknowledges = header.flags & wire::KEEPS != 0;
        self.plain = if self.acknowledges || self.repeats > 0 { Link::NONE } else { link };
        Ok(())
    }

    /// Makes every frame go through [`Self::accept`].
    pub fn take_care(&mut self) {
        self.plain = Link::NONE;
    }

    /// The provider may reuse the link's index.
    pub fn forget(&mut self, link: Link) {
        if self.link == link {
            (self.link, self.plain) = (Link::NONE, Link::NONE);
        }
    }
}
