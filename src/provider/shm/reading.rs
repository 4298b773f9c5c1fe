//! Which rings a poll reads: the watched ones always, the others when their doorbell rings.

use super::{Shm, sync::Ordering};
use crate::{
    barrier::Scope,
    frame::Header,
    provider::contract::{LinkIndex, Sink, Transport},
};

const MOST_WATCHED: usize = 16;
/// A ring is watched after this many frames by doorbell. Ceasing to watch costs a barrier on every
/// core, so it has to be earned.
const EARN_WATCH: u32 = 16;
const POLLS_PER_ROUND: u32 = 2048;
const ROUNDS_PER_REVIEW: u32 = 32;

impl Shm {
    #[inline(always)]
    pub(super) fn read_watched(&mut self, sink: &mut impl Sink, lazily: bool) -> bool {
        let (mut happened, mut next) = (false, 0);
        while let Some(&index) = self.watched.get(next) {
            next += 1;
            let Some(link) = self.link(index) else { continue };
            if !(if lazily { link.look() } else { link.is_ready() }) {
                link.behind = false;
                continue;
            }
            let sound = link.drain(index, sink, lazily);
            if link.wake_due || !sound {
                self.follow_up(index, sound, sink);
            }
            happened = true;
        }
        happened
    }

    /// Offers the next frame of a watched link to `take`, outside any poll, if its body is at most
    /// `LONGEST`. It waits a moment for one if `lingers`.
    #[inline(always)]
    pub fn offer<const LONGEST: usize, R>(
        &mut self,
        index: LinkIndex,
        lingers: impl FnOnce() -> bool,
        take: impl FnOnce(&Header, &[u8]) -> Option<R>,
    ) -> Option<R> {
        let link = self.link(index).filter(|link| link.watched)?;
        let taken = link.offer_awaited::<LONGEST, _>(
            lingers,
            #[inline(always)]
            |header, body, _| take(header, body),
        )?;
        if link.wake_due {
            link.wake_due = false;
            self.wake(index);
        }
        Some(taken)
    }

    #[cold]
    fn follow_up(&mut self, index: LinkIndex, sound: bool, sink: &mut impl Sink) {
        if self.link(index).is_some_and(|link| std::mem::take(&mut link.wake_due)) {
            self.wake(index);
        }
        if !sound {
            self.report_down(index, "its ring is corrupt", sink);
        }
    }

    #[inline(never)]
    pub(super) fn read_the_rest(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        if std::mem::take(&mut self.dozing) {
            self.home.doorbell.wake_up();
        }
        let mut happened = false;
        if thorough || self.countdown == 0 {
            happened = self.see_to_sockets(sink);
            self.countdown = POLLS_PER_ROUND;
            self.rounds = self.rounds.wrapping_add(1);
            if self.rounds.is_multiple_of(ROUNDS_PER_REVIEW) && self.watched.len() > 1 {
                self.unwatch(|idle| idle);
            }
        }
        let mut rung = std::mem::take(&mut self.unread);
        if self.home.doorbell.is_rung() {
            rung |= self.home.doorbell.answer();
        }
        while rung != 0 {
            for index in (rung.trailing_zeros()..self.links.len() as u32).step_by(64) {
                happened |= self.read_unwatched(index, sink);
            }
            rung &= rung - 1;
        }
        let hurried = self.unread != 0 || self.unfinished();
        self.countdown = if hurried { 0 } else { self.countdown - 1 };
        happened
    }

    fn read_unwatched(&mut self, index: LinkIndex, sink: &mut impl Sink) -> bool {
        let Some(link) = self.links[index as usize].as_deref_mut().filter(|link| !link.watched)
        else {
            return false;
        };
        let ready = link.is_ready();
        let sound = !ready || link.drain(index, sink, false);
        let earned = link.reader.position().wrapping_sub(link.reviewed) >= EARN_WATCH;
        if earned && link.is_watchable() && self.watched.len() < MOST_WATCHED {
            link.watched = true;
            link.rx.signals.0.watched.store(true, Ordering::Relaxed);
            self.watched.push(index);
        } else if link.is_ready() {
            self.unread |= 1 << (index % 64);
        }
        if link.wake_due || !sound {
            self.follow_up(index, sound, sink);
        }
        ready
    }

    /// Hands watched rings back to the doorbell. `picks` is told whether a ring has been idle.
    fn unwatch(&mut self, picks: impl Fn(bool) -> bool) {
        let before = self.watched.len();
        self.watched.retain(|&index| {
            let link = self.links[index as usize].as_mut().expect("watched links are up");
            let position = link.reader.position();
            link.watched = !picks(std::mem::replace(&mut link.reviewed, position) == position);
            if !link.watched {
                link.rx.signals.0.watched.store(false, Ordering::Relaxed);
                self.unread |= 1 << (index % 64);
            }
            link.watched
        });
        if self.watched.len() < before {
            // After this, a frame is either visible or followed by the doorbell.
            Scope::Host.heavy();
        }
    }

    /// Returns whether it is safe to sleep until a socket stirs.
    pub(super) fn stop_reading(&mut self) -> bool {
        self.unwatch(|_| true);
        // An endpoint that sleeps between messages is better off with the doorbell.
        for link in self.links.iter_mut().flatten() {
            link.reviewed = link.reader.position();
        }
        (self.dozing, self.countdown) = (true, 0);
        self.unread == 0 && self.home.doorbell.fall_asleep()
    }
}
