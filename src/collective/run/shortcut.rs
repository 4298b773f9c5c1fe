//! Calls that are one meeting, done with no plan.
//!
//! The time from seeing the others' marks to setting the next adds to every call, and writing and
//! reading steps would double it. Each call here fills and reads the slabs exactly as its plan
//! does, so other ranks may follow the plan, and this one can go over to it at the meeting.

use super::state::Run;
use crate::{
    collective::{
        Call, Plain,
        arithmetic::Fold,
        board::{INLINE, LINE, Others},
        plan::{ONE_MEETING, Setting, Step},
    },
    copy::copy,
    hint::prefetch_to_write,
};

impl Run {
    /// Returns whether the call has ended. If not, this rank may be at its meeting.
    ///
    /// # Safety
    /// The call's memory is valid, and no other is under way.
    #[inline(always)]
    pub unsafe fn take_shortcut(&mut self, call: Plain, looks: u32) -> bool {
        let (Some(board), None) = (&self.board, &self.failure) else { return false };
        let (layout, turn, me) = (&board.layout, board.turn + 1, board.me);
        let ranks = layout.ranks;
        let (digest, bytes) = call.common(ranks);
        if ranks != self.topology.size() || bytes > ONE_MEETING {
            return false;
        }
        let others = || (0..ranks).filter(move |&rank| rank != me);
        // All at once, as the processor takes a while to see a stream. This rank fills them next.
        let fetch_from_partner = |payloads: Others, len: usize| {
            if len > LINE && ranks == 2 {
                let start = payloads.of(1 - me, len).start;
                (0..len).step_by(LINE).for_each(|at| prefetch_to_write(start.wrapping_add(at)));
            }
        };
        // SAFETY: the caller's promise, and the slabs hold more than `ONE_MEETING` bytes.
        unsafe {
            match call {
                Plain::Barrier => return self.meets(digest, 0, looks),
                Plain::AllReduce { reducer, input, output } => {
                    if ranks * bytes > ONE_MEETING || !reducer.divides(bytes) {
                        return false;
                    }
                    let slabs = layout.payloads(turn, bytes);
                    copy(input.start, slabs.of(me, 0).start, bytes);
                    if !self.meets(digest, bytes, looks) {
                        return false;
                    }
                    fetch_from_partner(slabs, bytes);
                    let (Others { first, stride }, own) = (slabs, input.start);
                    let (count, own_index) = (ranks as u32, me as u32);
                    Fold { out: output, own, first, stride, len: bytes, count, own_index, reducer }
                        .run();
                }
                Plain::AllGather { input, output } => {
                    let (slabs, each) = (layout.payloads(turn, input.len), input.len);
                    copy(input.start, slabs.of(me, 0).start, each);
                    copy_unless_in_place(input.start, output.wrapping_add(me * each), each);
                    if !self.meets(digest, each, looks) {
                        return false;
                    }
                    fetch_from_partner(slabs, each);
                    for from in others() {
                        copy(slabs.of(from, 0).start, output.wrapping_add(from * each), each);
                    }
                }
                Plain::AllToAll { input, output, each } => {
                    let grid = layout.grid(turn, each);
                    copy_unless_in_place(
                        input.wrapping_add(me * each),
                        output.wrapping_add(me * each),
                        each,
                    );
                    for to in others() {
                        copy(input.wrapping_add(to * each), grid.cell(me, to, 0).start, each);
                    }
                    if !self.meets(digest, each, looks) {
                        return false;
                    }
                    fetch_from_partner(grid.inbox(me), each);
                    for from in others() {
                        copy(grid.cell(from, me, 0).start, output.wrapping_add(from * each), each);
                    }
                }
            }
        }
        true
    }

    /// Begins a call at its meeting, with `len` bytes for each reader. Returns whether that is over.
    #[inline(always)]
    fn meets(&mut self, digest: u64, len: usize, looks: u32) -> bool {
        self.board.as_mut().expect("there is a board").arrive(digest);
        self.begin(digest, true);
        self.nudge_askers();
        // A look that comes just before the mark takes its line away, and costs two more crossings.
        if len > INLINE {
            std::hint::spin_loop();
        }
        self.at_meeting = !self.board.as_ref().is_some_and(|board| board.watch(digest, looks));
        !self.at_meeting
    }

    /// If a shortcut has left `call` at its meeting, makes the plan that would have led there.
    pub fn rejoin_plan(&mut self, call: &Call) -> bool {
        let Some(board) = self.board.as_ref().filter(|_| self.at_meeting) else { return false };
        let board = Some((board.layout, board.turn - 1));
        self.program.plan(Setting { topology: &self.topology, board, confirms: self.strict }, call);
        let meeting = self.program.steps.iter().position(|step| matches!(step, Step::Meet));
        self.next = meeting.expect("the plan meets too");
        true
    }
}

#[inline(always)]
unsafe fn copy_unless_in_place(from: *mut u8, to: *mut u8, len: usize) {
    if from != to {
        // SAFETY: the caller vouches for both.
        unsafe { copy(from, to, len) };
    }
}
