//! The collectives that only move bytes.

use super::steps::{Plan, pieces};
use crate::{
    Segment,
    collective::{Blocks, topology::Circle},
};

/// How many children a rank has in a tree for short payloads.
pub const RADIX: usize = 4;
/// A long payload goes down a tree in pieces, so that all levels work at once.
const PIECE: usize = 256 << 10;
/// Likewise between hosts and within them.
const SEGMENT: usize = 4 * PIECE;
/// How many peers a rank deals with at once.
const WINDOW: usize = 32;
/// Up to here, a root is better off sending than meeting the others at the board.
const SHORT: usize = 2048;

/// The children of a node, in a tree whose nodes are numbered level by level.
pub fn children(node: usize, radix: usize, nodes: usize) -> std::ops::Range<usize> {
    (node * radix + 1).min(nodes)..(node * radix + radix + 1).min(nodes)
}

impl Plan<'_> {
    pub(super) fn broadcast(&mut self, root: usize, data: Segment) {
        let topology = self.topology;
        let ((source, index), (host, _)) = (topology.place(root), topology.place(topology.rank));
        let segment = if topology.hosts() == 1 { data.len } else { SEGMENT };
        for data in pieces(data.len, segment).map(|at| data.piece(at, segment)) {
            if host == source {
                self.broadcast_on_host(index, data);
            }
            if let Some(leaders) = topology.leaders() {
                self.broadcast_by_tree(leaders, source, data);
            }
            if host != source {
                self.broadcast_on_host(0, data);
            }
        }
    }

    pub(super) fn broadcast_on_host(&mut self, root: usize, data: Segment) {
        if self.board.is_some() && (self.confirms || data.len > SHORT) {
            return self.broadcast_on_board(root, data);
        }
        self.broadcast_by_tree(self.topology.locals(), root, data);
    }

    pub(super) fn broadcast_by_tree(&mut self, circle: Circle<'_>, root: usize, data: Segment) {
        let nodes = circle.len();
        let radix = if data.len < PIECE { RADIX } else { 2 };
        let node = (circle.me + nodes - root) % nodes;
        let rank = |node| circle.ranks[(node + root) % nodes];
        for piece in pieces(data.len, PIECE).map(|at| data.piece(at, PIECE)) {
            if node > 0 {
                self.recv(rank((node - 1) / radix), piece);
            }
            self.wait();
            children(node, radix, nodes).for_each(|child| self.send(rank(child), piece));
        }
        self.wait();
    }

    pub(super) fn gather(&mut self, root: usize, input: Segment, output: &Blocks) {
        if self.topology.rank == root {
            self.copy(input, output.get(root).start);
            self.with_each_other(|plan, _, from| plan.recv(from as u32, output.get(from)));
        } else {
            self.send(root as u32, input);
            self.wait();
        }
    }

    pub(super) fn scatter(&mut self, root: usize, input: &Blocks, output: Segment) {
        if self.topology.rank == root {
            self.with_each_other(|plan, to, _| plan.send(to as u32, input.get(to)));
            self.copy(input.get(root), output.start);
        } else {
            self.recv(root as u32, output);
            self.wait();
        }
    }

    /// Calls `post` with the ranks that are each distance ahead and behind.
    fn with_each_other(&mut self, mut post: impl FnMut(&mut Self, usize, usize)) {
        let (rank, ranks) = (self.topology.rank, self.topology.size());
        for distance in 1..ranks {
            post(self, (rank + distance) % ranks, (rank + ranks - distance) % ranks);
            if distance % WINDOW == 0 {
                self.wait();
            }
        }
        self.wait();
    }

    pub(super) fn all_to_all(&mut self, input: &Blocks, output: &Blocks) {
        let (rank, ranks) = (self.topology.rank, self.topology.size());
        self.copy(input.get(rank), output.get(rank).start);
        if let Some(len) = input.even_len().filter(|_| self.is_all_on_board()) {
            return self.all_to_all_on_board(input, output, len);
        }
        let in_place = |rank| {
            let block = input.get(rank);
            block.len > 0 && block.start == output.get(rank).start
        };
        let saved = (0..ranks).any(in_place).then(|| {
            let start = self.scratch(input.total(ranks)).start;
            let saved = Blocks::packed(start, (0..ranks).map(|rank| input.get(rank).len));
            (0..ranks).for_each(|rank| self.copy(input.get(rank), saved.get(rank).start));
            saved
        });
        let input = saved.as_ref().unwrap_or(input);
        self.with_each_other(|plan, to, from| {
            plan.recv(from as u32, output.get(from));
            plan.send(to as u32, input.get(to));
        });
    }

    /// Each leader collects its host's blocks, trades them with the others, and hands all out.
    pub(super) fn all_gather(&mut self, input: Segment, output: &Blocks) {
        let topology = self.topology;
        if self.is_all_on_board() {
            return self.all_gather_on_board(input, output);
        }
        let blocks = || topology.by_host.iter().map(|&rank| output.get(rank as usize));
        let mut offsets = std::mem::take(self.offsets);
        offsets.clear();
        offsets.push(0);
        blocks().for_each(|block| offsets.push(offsets[offsets.len() - 1] + block.len));

        // The blocks travel host by host. If that is not how they lie, they are sorted afterwards.
        let all = Segment { start: output.get(0).start, len: offsets[topology.size()] };
        let lie_so = blocks().zip(&offsets).all(|(b, &at)| b.start == all.start.wrapping_add(at));
        let all = if lie_so { all } else { self.scratch(all.len) };
        let stretch = |from: usize, to: usize| all.part(&(offsets[from]..offsets[to]));

        let locals = topology.locals();
        if let Some(leaders) = topology.leaders() {
            let first = topology.span(leaders.me).start;
            self.copy(input, stretch(first, first + 1).start);
            for local in locals.others() {
                self.recv(locals.ranks[local], stretch(first + local, first + local + 1));
            }
            self.wait();
            self.all_gather_by_doubling(leaders, |from, to| {
                stretch(topology.span(from).start, topology.span(to - 1).end)
            });
        } else {
            self.send(locals.ranks[0], input);
            self.wait();
        }
        if locals.len() > 1 {
            self.broadcast_on_host(0, all);
        }
        for (index, block) in blocks().enumerate() {
            self.copy(stretch(index, index + 1), block.start);
        }
        *self.offsets = offsets;
    }

    /// Bruck's algorithm: each round doubles the run of blocks that a member has, from its own on.
    /// A run that wraps around goes as two messages.
    fn all_gather_by_doubling(
        &mut self,
        circle: Circle<'_>,
        blocks: impl Fn(usize, usize) -> Segment,
    ) {
        let (me, members) = (circle.me, circle.len());
        let run = |first: usize, count: usize| {
            let wrapped = (first + count > members).then(|| blocks(0, first + count - members));
            [blocks(first, (first + count).min(members))].into_iter().chain(wrapped)
        };
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < members) {
            let (from, to) = ((me + distance) % members, (me + members - distance) % members);
            let count = distance.min(members - distance);
            run(from, count).for_each(|data| self.recv(circle.ranks[from], data));
            run(me, count).for_each(|data| self.send(circle.ranks[to], data));
            self.wait();
        }
    }
}
