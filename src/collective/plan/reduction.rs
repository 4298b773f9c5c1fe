//! Reductions: which algorithm, and those that run on messages.
//!
//! Within a host the ranks' elements are always combined in rank order, with or without a board.

use std::ops::Range;

use super::{
    job::{Job, Share, cell},
    movement::{RADIX, children},
    steps::{Plan, Step, pieces, within},
};
use crate::collective::{
    board::{LINE, Others},
    topology::Circle,
};

/// The most that one message of a reduction holds, so that it is still cached when it is folded.
const PIECE: usize = 256 << 10;
/// What the pieces from all members should come to at most.
const INBOX: usize = 4 << 20;
/// With less than this for each member, the number of messages counts more than their bytes.
const WORTH_SPLITTING: usize = 8 << 10;
/// How much of a partial result passes through the stages at a time.
const SEGMENT: usize = 2 << 20;

fn is_for_tree(members: usize, len: usize) -> bool {
    members > RADIX && len < members * WORTH_SPLITTING
}

impl Plan<'_> {
    #[inline]
    pub(super) fn reduce(&mut self, job: Job, share: Share<'_>) {
        let topology = self.topology;
        let (hosts, len) = (topology.hosts(), job.input.len);
        if hosts == 1 {
            self.reduce_on_host(job, share);
        } else if hosts == topology.size() && !is_for_tree(hosts, len) {
            self.reduce_directly(topology.leaders().expect("all lead"), job, share);
        } else {
            let segment = SEGMENT / job.reducer.growth();
            for at in pieces(len, segment) {
                self.scoped(|plan| {
                    plan.reduce_in_stages(job, share, within(&(0..len), at, segment))
                });
            }
        }
    }

    #[inline]
    pub(super) fn reduce_on_host(&mut self, job: Job, share: Share<'_>) {
        let locals = self.topology.locals();
        if self.board.is_some() {
            self.reduce_on_board(locals, job, share);
        } else if locals.len() == 1 {
            self.copy(job.input, job.output);
        } else if matches!(share, Share::All) && is_for_tree(locals.len(), job.input.len) {
            self.reduce_by_tree(locals, locals.len(), job);
        } else {
            self.reduce_directly(locals, job, share);
        }
    }

    /// One segment: to each leader, among the leaders, and back. Only the last stage rounds.
    fn reduce_in_stages(&mut self, job: Job, share: Share<'_>, segment: Range<usize>) {
        let (topology, locals) = (self.topology, self.topology.locals());
        let (reducer, growth) = (job.reducer.partial(), job.reducer.growth());
        let mut input = job.input.part(&segment);
        let total = self.scratch(input.len * growth);
        if growth > 1 {
            self.steps.push(Step::Widen(job.reducer, input, total.start));
            input = total;
        }
        if locals.len() > 1 {
            self.reduce_on_host(Job { reducer, input, output: total.start }, Share::Root(0));
            input = total;
        }

        let clip = |at: usize| at.clamp(segment.start, segment.end);
        let wanted = |rank: u32| {
            share.of(rank as usize, job.input.len).map(|range| clip(range.start)..clip(range.end))
        };
        let Some(leaders) = topology.leaders() else {
            if matches!(share, Share::All) {
                self.broadcast_on_host(0, job.result(&segment));
            } else if let Some(range) = wanted(topology.rank as u32) {
                self.recv(locals.ranks[0], job.result(&range));
                self.wait();
            }
            return;
        };

        let widened = |range: &Range<usize>| {
            (range.start - segment.start) * growth..(range.end - segment.start) * growth
        };
        let wanted_on = |host| {
            let ranges = topology.by_host[topology.span(host)].iter().filter_map(|&r| wanted(r));
            let hull = ranges.reduce(|low, high| low.start..high.end);
            hull.as_ref().map_or(0..0, widened)
        };
        // Hosts' parts may overlap, so what one leader has folded another may have yet to get.
        let total = if matches!(share, Share::Parts(_)) { self.scratch(total.len) } else { total };
        let among_leaders = Job { reducer, input, output: total.start };
        match share {
            _ if is_for_tree(leaders.len(), input.len) => {
                self.reduce_by_tree(leaders, RADIX, among_leaders)
            }
            Share::All => self.reduce_directly(leaders, among_leaders, share),
            Share::Root(root) => {
                self.reduce_directly(leaders, among_leaders, Share::Root(topology.place(root).0))
            }
            Share::Parts(_) => {
                self.reduce_directly(leaders, among_leaders, Share::Parts(&wanted_on))
            }
        }

        let finish = |range: &Range<usize>, to| {
            Step::Finish(job.reducer, total.part(&widened(range)).start, to)
        };
        if let Some(range) = wanted(topology.rank as u32) {
            self.steps.push(finish(&range, job.result(&range)));
        }
        if matches!(share, Share::All) {
            return self.broadcast_on_host(0, job.result(&segment));
        }
        for (rank, range) in locals.ranks[1..].iter().filter_map(|&r| Some((r, wanted(r)?))) {
            let result = self.scratch(range.len());
            self.steps.push(finish(&range, result));
            self.send(rank, result);
        }
        self.wait();
    }

    /// Up a tree and down again, which gives the result to all.
    fn reduce_by_tree(&mut self, circle: Circle<'_>, radix: usize, job: Job) {
        let (whole, below) = (0..job.input.len, children(circle.me, radix, circle.len()));
        let mut partial = job.input;
        if !below.is_empty() {
            let stride = whole.len().next_multiple_of(LINE);
            let inbox = Others { first: self.scratch((below.len() + 1) * stride).start, stride };
            for (index, child) in below.clone().enumerate() {
                self.recv(circle.ranks[child], inbox.of(index + 1, whole.len()));
            }
            self.wait();
            let family = Circle { ranks: &circle.ranks[..=below.len()], me: 0 };
            self.fold(job.fold(family, &whole, inbox, job.output));
            partial = job.result(&whole);
        }
        if circle.me > 0 {
            self.send(circle.ranks[(circle.me - 1) / radix], partial);
            self.wait();
        }
        self.broadcast_by_tree(circle, 0, job.result(&whole));
    }

    /// Whoever folds a stretch gets it straight from every member.
    fn reduce_directly(&mut self, circle: Circle<'_>, job: Job, share: Share<'_>) {
        let (members, len) = (circle.len(), job.input.len);
        let piece = (INBOX / members).clamp(WORTH_SPLITTING, PIECE) / LINE * LINE;
        // A pair sends as much either way, and saves only half the folding.
        let worth = if members > 2 { WORTH_SPLITTING } else { PIECE };
        let splits = len >= members * worth
            && (matches!(share, Share::All) || members > 2 && matches!(share, Share::Root(_)));
        let longest = if splits { len.div_ceil(members) } else { share.longest(members, len) };
        let stride = piece.min(longest.next_multiple_of(LINE));
        let inbox = Others { first: self.scratch(members * stride).start, stride };

        if !splits {
            for at in pieces(longest, piece) {
                let stretch = |member| {
                    let range = within(&share.of(member, len)?, at, piece);
                    (at == 0 || !range.is_empty()).then_some(range)
                };
                self.trade(circle, job, inbox, stretch);
                if let Some(range) = stretch(circle.me) {
                    self.fold(job.fold(circle, &range, inbox, job.result(&range).start));
                }
            }
            return;
        }

        // Each member folds a cell of each chunk, and passes it on along with the next chunk.
        let gets = |member| share.of(member, len).is_some();
        for chunk in pieces(len, members * piece).map(|at| within(&(0..len), at, members * piece)) {
            let cell = |member| cell(&chunk, members, member);
            self.trade(circle, job, inbox, |member| Some(cell(member)));
            let own = cell(circle.me);
            let result =
                if gets(circle.me) { job.result(&own) } else { inbox.of(circle.me, own.len()) };
            self.fold(job.fold(circle, &own, inbox, result.start));
            for member in circle.others() {
                if gets(circle.me) {
                    self.recv(circle.ranks[member], job.result(&cell(member)));
                }
                if gets(member) {
                    self.send(circle.ranks[member], result);
                }
            }
        }
        self.wait();
    }

    /// Sends each member its stretch of the input, and collects this one's.
    fn trade(
        &mut self,
        circle: Circle<'_>,
        job: Job,
        inbox: Others,
        stretch: impl Fn(usize) -> Option<Range<usize>>,
    ) {
        if let Some(own) = stretch(circle.me) {
            for member in circle.others() {
                self.recv(circle.ranks[member], inbox.of(member, own.len()));
            }
        }
        for (member, range) in circle.others().filter_map(|m| Some((m, stretch(m)?))) {
            self.send(circle.ranks[member], job.input.part(&range));
        }
        self.wait();
    }
}
