//! Taking one step after another.

use super::state::Run;
use crate::{Key, Segment, collective::plan::Step, copy::copy};

pub enum Halt {
    Done,
    Waiting,
    Watching,
}

impl Run {
    /// # Safety
    /// The program's memory is valid.
    #[inline]
    pub unsafe fn proceed(&mut self) -> Halt {
        while let Some(&step) = self.program.steps.get(self.next) {
            // SAFETY: the caller's promise, and the plan keeps steps that overlap apart.
            unsafe {
                match step {
                    Step::Send(to, data) => self.send(to, data),
                    Step::Recv(from, data) => self.recv(from, data),
                    Step::Wait if !self.has_settled() => return Halt::Waiting,
                    Step::Wait => self.check_filled(),
                    Step::Meet if !self.has_settled() => return Halt::Waiting,
                    Step::Meet if !self.meet() => return Halt::Watching,
                    Step::Meet => {}
                    Step::SettleBoard(note) => self.settle_board(*note != 0),
                    _ if self.failure.is_some() => {}
                    Step::Copy(from, to) => copy(from.start, to, from.len),
                    Step::Fold(fold) => fold.run(),
                    Step::Widen(_, Segment { len: 0, .. }, _) => {}
                    Step::Widen(reducer, from, to) => reducer.widen(from.start, to, from.len),
                    Step::Finish(_, _, Segment { len: 0, .. }) => {}
                    Step::Finish(reducer, from, to) => {
                        reducer.finish(from, to.start, to.len, self.members.len())
                    }
                    Step::OpenBoard(note) => *note = self.open_board(),
                    Step::VisitBoard(note) => self.visit_board(Key(*note)),
                    Step::TakeBoard(note) => *note = self.take_board(Key(*note)).into(),
                }
            }
            self.next += 1;
        }
        Halt::Done
    }
}
