//! Whether a link's receipts wait a moment, to share a write with the reply that usually follows.
//!
//! That halves the system calls of a conversation in synchronous sends. If no reply comes and the
//! application stays away, the receipt waits for the progress thread, so a link has to make up for
//! each such delay before it tries again.

use std::time::{Duration, Instant};

/// About what a write costs.
const MOMENT: Duration = Duration::from_micros(5);
/// A long message takes a while to look at and to answer, though far less than it took to come.
const BYTES_PER_NANOSECOND: usize = 8;
/// Prompt replies in a row before receipts wait.
const ESTABLISHED: i32 = 8;

#[derive(Default)]
pub(super) struct Habit {
    /// When the last frame was taken, if it was a receipt.
    receipt_at: Option<Instant>,
    /// How soon a reply to it is prompt.
    moment: Duration,
    /// Whether that one still waits.
    waiting: bool,
    /// Prompt replies, less the moments that were lost in waiting.
    score: i32,
}

impl Habit {
    #[cfg(test)]
    pub fn established() -> Self {
        Self { score: ESTABLISHED, ..Self::default() }
    }

    pub fn is_established(&self) -> bool {
        self.score >= ESTABLISHED
    }

    /// A receipt for about `len` bytes has been written, or else has begun to wait.
    pub fn on_receipt(&mut self, now: Instant, len: usize, waits: bool) {
        self.give_up(|| now);
        self.moment = MOMENT + Duration::from_nanos((len / BYTES_PER_NANOSECOND) as u64);
        (self.receipt_at, self.waiting) = (Some(now), waits);
    }

    /// Any other frame is about to be sent.
    #[inline]
    pub fn on_frame(&mut self, clock: impl Fn() -> Instant) {
        if self.receipt_at.take_if(|at| clock() < *at + self.moment).is_some() {
            (self.score, self.waiting) = (ESTABLISHED.min(self.score + 1), false);
        }
        self.give_up(clock);
    }

    /// Whether a receipt waits, and may go on waiting.
    #[inline]
    pub fn keeps_waiting(&mut self, clock: impl Fn() -> Instant) -> bool {
        if self.waiting && self.receipt_at.is_some_and(|at| clock() >= at + self.moment) {
            self.give_up(clock);
        }
        self.waiting
    }

    /// No reply has come in time.
    #[inline]
    pub fn give_up(&mut self, clock: impl Fn() -> Instant) {
        let Some(at) = self.receipt_at.take() else { return };
        self.score = self.score.min(0);
        if std::mem::take(&mut self.waiting) {
            self.score -= (clock() - at).div_duration_f32(MOMENT) as i32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a receipt and replies after `delay`. Returns whether the receipt waited.
    fn converse(habit: &mut Habit, delay: Duration) -> bool {
        let (start, waits) = (Instant::now(), habit.is_established());
        habit.on_receipt(start, 0, waits);
        assert_eq!(habit.keeps_waiting(|| start), waits);
        assert_eq!(habit.keeps_waiting(|| start + delay), waits && delay < MOMENT);
        habit.on_frame(|| start + delay);
        assert!(!habit.keeps_waiting(|| start + delay));
        waits
    }

    #[test]
    fn receipts_wait_only_where_replies_are_prompt() {
        let mut habit = Habit::default();
        assert!((0..100).all(|_| !converse(&mut habit, 2 * MOMENT)));
        assert_eq!((0..100).filter(|_| converse(&mut habit, MOMENT / 2)).count(), 92);
    }

    #[test]
    fn the_reply_to_a_long_message_may_take_longer() {
        let (mut habit, start) = (Habit::established(), Instant::now());
        habit.on_receipt(start, 256 << 10, true);
        assert!(habit.keeps_waiting(|| start + 4 * MOMENT));
        assert!(!habit.keeps_waiting(|| start + 10 * MOMENT));
    }

    #[test]
    fn a_delay_is_made_up_for_before_the_next() {
        let mut habit = Habit::default();
        let delays = (0..1000).filter(|_| {
            (0..10).for_each(|_| _ = converse(&mut habit, MOMENT / 2));
            converse(&mut habit, 300 * MOMENT)
        });
        assert!((1..=1000 * 10 / 300).contains(&delays.count()));
    }
}
