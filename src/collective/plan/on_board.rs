//! The algorithms among the ranks of one host: each fills its slab, all meet, each reads the rest.

use super::{
    job::{Job, Share, cell},
    steps::{Plan, Step, pieces, within},
};
use crate::{
    Segment,
    collective::{
        Blocks,
        board::{Grid, Others},
        topology::Circle,
    },
};

/// Up to this many bytes from all ranks together, a call has one meeting: each rank folds them all.
pub const ONE_MEETING: usize = 32 << 10;

/// From this many bytes on, a pair is better off folding half each: it reads its input only once.
const WORTH_HALVING: usize = 48 << 10;
/// So much of its input, and both slabs, stay in a core's own cache until the result is written.
const PAIR_CHUNK: usize = 128 << 10;

impl Plan<'_> {
    #[inline]
    fn capacity(&self) -> usize {
        self.board.expect("there is a board").0.capacity
    }

    /// The most that a slab holds for each rank.
    fn cell_capacity(&self) -> usize {
        self.board.expect("there is a board").0.cell_capacity()
    }

    /// The slabs of the next meeting, for payloads of up to `len` bytes.
    #[inline]
    fn slabs(&self, len: usize) -> Others {
        let (layout, turn) = self.board.expect("there is a board");
        layout.payloads(turn + 1, len)
    }

    /// The slabs of the next meeting, as cells of `each` bytes.
    fn grid(&self, each: usize) -> Grid {
        let (layout, turn) = self.board.expect("there is a board");
        layout.grid(turn + 1, each)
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
        let most = self.cell_capacity();
        for at in pieces(len, most) {
            let each = most.min(len - at);
            let grid = self.grid(each);
            for to in locals.others() {
                self.copy(input.get(to).piece(at, most), grid.cell(locals.me, to, each).start);
            }
            self.meet();
            for from in locals.others() {
                self.copy(grid.cell(from, locals.me, each), output.get(from).piece(at, most).start);
            }
        }
    }

    #[inline]
    pub(super) fn reduce_on_board(&mut self, locals: Circle<'_>, job: Job, share: Share<'_>) {
        let (ranks, len) = (locals.len(), job.input.len);
        if matches!(share, Share::Parts(_)) {
            return self.reduce_parts_on_board(locals, job, share);
        }
        if ranks == 2 && len >= WORTH_HALVING && matches!(share, Share::All) {
            return self.all_reduce_in_halves(locals, job);
        }
        if ranks > 2 && ranks * len > ONE_MEETING {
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
                self.fold(job.fold(locals, &range, slabs, job.result(&range).start));
            }
        }
    }

    fn reduce_parts_on_board(&mut self, locals: Circle<'_>, job: Job, share: Share<'_>) {
        let (ranks, len) = (locals.len(), job.input.len);
        let longest = share.longest(ranks, len);
        let each = self.cell_capacity().min(longest);
        for at in pieces(longest, each) {
            let stretch = |rank| within(&share.of(rank, len).unwrap_or_default(), at, each);
            let grid = self.grid(each);
            for to in locals.others() {
                self.copy(job.input.part(&stretch(to)), grid.cell(locals.me, to, 0).start);
            }
            self.meet();
            let own = stretch(locals.me);
            self.fold(job.fold(locals, &own, grid.inbox(locals.me), job.result(&own).start));
        }
    }

    /// Each of a pair folds half of each chunk, and returns the result in the lines that it came in.
    fn all_reduce_in_halves(&mut self, locals: Circle<'_>, job: Job) {
        let (me, other, len) = (locals.me, 1 - locals.me, job.input.len);
        let most = PAIR_CHUNK.min(2 * self.capacity());
        for chunk in pieces(len, most).map(|at| within(&(0..len), at, most)) {
            let (own, theirs) = (cell(&chunk, 2, me), cell(&chunk, 2, other));
            let slabs = self.slabs(most);
            let relay = slabs.of(other, own.len());
            self.copy(job.input.part(&theirs), slabs.of(me, 0).start);
            self.meet();
            // A copy can write whole lines without fetching them, which a fold cannot.
            let fold = job.fold(locals, &own, slabs, relay.start);
            self.fold(fold.by_one_rank());
            self.copy(relay, job.result(&own).start);
            self.meet();
            self.copy(slabs.of(me, theirs.len()), job.result(&theirs).start);
        }
    }

    /// Each rank folds one cell of each chunk. Its cell to itself is spare, and carries the result
    /// to the next meeting, along with the next chunk.
    fn reduce_cells_on_board(&mut self, locals: Circle<'_>, job: Job, share: Share<'_>) {
        let (me, ranks, len) = (locals.me, locals.len(), job.input.len);
        let each = self.cell_capacity().min(cell(&(0..len), ranks, 0).len());
        let stretch = |at: usize, rank: usize| within(&(0..len), at + rank * each, each);
        let gets = share.of(me, len).is_some();
        let mut last = None;
        for next in pieces(len, ranks * each).map(Some).chain([None]) {
            let grid = self.grid(each);
            for (at, to) in next.iter().flat_map(|&at| locals.others().map(move |to| (at, to))) {
                self.copy(job.input.part(&stretch(at, to)), grid.cell(me, to, 0).start);
            }
            self.meet();
            if let Some(at) = next {
                let own = stretch(at, me);
                let result = self.grid(each).cell(me, me, own.len());
                self.fold(job.fold(locals, &own, grid.inbox(me), result.start));
                if gets {
                    self.copy(result, job.result(&own).start);
                }
            }
            if let Some(at) = std::mem::replace(&mut last, next).filter(|_| gets) {
                for from in locals.others() {
                    let result = job.result(&stretch(at, from));
                    self.copy(grid.cell(from, from, result.len), result.start);
                }
            }
        }
    }
}
