//! The ranks of a group, and the calls that they have started.

use std::{collections::VecDeque, fmt};

use super::{
    Call, Contexts, Member, Plain,
    failure::{Cause, Failure},
    plan::Setting,
    run::{Halt, Run},
    topology::Topology,
};
use crate::{Completion, Endpoint, Error, Peer, Result};

/// A board takes about as long to set up as it saves on this many short calls.
const BOARD_PRICE: usize = 32;
/// A call saves that much again for each this many bytes.
const BYTES_PER_CALL: usize = 16 << 10;

/// How often a waiting caller looks for the others before it makes a plan.
const LOOKS: u32 = 64;

/// Where [`Team::advance`] has got to.
#[derive(Debug)]
pub enum Progress {
    /// The call with this token is over, and its memory is free. Later calls may be waiting.
    Ended(u64, Result<()>),
    /// Nothing moves until an entry is delivered.
    Waiting,
    /// It waits for a write to shared memory, which makes no entry. Advance again soon, or else
    /// [`park`](Team::park).
    Watching,
    /// There are no calls.
    Idle,
}

/// The collective calls of one group on one endpoint.
///
/// It never blocks or polls. Its driver [starts](Self::start) calls, [delivers](Self::deliver)
/// entries and [advances](Self::advance) it. Calls run one after another, in the order started.
///
/// Once a call has failed, all later ones fail too.
///
/// ```
/// use tagwire::{Endpoint, collective::*};
///
/// let endpoint = Endpoint::builder().build()?;
/// let members = [Member { peer: endpoint.insert(endpoint.address())?, group: 0 }];
/// let mut team = Team::new(&endpoint, 0, members.into(), Contexts { team: 1, ignored: 2 })?;
/// // SAFETY: a barrier has no memory.
/// unsafe { team.start(&Call::Barrier, 0) }?;
/// loop {
///     match team.advance() {
///         Progress::Ended(_, outcome) => break outcome?,
///         Progress::Watching => team.park(),
///         _ => _ = endpoint.wait(None, |entry| if entry.context == 1 { team.deliver(&entry) }),
///     }
/// }
/// # Ok::<(), tagwire::Error>(())
/// ```
pub struct Team {
    run: Run,
    current: Current,
    queue: VecDeque<(Call, u64)>,
    /// What a board would have saved so far. `None` once there is nothing to decide.
    savings: Option<usize>,
}

#[derive(Clone, Copy)]
enum Current {
    Nothing,
    SetUp,
    Call(u64),
}

// SAFETY: its pointers lead to its own memory, and to memory that `start` was promised.
unsafe impl Send for Team {}

impl Team {
    /// A team in which this endpoint is `rank`. Making one sends nothing.
    ///
    /// # Errors
    /// `Invalid` if there is no such rank, or a peer is not in the table.
    pub fn new(
        endpoint: &Endpoint,
        rank: usize,
        members: Box<[Member]>,
        contexts: Contexts,
    ) -> Result<Self> {
        if rank >= members.len() {
            return Err(Error::invalid(format!("there is no rank {rank} among the members")));
        }
        let hosts = members.iter().map(|member| Ok(endpoint.lookup(member.peer)?.host()));
        let topology = Topology::new(rank, hosts.collect::<Result<Vec<_>>>()?.into_iter());
        Ok(Self::with_topology(endpoint, topology, members, contexts))
    }

    pub(super) fn with_topology(
        endpoint: &Endpoint,
        topology: Topology,
        members: Box<[Member]>,
        contexts: Contexts,
    ) -> Self {
        let savings = (topology.locals().len() > 1).then_some(0);
        let run = Run::new(endpoint.clone(), topology, members, contexts);
        Self { run, current: Current::Nothing, queue: VecDeque::new(), savings }
    }

    /// Asks for no more than MPI does, where a dead rank ends the job. A call with a root ends on
    /// each rank once its own part is done, and a block may be shorter than its receiver expects.
    /// All ranks must choose alike.
    #[must_use]
    pub fn relaxed(mut self) -> Self {
        self.run.strict = false;
        self
    }

    /// Adds a call, which [`Self::advance`] will report by `token`.
    ///
    /// # Safety
    /// The call's memory is as [`Call`] describes. It stays valid on every thread, with the inputs
    /// unchanged and the outputs otherwise unused, until the call has ended or the endpoint is
    /// closed. So long the team is not dropped, and it is delivered its own entries only.
    ///
    /// # Errors
    /// `Invalid` for a root, counts or lengths that do not fit. The call then has no effect.
    #[inline]
    pub unsafe fn start(&mut self, call: &Call, token: u64) -> Result<()> {
        call.check(self.run.topology.rank, self.run.topology.size(), self.run.strict)?;
        if self.is_idle() {
            self.begin(call, token);
        } else {
            self.queue.push_back((call.clone(), token));
        }
        Ok(())
    }

    /// Tries to make a short call among the ranks of one host here and now, which is much faster
    /// than [`Self::start`]. It gives the others a microsecond or so to come, unless ranks share
    /// cores (`is_crowded`). Returns whether the call has ended, successfully.
    ///
    /// # Safety
    /// As for [`Self::start`]. If it returns false, the very next use of the team is to start the
    /// same call.
    #[inline(always)]
    pub unsafe fn try_now(&mut self, call: Plain, is_crowded: bool) -> bool {
        let looks = if is_crowded { 0 } else { LOOKS };
        // SAFETY: the caller's promise.
        self.is_idle() && unsafe { self.run.take_shortcut(call, looks) }
    }

    fn begin(&mut self, call: &Call, token: u64) {
        let run = &mut self.run;
        if run.rejoin_plan(call) {
            return self.current = Current::Call(token);
        }
        let (digest, bytes) = call.common(run.topology.size());
        let board = run.board.as_ref().map(|board| (board.layout, board.turn));
        let setting = Setting { topology: &run.topology, board, confirms: run.strict };
        if let Some(savings) = &mut self.savings {
            *savings += 1 + bytes / BYTES_PER_CALL;
            if *savings >= BOARD_PRICE {
                run.program.plan_board(setting);
                run.begin(digest, false);
                self.queue.push_front((call.clone(), token));
                (self.current, self.savings) = (Current::SetUp, None);
                return;
            }
        }
        run.program.plan(setting, call);
        run.begin(digest, true);
        self.current = Current::Call(token);
    }

    /// Takes an entry that has the team's context.
    #[inline]
    pub fn deliver(&mut self, entry: &Completion) {
        self.run.deliver(entry);
    }

    /// Does all that can be done now, up to the end of a call.
    #[inline]
    pub fn advance(&mut self) -> Progress {
        loop {
            if matches!(self.current, Current::Nothing) {
                let Some((call, token)) = self.queue.pop_front() else { return Progress::Idle };
                self.begin(&call, token);
            }
            // SAFETY: promised to `start`.
            match unsafe { self.run.proceed() } {
                Halt::Waiting => return Progress::Waiting,
                Halt::Watching => return Progress::Watching,
                Halt::Done => {}
            }
            if let Current::Call(token) = std::mem::replace(&mut self.current, Current::Nothing) {
                self.run.program.trim();
                return Progress::Ended(token, self.outcome());
            }
        }
    }

    /// After [`Progress::Watching`], arranges for an entry, which also comes if the awaited rank
    /// dies. Advance again before waiting for it.
    pub fn park(&mut self) {
        self.run.park();
    }

    /// Fails the team with `error`, so that its calls end without the other ranks' help. A rank
    /// that still needed this one fails too. A peer that is in the midst of a transfer is
    /// [aborted](Endpoint::abort).
    pub fn give_up(&mut self, error: Error) {
        let rank = self.run.topology.rank as u32;
        self.run.fail(Failure { cause: Cause::GaveUp, rank, error });
        self.run.let_go();
    }

    /// Whether no call is under way.
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.current, Current::Nothing) && self.queue.is_empty()
    }

    /// The team's failure, if it has had one.
    #[inline]
    pub fn outcome(&self) -> Result<()> {
        self.run.failure.as_ref().map_or(Ok(()), |failure| Err(failure.error.clone()))
    }

    /// The peer that the team's failure started with.
    pub(crate) fn culprit(&self) -> Option<Peer> {
        Some(self.run.members.get(self.run.failure.as_ref()?.rank as usize)?.peer)
    }

    /// Changes whenever a call gets further.
    pub(crate) fn position(&self) -> usize {
        self.run.next
    }

    /// Whether the ranks on this host work in shared memory by now.
    pub fn shares_memory(&self) -> bool {
        self.run.board.is_some()
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topology = &self.run.topology;
        f.debug_struct("Team")
            .field("rank", &topology.rank)
            .field("size", &topology.size())
            .finish()
    }
}
