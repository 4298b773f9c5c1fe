//! The sequenced stream of frames to and from one peer, which outlives the links under it.
//!
//! Frames carry no numbers: both sides count. Only a move to another link states the count, and a
//! stripe: a long frame that takes another rail.

use super::wire::{self, Checked, require};
use crate::{
    frame::{Body, FrameQueue, Header},
    provider::{Link, Providers, contract::WayBack},
};

/// A lane that keeps its frames takes no more bulk data while it holds this much, and has no more
/// on its way over several rails.
pub const KEPT_BYTES: usize = 4 << 20;
/// Short enough for a kept copy to be sent while it is in cache.
const LONGEST_PIECE: usize = 128 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Drain {
    #[default]
    No,
    Due,
    Asked,
}

/// The links that share a lane's bulk data, its own first.
#[derive(Default)]
struct Stripes {
    /// Each with the number that the peer expects of its next frame, if that is known.
    rails: Vec<(Link, Option<u64>)>,
    turn: usize,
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
    stripes: Option<Box<Stripes>>,
    moves: u32,
    drain: Drain,
    resume_due: bool,
    /// Whether the move to `link` was asked for.
    leads: bool,
    /// Whether frames are kept until acknowledged, to be sent again if the link breaks.
    pub keeps: bool,
    /// Whether a waiting frame stands for something already reported done.
    pub owes: bool,
    /// The logarithm of the longest body that any of the peer's links can carry.
    piece: u8,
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

    pub fn sent(&self) -> u64 {
        self.sent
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

    /// The same, through the way back of `link`, if that is the lane's.
    #[inline(always)]
    pub fn express_back(
        &mut self,
        link: Link,
        back: &mut impl WayBack,
        header: Header,
        bytes: &[u8],
    ) -> bool {
        let taken = link == self.express && back.send(header, bytes);
        self.sent += u64::from(taken);
        taken
    }

    /// Queues a copy of a frame, whose body any link can carry: at most `MIN_BODY`, or
    /// [`Self::piece`] where frames are kept.
    #[inline]
    pub fn queue(&mut self, header: &Header, body: &Body<'_>) {
        self.express = Link::NONE;
        self.queue.push(header, body);
    }

    /// Keeps frames from now on. No link refuses a body of `longest` bytes.
    pub fn start_keeping(&mut self, longest: usize) {
        (self.keeps, self.piece) = (true, longest.min(LONGEST_PIECE).ilog2() as u8);
    }

    /// The length in which bulk data is kept.
    pub fn piece(&self) -> usize {
        1 << self.piece
    }

    /// Shares bulk data with these links, besides the lane's own.
    pub fn set_rails(&mut self, others: &[Link]) {
        if others.is_empty() && self.stripes.is_none() {
            return;
        }
        // Until the first stripe, every frame has taken the lane's own link.
        let own = Stripes { rails: vec![(self.link, Some(self.sent))], turn: 0 };
        let rails = &mut self.stripes.get_or_insert(Box::new(own)).rails;
        let known =
            |&link: &Link| *rails.iter().find(|(of, _)| *of == link).unwrap_or(&(link, None));
        *rails = [self.link].iter().chain(others).map(known).collect();
    }

    /// Gives up the memory of a burst.
    pub fn shrink(&mut self) {
        self.queue.shrink();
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
            if self.drain == Drain::Due && self.steer(providers, wire::DRAIN, self.sent, sessions) {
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
            let taken = match &mut self.stripes {
                None => providers.send(self.link, &header, &body),
                Some(_) if self.unsent >= KEPT_BYTES => false,
                Some(stripes) => {
                    let long = 2 * body.len() >= 1 << self.piece;
                    stripes.send(providers, (self.sent, sessions), &header, &body, long)
                }
            };
            if !taken {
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
        self.stripes = None;
    }

    /// A link that carried stripes is gone, and they with it.
    pub fn lose_stripes(&mut self) {
        let link = self.link;
        if link.is_some() {
            self.rewind();
            self.move_to(link, false);
        }
    }

    /// The link broke: what is kept has to go again.
    pub fn rewind(&mut self) {
        (self.link, self.express) = (Link::NONE, Link::NONE);
        self.stripes = None;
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

impl Stripes {
    /// Sends frame `number`: a long one on the next rail that takes it, others on the first.
    #[inline(never)]
    fn send(
        &mut self,
        providers: &mut Providers,
        (number, sessions): (u64, u64),
        header: &Header,
        body: &Body<'_>,
        long: bool,
    ) -> bool {
        let count = self.rails.len();
        for at in if long { self.turn..self.turn + count } else { 0..1 } {
            let (link, position) = &mut self.rails[at % count];
            let skip = wire::header(wire::SKIP, 0, number, sessions);
            if *position != Some(number)
                && !providers.send(*link, &skip, &Body::of(&[]).followed(true))
            {
                continue;
            }
            let taken = providers.send(*link, header, body);
            *position = Some(number + u64::from(taken));
            if taken {
                self.turn = if long { (at + 1) % count } else { self.turn };
                return true;
            }
        }
        false
    }
}
