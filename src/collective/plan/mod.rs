//! From a call to its steps.
//!
//! Every algorithm here returns with nothing pending, and posts to each peer in the order that the
//! peer posts to it.

mod job;
mod movement;
mod on_board;
mod reduction;
mod steps;

use self::{
    job::{Job, Share},
    steps::Plan,
};
pub(super) use self::{on_board::ONE_MEETING, steps::Step};
use super::{
    Call, Reducer,
    board::{LINE, Layout},
    topology::Topology,
};
use crate::Segment;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "reached by pointer")] [u8; LINE]);

/// Steps, and the memory that they work in. It is reused from call to call.
#[derive(Default)]
pub(super) struct Program {
    pub steps: Vec<Step>,
    scratch: Vec<Line>,
    offsets: Vec<usize>,
}

/// What a team keeps of its scratch memory and its steps between calls.
const KEPT_BYTES: usize = 16 << 20;

/// What a plan depends on besides the call.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub topology: &'a Topology,
    /// With its latest turn.
    pub board: Option<(Layout, u64)>,
    /// Calls with a root end with a barrier, so that every rank hears of a failure.
    pub confirms: bool,
}

impl Program {
    #[inline]
    pub fn plan(&mut self, setting: Setting<'_>, call: &Call) {
        self.write(setting, |plan| plan.call(call));
    }

    pub fn plan_board(&mut self, setting: Setting<'_>) {
        self.write(setting, |plan| plan.set_up_board());
    }

    /// Steps point into the scratch memory, so they are written again if it has to grow.
    #[inline]
    fn write(&mut self, setting: Setting<'_>, algorithm: impl Fn(&mut Plan<'_>)) {
        loop {
            self.steps.clear();
            let Setting { topology, board, confirms } = setting;
            let (steps, offsets) = (&mut self.steps, &mut self.offsets);
            let scratch = self.scratch.as_mut_ptr().cast();
            let mut plan =
                Plan { topology, board, confirms, steps, offsets, scratch, used: 0, needed: 0 };
            algorithm(&mut plan);
            let lines = plan.needed / LINE;
            if lines <= self.scratch.len() {
                return;
            }
            self.scratch = vec![Line([0; LINE]); lines];
        }
    }

    #[inline]
    pub fn trim(&mut self) {
        if self.scratch.len() * LINE + self.steps.capacity() * size_of::<Step>() > KEPT_BYTES {
            *self = Self::default();
        }
    }
}

impl Plan<'_> {
    #[inline]
    fn call(&mut self, call: &Call) {
        let (rank, ranks) = (self.topology.rank, self.topology.size());
        match *call {
            Call::Barrier => self.barrier(),
            Call::AllReduce { reducer, input, output } => {
                self.reduce(Job { reducer, input, output }, Share::All)
            }
            Call::Reduce { root, reducer, input, output } => {
                self.reduce(Job { reducer, input, output }, Share::Root(root));
                self.confirm(self.is_all_on_board());
            }
            Call::ReduceScatter { reducer, input: ref blocks, output } => {
                let input = Segment { start: blocks.get(0).start, len: blocks.total(ranks) };
                let part = |rank| {
                    let block = blocks.get(rank);
                    let start = block.start.addr() - input.start.addr();
                    start..start + block.len
                };
                let output = output.wrapping_sub(part(rank).start);
                self.reduce(Job { reducer, input, output }, Share::Parts(&part));
            }
            Call::Broadcast { root, data } => {
                self.broadcast(root, data);
                self.confirm(self.is_all_on_board());
            }
            Call::AllGather { input, ref output } => self.all_gather(input, output),
            Call::AllToAll { ref input, ref output } => self.all_to_all(input, output),
            Call::Gather { root, input, ref output } => {
                self.gather(root, input, output);
                self.confirm(false);
            }
            Call::Scatter { root, ref input, output } => {
                self.scatter(root, input, output);
                self.confirm(false);
            }
        }
    }

    const NOTHING: Job =
        Job { reducer: Reducer::BYTES, input: Segment::EMPTY, output: std::ptr::null_mut() };

    fn barrier(&mut self) {
        self.reduce(Self::NOTHING, Share::All);
    }

    fn confirm(&mut self, all_have_met: bool) {
        if self.confirms && !all_have_met {
            self.barrier();
        }
    }

    fn set_up_board(&mut self) {
        let input = self.scratch(size_of::<u64>());
        let note = input.start.cast();
        self.steps.push(Step::OpenBoard(note));
        self.broadcast_on_host(0, input);
        self.steps.extend([Step::VisitBoard(note), Step::Wait]);
        // The board follows the answer to a visit, and precedes whatever the leader says next.
        let (locals, nothing) = (self.topology.locals(), Self::NOTHING.input);
        if locals.me == 0 {
            locals.ranks[1..].iter().for_each(|&rank| self.recv(rank, nothing));
            self.wait();
            locals.ranks[1..].iter().for_each(|&rank| self.send(rank, nothing));
        } else {
            self.send(locals.ranks[0], nothing);
            self.recv(locals.ranks[0], nothing);
        }
        self.wait();
        self.steps.push(Step::TakeBoard(note));
        self.reduce_on_host(Job { input, output: input.start, ..Self::NOTHING }, Share::All);
        self.steps.push(Step::SettleBoard(note));
    }
}
