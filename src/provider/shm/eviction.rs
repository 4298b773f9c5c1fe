//! Whether a reader drops the bodies that it has read from its cache.
//!
//! The writer has to get those lines back before it reuses them. From a cache that is far off, that
//! is slower than from main memory; from a near one it is faster. The effect shows only a lap of the
//! lane later, so in a quick stream the reader times whole laps, now and then the other way.

use std::ops::RangeInclusive;

use super::{copier::OWNED_AHEAD, layout::LANE};

/// A single line is not worth it, and longer bodies are written without fetching their lines.
const LENGTHS: RangeInclusive<usize> = 65..=OWNED_AHEAD;
const LAPS_PER_TRIAL: u32 = 32;
/// A trial has a lap to take effect, and one that is timed.
const TRIAL_LAPS: u32 = 2;
/// In [ticks](crate::hint::ticks) a body. A slower stream is not waiting for lines.
const SLOWEST: u32 = 2000;

#[derive(Default)]
pub struct Eviction {
    /// The way for this lap, and the way between trials.
    evicts: bool,
    usual: bool,
    /// Of this lap.
    bytes: usize,
    bodies: u32,
    began: u32,
    laps: u32,
    /// The last two, outside trials.
    usual_laps: [u32; 2],
}

impl Eviction {
    /// Counts a body that has been read, and returns whether to evict it.
    #[inline(always)]
    pub fn follows(&mut self, len: usize, clock: impl Fn() -> u32) -> bool {
        if !LENGTHS.contains(&len) {
            return false;
        }
        (self.bytes, self.bodies) = (self.bytes + len, self.bodies + 1);
        if self.bytes >= LANE {
            self.end_lap(clock());
        }
        self.evicts
    }

    #[cold]
    fn end_lap(&mut self, now: u32) {
        let lap = now.wrapping_sub(std::mem::replace(&mut self.began, now));
        if self.evicts == self.usual {
            self.usual_laps = [lap, self.usual_laps[0]];
        }
        // An interruption can only lengthen a lap.
        let usual_lap = self.usual_laps[0].min(self.usual_laps[1]);
        let quick = usual_lap / self.bodies < SLOWEST;
        (self.bytes, self.bodies, self.laps) = (0, 0, (self.laps + 1) % LAPS_PER_TRIAL);
        // Evicting has to win clearly.
        let handicapped = |evicts, lap: u32| u64::from(lap) * if evicts { 9 } else { 8 };
        if !quick {
            self.usual = false;
        } else if self.laps == 0
            && handicapped(self.evicts, lap) < handicapped(self.usual, usual_lap)
        {
            self.usual = self.evicts;
        }
        self.evicts = self.usual != (quick && self.laps >= LAPS_PER_TRIAL - TRIAL_LAPS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The percentage of bodies evicted once settled, if a body takes `costs[evicted a lap ago]`.
    fn share(eviction: &mut Eviction, now: &mut u32, costs: [u32; 2]) -> usize {
        let mut lane = [false; LANE / 1024];
        let mut stream = |laps: usize| {
            let read = |at: &usize| {
                let evicted = &mut lane[at % (LANE / 1024)];
                *now = now.wrapping_add(costs[usize::from(*evicted)]);
                *evicted = eviction.follows(1024, || *now);
                *evicted
            };
            (0..laps * LANE / 1024).filter(read).count() * 100 / (laps * LANE / 1024)
        };
        stream(70);
        stream(320)
    }

    #[test]
    fn bodies_are_evicted_only_while_that_speeds_up_a_quick_stream() {
        let (eviction, now) = (&mut Eviction::default(), &mut (u32::MAX - 1_000_000));
        assert_eq!(share(eviction, now, [800, 550]), 93);
        assert_eq!(share(eviction, now, [300, 400]), 6);
        assert_eq!(share(eviction, now, [800, 780]), 6);
        assert_eq!(share(eviction, now, [8000, 5500]), 0);
    }
}
