//! A collective call on borrowed slices, and the ways to run one.

mod calls;
mod futures;
mod shorthands;

use std::{fmt, marker::PhantomData, time::Duration};

use super::Group;
use crate::{
    Buffer, Error, Request, Result, Scope,
    collective::{Call, Member},
    dispatch::Collect,
};

/// One rank's part in a collective call, ready to [`run`](Self::run), to [`start`](Self::start) in
/// a scope, or to become a [future](Group::collective_async).
///
/// [`Group`] has shorthands for the blocking calls with even counts. Where a constructor takes
/// `counts`, they are the elements in each rank's block, and `None` means equal blocks.
///
/// ```
/// use tagwire::{Collective, Reduction};
///
/// let world = tagwire::join()?;
/// let counts: Vec<usize> = (1..=world.size()).collect();
/// let mine = vec![world.rank() as u32; world.rank() + 1];
/// let (mut all, mut gradients) = (vec![9; counts.iter().sum()], [0.5f32; 1000]);
/// world.scope(|scope| {
///     Collective::all_gather(&world, &mine, &mut all, Some(&counts)).start(scope)?;
///     Collective::all_reduce(&world, &mut gradients, Reduction::Average).start(scope)?;
///     // Compute here.
///     Ok(())
/// })?;
/// assert_eq!((all[0], gradients[0]), (0, 0.5));
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// All ranks must make the same calls in the same order, in whichever form each likes. Any number
/// may be under way; they run one after another. Every rank gets the same bits, run after run.
///
/// # Errors
/// `Invalid` or `Unsupported` for arguments that do not fit, and the call then has no effect.
/// `PeerLost`, on all the others, if a rank has died or given up. `Invalid` if ranks are seen to
/// make different calls. After those two the outputs are unspecified, and all later collective
/// calls on the group fail too.
#[must_use = "it does nothing until it is run or started"]
pub struct Collective<'a> {
    group: &'a Group,
    call: Result<Call>,
    memory: PhantomData<&'a mut [u8]>,
}

impl Group {
    #[inline]
    fn collect<'a>(&'a self, call: &'a Call) -> Collect<'a, impl Iterator<Item = Member>> {
        let members =
            self.members.iter().map(|member| Member { peer: member.peer, group: member.id });
        Collect {
            dispatcher: &self.dispatcher,
            driver: &self.driver,
            rank: self.rank,
            members,
            call,
        }
    }
}

impl<'a> Collective<'a> {
    /// Blocks until the call has ended.
    #[inline]
    pub fn run(self) -> Result<()> {
        self.run_for(None)
    }

    /// As [`run`](Self::run), but gives up with `TimedOut` after `timeout`. That fails the ranks that
    /// still needed this one, and a rank that a transfer was under way with is
    /// [aborted](Group::abort).
    pub fn run_within(self, timeout: Duration) -> Result<()> {
        self.run_for(Some(timeout))
    }

    #[inline]
    fn run_for(&self, timeout: Option<Duration>) -> Result<()> {
        // SAFETY: the memory is borrowed for `'a`.
        unsafe { self.group.collect(self.call.as_ref().map_err(Error::clone)?).run(timeout) }
    }

    /// Starts the call in `scope`. The progress thread carries it on while the caller computes.
    pub fn start(self, scope: &'a Scope<'a, '_>) -> Result<Request<'a>> {
        let (group, call) = (self.group, self.call?);
        // SAFETY: the memory and the group are borrowed for the scope.
        unsafe {
            scope.start(&group.dispatcher, group.collect(&call), Buffer::EMPTY, |_, _| Ok(()))
        }
    }

    /// A call on raw memory, whose element type need not be known until run time.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tagwire::{Collective, Reduction, Segment, atomic::Type, collective::{Call, Reducer}};
    ///
    /// let world = tagwire::join()?;
    /// let mut tensor = [0u8; 64];
    /// let input = Segment { start: tensor.as_mut_ptr(), len: tensor.len() };
    /// let reducer = Reducer::new(Type::Bf16, Reduction::Sum)?;
    /// let call = Call::AllReduce { reducer, input, output: input.start };
    /// // SAFETY: the tensor outlives the call.
    /// unsafe { Collective::raw(&world, call) }.run_within(Duration::from_secs(60))?;
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    ///
    /// # Safety
    /// The memory is as [`Call`] describes. Until the call has ended it is valid on any thread, the
    /// inputs are unchanged and the outputs are not otherwise used.
    #[inline]
    pub unsafe fn raw(group: &'a Group, call: Call) -> Self {
        Self::new(group, || Ok(call))
    }

    #[inline]
    fn new(group: &'a Group, call: impl FnOnce() -> Result<Call>) -> Self {
        Self { group, call: call(), memory: PhantomData }
    }
}

impl fmt::Debug for Collective<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Collective").field(&self.call).finish()
    }
}
