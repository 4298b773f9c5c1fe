//! When to look for the answer in a quick conversation.
//!
//! A look at a cell that is not written yet takes its line from the writer, which has to fetch it
//! back before the reader can fetch it again. A first look that comes just after the write saves
//! that trip. So a link times its turns, now and then with another pause before that look, and keeps
//! the pause that was quicker. Times are in [ticks](crate::hint::ticks).

use super::layout::CELLS;

/// Some lines travel faster than others, so turns are timed by whole laps of the ring.
const LAP: u32 = CELLS as u32;
const LAPS_PER_TRIAL: u32 = 6;
/// About a microsecond. A slower turn has little to gain, and is seldom steady.
const SLOWEST: u32 = 3000;
/// This much of a pause is waited out on the spot, as the next poll would come too late.
const LAST_STRETCH: u32 = 320;

#[derive(Default)]
pub struct Tempo {
    /// A frame has come since this side last spoke, so its next one starts a turn.
    pub heard: bool,
    /// The ring is not to be looked at yet.
    pausing: bool,
    spoke_at: u32,
    /// In force for this lap.
    pause: u32,
    turns: u32,
    lap_began: u32,
    /// The pause between trials, and its turns in the last two laps.
    usual: u32,
    usual_turns: [u32; 2],
}

impl Tempo {
    /// This side has answered what it heard. Returns whether a pause begins.
    #[inline(always)]
    pub fn take_turn(&mut self, clock: impl Fn() -> u32) -> bool {
        self.turns = self.turns.wrapping_add(1);
        if self.turns.is_multiple_of(LAP) {
            self.end_lap(clock());
        }
        (self.heard, self.pausing) = (false, self.pause > 0);
        if self.pausing {
            self.spoke_at = clock();
        }
        self.pausing
    }

    /// False while there is time for other work first. It calls `on_time` as a pause ends.
    #[inline(always)]
    pub fn allows_look(&mut self, clock: impl Fn() -> u32, on_time: impl Fn()) -> bool {
        while self.pausing {
            let left = self.pause.saturating_sub(clock().wrapping_sub(self.spoke_at));
            if left > LAST_STRETCH {
                return false;
            }
            if left == 0 {
                self.pausing = false;
                on_time();
            }
        }
        true
    }

    #[cold]
    fn end_lap(&mut self, now: u32) {
        let turn = now.wrapping_sub(std::mem::replace(&mut self.lap_began, now)) / LAP;
        if self.pause == self.usual {
            self.usual_turns = [turn, self.usual_turns[0]];
        }
        // An interruption can only lengthen a lap.
        let usual_turn = self.usual_turns[0].min(self.usual_turns[1]);
        // A pause has to win clearly over none, as the conversation may change.
        let handicapped = |pause: u32, turn: u32| if pause > 0 { turn + turn / 32 } else { turn };
        if usual_turn > SLOWEST {
            self.usual = 0;
        } else if handicapped(self.pause, turn) + turn / 64 < handicapped(self.usual, usual_turn) {
            (self.usual, self.usual_turns) = (self.pause, [turn; 2]);
        }
        let lap = self.turns / LAP;
        self.pause = match lap.is_multiple_of(LAPS_PER_TRIAL) && usual_turn <= SLOWEST {
            true => self.challenger(lap / LAPS_PER_TRIAL, usual_turn),
            false => self.usual,
        };
    }

    /// Pauses that are far too short are all alike, so small steps cannot lead away from none.
    fn challenger(&self, trial: u32, turn: u32) -> u32 {
        match (self.usual, trial % 5) {
            (0, step) => turn * (4 + step) / 16,
            (_, 0) => 0,
            (usual, 1) => usual + turn / 32,
            (usual, 2) => usual.saturating_sub(turn / 32),
            (usual, 3) => usual + turn / 12,
            (usual, _) => usual.saturating_sub(turn / 12),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Converses for `laps`, where a turn takes `turn(pause)`. Returns the mean of the last ten.
    fn converse(tempo: &mut Tempo, now: &Cell<u32>, laps: u32, turn: impl Fn(u32) -> u32) -> u32 {
        let clock = || now.replace(now.get().wrapping_add(5));
        let mut take_turn = || {
            let start = now.get();
            tempo.take_turn(clock);
            while !tempo.allows_look(clock, || ()) {}
            let length = turn(now.get().wrapping_sub(start));
            now.set(start.wrapping_add(length));
            length
        };
        (0..(laps - 10) * LAP).for_each(|_| _ = take_turn());
        (0..10 * LAP).map(|_| take_turn()).sum::<u32>() / (10 * LAP)
    }

    #[test]
    fn the_pause_follows_the_conversation() {
        let (mut tempo, now) = (Tempo::default(), Cell::new(u32::MAX - 1_000_000));
        let answer_after = |work| move |pause| if pause < work { work + 1000 } else { pause + 500 };
        assert!(converse(&mut tempo, &now, 200, answer_after(600)) < 1250);
        assert!(converse(&mut tempo, &now, 200, answer_after(300)) < 950);
        converse(&mut tempo, &now, 60, |pause| pause + 200);
        assert_eq!(tempo.usual, 0, "the answers are there at once");
    }

    #[test]
    fn a_slow_conversation_has_no_pause() {
        let (mut tempo, now) = (Tempo::default(), Cell::new(0));
        converse(&mut tempo, &now, 60, |pause| {
            assert_eq!(pause, pause.min(5));
            2 * SLOWEST
        });
    }

    #[test]
    fn a_clock_that_stands_still_never_pauses() {
        let mut tempo = Tempo::default();
        assert!((0..100 * LAP).all(|_| !tempo.take_turn(|| 0) && tempo.allows_look(|| 0, || ())));
    }
}
