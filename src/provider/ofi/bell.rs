//! When a link rings its peer on the socket.
//!
//! Many providers have nothing to sleep on, and most move only while both sides poll. So a peer
//! that leaves packets unacknowledged is rung, which wakes its progress thread. Its answer shows
//! that it runs: one that answers and never gets the packets is out of the fabric's reach, and one
//! that does not answer is stopped.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_micros(300);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Bell {
    due: Option<Instant>,
    /// The pauses so far since a packet last got through. They leave out any time that either side
    /// was stopped.
    pub fruitless: Duration,
    unanswered: bool,
}

impl Bell {
    /// Called again and again while packets are unacknowledged. Returns whether to ring now.
    #[inline]
    pub fn rings(&mut self, now: Instant) -> bool {
        let pause = self.fruitless.clamp(FIRST_PAUSE, LONGEST_PAUSE);
        if self.unanswered || *self.due.get_or_insert_with(|| now + pause) > now {
            return false;
        }
        (self.due, self.unanswered) = (None, true);
        self.fruitless += pause;
        true
    }

    pub fn on_answer(&mut self) {
        self.unanswered = false;
    }

    #[inline]
    pub fn on_delivery(&mut self) {
        (self.due, self.fruitless) = (None, Duration::ZERO);
    }
}
