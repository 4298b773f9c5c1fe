//! The algorithms among the ranks of one host: each fills its slab, all meet, each reads the rest.

use super::{
    Plan, Step, pieces,
    reduction::{Job, Others, Share, cell},
    within,
};
use crate::{
    Segment,
    collective::{Blocks, board::LINE, topology::Circle},
};

/// Up to this many bytes from all ranks together, each rank folds them all rather than meet twice.
const WORTH_SPLITTING: usize = 32 << 10;

impl Plan<'_> {
    #[inline]
    fn capacity(&self) -> usize {
        self.board.expect("there is a board").0.capacity
    }

    /// The most that a slab holds for each rank.
    fn cell_capacity(&self, ranks: usize) -> usize {
        self.capacity() / ranks / LINE * LINE
    }

    /// The slabs of the next meeting, for payloads of up to `len` bytes.
    #[inline]
    fn slabs(&self, len: usize) -> Others {
        let (layout, turn) = self.board.expect("there is a board");
        Others { first: layout.payload(turn + 1, 0, len), stride: layout.stride }
    }

    #[inline]
    fn meet(&mut self) {
        self.board.as_mut().expect("there is a board").1 += 1;
        self.steps.push(Step::Meet);
    }

    pub(super) fn broadcast_on_board(&mut self, root: usize, data: Segment) {
        let (capacity, is_root) = (self.capacity(), self.topology.locals().me == root);
        for piece in pieces(data.len, capacity).map(|at| data.piece(at, capacity)) {
            let slab = self.slabs(piece.len).of(root, piece.len);
            if is_root {
                self.copy(piece, slab.start);
            }
            self.meet();
            if !is_root {
                self.copy(slab, piece.start);
            }
        }
    }

    pub(super) fn all_gather_on_board(&mut self, input: Segment, output: &Blocks) {
        let (capacity, locals) = (self.capacity(), self.topology.locals());
        let longest = (0..locals.len()).map(|rank| output.get(rank).len).max().unwrap_or(0);
        for at in pieces(longest, capacity) {
            let (slabs, own) = (self.slabs(longest), input.piece(at, capacity));
            self.copy(own, slabs.of(locals.me, 0).start);
            self.copy(own, output.get(locals.me).piece(at, capacity).start);
            self.meet();
            for rank in locals.others() {
                let piece = output.get(rank).piece(at, capacity);
                self.copy(slabs.of(rank, piece.len), piece.start);
            }
        }
    }

    pub(super) fn all_to_all_on_board(&mut self, input: &Blocks, output: &Blocks, len: usize) {
        let locals = self.topology.locals();
        let most = self.cell_capacity(locals.len());
        for at in pieces(len, most) {
            let each = most.min(len - at);
            let slabs = self.slabs(locals.len() * each);
            let cell = |from, to: usize| Segment::at(slabs.of(from, 0).start, to * each, each);
            for to in locals.others() {
                self.copy(input.get(to).piece(at, most), cell(locals.me, to).start);
            }
            self.meet();
            for from in locals.others() {
                self.copy(cell(from, locals.me), output.get(from).piece(at, most).start);
            }
        }
    }

    #[inline]
    pub(super) fn reduce_on_board(&mut self, locals: Circle<'_>, job: Job, share: Share<'_>) {
        let (ranks, len) = (locals.len(), job.input.len);
        if matches!(share, Share::Parts(_)) {
            return self.reduce_parts_on_board(locals, job, share);
        }
        if ranks > 2 && ranks * len > WORTH_SPLITTING {
            return self.reduce_cells_on_board(locals, job, share);
        }
        let capacity = self.capacity();
        for range in pieces(len, capacity).map(|at| within(&(0..len), at, capacity)) {
            let slabs = self.slabs(len);
            if !matches!(share, Share::Root(root) if root == locals.me) {
                self.copy(job.input.part(&range), slabs.of(locals.me, 0).start);
            }
            self.meet();
            if share.of(locals.me, len).is_some() && len > 0 {
                self.steps.push(job.fold(locals, &range, slabs, job.result(&range).start));
            }
        }
    }

    fn reduce_parts_on_board(&mut self, locals: Circle<'_>, job: Job, share: Share<'_>) {
        let (ranks, len) = (locals.len(), job.input.len);
        let longest = share.longest(ranks, len);
        let each = self.cell_capacity(ranks).min(longest);
        for at in pieces(longest, each) {
            let stretch = |rank| within(&share.of(rank, len).unwrap_or_default(), at, each);
            let slabs = self.slabs(ranks * each);
            for to in locals.others() {
                let cell = slabs.of(locals.me, 0).start.wrapping_add(to * each);
                self.copy(job.input.part(&stretch(to)), cell);
            }
            self.meet();
            let own = stretch(locals.me);
            let cells = Others { first: slabs.first.wrapping_add(locals.me * each), ..slabs };
            self.steps.push(job.fold(locals, &own, cells, job.result(&own).start));
        }
    }

    /// Each rank folds one cell of each chunk. That cell of its own slab is spare, and carries the
    /// result to the next meeting, along with the next chunk.
    fn reduce_cells_on_board(&mut self, locals: Circle<'_>, job: Job, share: Share<'_>) {
        let (me, ranks, len) = (locals.me, locals.len(), job.input.len);
        let each = self.cell_capacity(ranks).min(cell(&(0..len), ranks, 0).len());
        let cells = |plan: &Self, index: usize| {
            let slabs = plan.slabs(usize::MAX);
            Others { first: slabs.first.wrapping_add(index * each), ..slabs }
        };
        let stretch = |at: usize, rank: usize| within(&(0..len), at + rank * each, each);
        let gets = share.of(me, len).is_some();
        let mut last = None;
        for next in pieces(len, ranks * each).map(Some).chain([None]) {
            if let Some(at) = next {
                for to in locals.others() {
                    self.copy(job.input.part(&stretch(at, to)), cells(self, to).of(me, 0).start);
                }
            }
            let (first, inbox) = (cells(self, 0), cells(self, me));
            self.meet();
            if let Some(at) = next {
                let own = stretch(at, me);
                let result = cells(self, me).of(me, own.len());
                self.steps.push(job.fold(locals, &own, inbox, result.start));
                if gets {
                    self.copy(result, job.result(&own).start);
                }
            }
            if let Some(at) = std::mem::replace(&mut last, next).filter(|_| gets) {
                for from in locals.others() {
                    let result = job.result(&stretch(at, from));
                    let cell = Segment::at(first.of(from, 0).start, from * each, result.len);
                    self.copy(cell, result.start);
                }
            }
        }
    }
}
