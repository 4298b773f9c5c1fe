//! A collective call on borrowed slices, and the ways to run one.

use std::{fmt, marker::PhantomData, time::Duration};

use bytemuck::Pod;

use super::{Group, slices::element_size};
use crate::{
    Buffer, Error, Payload, Reduction, Request, Result, Scope, Segment, Transfer,
    atomic::Element,
    collective::{Blocks, Call, Member, Reducer},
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

fn source<T: Pod>(data: &[T]) -> Segment {
    Segment { start: data.as_ptr().cast_mut().cast(), len: size_of_val(data) }
}

fn target<T: Pod>(data: &mut [T]) -> Segment {
    Segment { start: data.as_mut_ptr().cast(), len: size_of_val(data) }
}

/// `output`, if it has room for exactly `len` bytes.
fn fitting<T>(output: Segment, len: usize) -> Result<*mut u8> {
    if output.len != len {
        let (has, needs) = (output.len / element_size::<T>(), len / element_size::<T>());
        return Err(Error::invalid(format!("the output has {has} elements and needs {needs}")));
    }
    Ok(output.start)
}

impl Group {
    fn blocks<T>(&self, whole: Segment, counts: Option<&[usize]>) -> Result<Blocks> {
        let (size, ranks) = (element_size::<T>(), self.size());
        let total = whole.len / size;
        let Some(counts) = counts else {
            if !total.is_multiple_of(ranks) {
                let message = format!("{total} elements do not split evenly among {ranks} ranks");
                return Err(Error::invalid(message));
            }
            return Ok(Blocks::even(whole.start, whole.len / ranks));
        };
        let sum = counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
        if (counts.len(), sum) != (ranks, total) {
            return Err(Error::invalid(format!(
                "{} counts that add up to {sum} were given for {ranks} ranks and {total} elements",
                counts.len()
            )));
        }
        Ok(Blocks::packed(whole.start, counts.iter().map(|count| count * size)))
    }

    fn roots_blocks<T>(
        &self,
        root: usize,
        whole: Segment,
        counts: Option<&[usize]>,
    ) -> Result<Blocks> {
        if root == self.rank { self.blocks::<T>(whole, counts) } else { Ok(Blocks::NONE) }
    }

    /// A collective call in place on `data` as a future, which gives `data` back. It is started
    /// here, and goes on if the future is dropped.
    ///
    /// ```
    /// # smol::block_on(async {
    /// use tagwire::Collective;
    ///
    /// let world = tagwire::join()?;
    /// let seed = vec![world.rank() as u64 + 7];
    /// let seed = world.collective_async(seed, |world, seed| Collective::broadcast(world, 0, seed));
    /// assert_eq!(seed.await?, [7]);
    /// # Ok::<(), tagwire::Error>(()) }).unwrap()
    /// ```
    pub fn collective_async<T: Pod + Send>(
        &self,
        mut data: Vec<T>,
        call: impl for<'a> FnOnce(&'a Self, &'a mut [T]) -> Collective<'a>,
    ) -> Transfer<Vec<T>> {
        let Collective { group, call, .. } = call(self, &mut data);
        // SAFETY: a vector's elements stay in place, and the call has nothing else but statics.
        unsafe { (&*(group as *const Self)).transfer(call, data) }
    }

    /// As [`collective_async`](Self::collective_async), with an input and an output.
    ///
    /// ```
    /// # smol::block_on(async {
    /// use tagwire::Collective;
    ///
    /// let world = tagwire::join()?;
    /// let all = world.collective_into_async(vec![1u8], vec![0; world.size()], |world, mine, all| {
    ///     Collective::all_gather(world, mine, all, None)
    /// });
    /// let (_mine, all) = all.await?;
    /// assert!(all.iter().all(|&one| one == 1));
    /// # Ok::<(), tagwire::Error>(()) }).unwrap()
    /// ```
    pub fn collective_into_async<B: Payload, T: Pod + Send>(
        &self,
        input: B,
        mut output: Vec<T>,
        call: impl for<'a> FnOnce(&'a Self, &'a [B::Element], &'a mut [T]) -> Collective<'a>,
    ) -> Transfer<(B, Vec<T>)> {
        let Collective { group, call, .. } = call(self, input.elements(), &mut output);
        // SAFETY: as in `collective_async`.
        unsafe { (&*(group as *const Self)).transfer(call, (input, output)) }
    }

    /// # Safety
    /// The call's memory is valid for as long as `owner` is neither dropped nor used.
    unsafe fn transfer<B: Send>(&self, call: Result<Call>, owner: B) -> Transfer<B> {
        let collect = call.as_ref().map(|call| self.collect(call)).map_err(Error::clone);
        // SAFETY: the caller's promise.
        unsafe { Transfer::start(&self.dispatcher, collect, owner, |_, owner| Ok(owner)) }
    }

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

    /// Ends once every rank has made the call.
    pub fn barrier(group: &'a Group) -> Self {
        Self::new(group, || Ok(Call::Barrier))
    }

    /// Copies the root's `data` to all.
    pub fn broadcast<T: Pod>(group: &'a Group, root: usize, data: &'a mut [T]) -> Self {
        Self::new(group, || Ok(Call::Broadcast { root, data: target(data) }))
    }

    /// Replaces the root's `data` with the reduction of every rank's, element by element.
    pub fn reduce<T: Element>(
        group: &'a Group,
        root: usize,
        data: &'a mut [T],
        reduction: Reduction,
    ) -> Self {
        let input = target(data);
        Self::new(group, || {
            let reducer = Reducer::new(T::TYPE, reduction)?;
            Ok(Call::Reduce { root, reducer, input, output: input.start })
        })
    }

    /// As [`reduce`](Self::reduce), into the root's `output`. The others' may be empty.
    pub fn reduce_into<T: Element>(
        group: &'a Group,
        root: usize,
        input: &'a [T],
        output: &'a mut [T],
        reduction: Reduction,
    ) -> Self {
        let (input, output) = (source(input), target(output));
        Self::new(group, || {
            let output =
                fitting::<T>(output, if root == group.rank { input.len } else { output.len })?;
            Ok(Call::Reduce { root, reducer: Reducer::new(T::TYPE, reduction)?, input, output })
        })
    }

    /// Replaces each rank's `data` with the reduction of every rank's, element by element.
    pub fn all_reduce<T: Element>(
        group: &'a Group,
        data: &'a mut [T],
        reduction: Reduction,
    ) -> Self {
        let input = target(data);
        Self::new(group, || {
            let reducer = Reducer::new(T::TYPE, reduction)?;
            Ok(Call::AllReduce { reducer, input, output: input.start })
        })
    }

    /// As [`all_reduce`](Self::all_reduce), into `output`.
    pub fn all_reduce_into<T: Element>(
        group: &'a Group,
        input: &'a [T],
        output: &'a mut [T],
        reduction: Reduction,
    ) -> Self {
        let input = source(input);
        Self::new(group, || {
            let output = fitting::<T>(target(output), input.len)?;
            Ok(Call::AllReduce { reducer: Reducer::new(T::TYPE, reduction)?, input, output })
        })
    }

    /// Gives rank `r` the reduction of block `r` of every `input`.
    pub fn reduce_scatter<T: Element>(
        group: &'a Group,
        input: &'a [T],
        output: &'a mut [T],
        counts: Option<&[usize]>,
        reduction: Reduction,
    ) -> Self {
        Self::new(group, || {
            let input = group.blocks::<T>(source(input), counts)?;
            let output = fitting::<T>(target(output), input.get(group.rank).len)?;
            Ok(Call::ReduceScatter { reducer: Reducer::new(T::TYPE, reduction)?, input, output })
        })
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), into this rank's own block of `data`.
    pub fn reduce_scatter_in_place<T: Element>(
        group: &'a Group,
        data: &'a mut [T],
        counts: Option<&[usize]>,
        reduction: Reduction,
    ) -> Self {
        Self::new(group, || {
            let input = group.blocks::<T>(target(data), counts)?;
            let output = input.get(group.rank).start;
            Ok(Call::ReduceScatter { reducer: Reducer::new(T::TYPE, reduction)?, input, output })
        })
    }

    /// Copies rank `r`'s `input` to block `r` of every `output`.
    pub fn all_gather<T: Pod>(
        group: &'a Group,
        input: &'a [T],
        output: &'a mut [T],
        counts: Option<&[usize]>,
    ) -> Self {
        Self::new(group, || {
            let output = group.blocks::<T>(target(output), counts)?;
            Ok(Call::AllGather { input: source(input), output })
        })
    }

    /// As [`all_gather`](Self::all_gather), from this rank's own block of `data`.
    pub fn all_gather_in_place<T: Pod>(
        group: &'a Group,
        data: &'a mut [T],
        counts: Option<&[usize]>,
    ) -> Self {
        Self::new(group, || {
            let output = group.blocks::<T>(target(data), counts)?;
            Ok(Call::AllGather { input: output.get(group.rank), output })
        })
    }

    /// Copies block `s` of rank `r`'s `input` to block `r` of rank `s`'s `output`. `counts` are the
    /// input's and the output's; either all ranks give them, or none does.
    pub fn all_to_all<T: Pod>(
        group: &'a Group,
        input: &'a [T],
        output: &'a mut [T],
        counts: Option<(&[usize], &[usize])>,
    ) -> Self {
        let (sent, received) = counts.unzip();
        Self::new(group, || {
            let input = group.blocks::<T>(source(input), sent)?;
            Ok(Call::AllToAll { input, output: group.blocks::<T>(target(output), received)? })
        })
    }

    /// As [`all_to_all`](Self::all_to_all), with each block replaced by the one it is traded for.
    pub fn all_to_all_in_place<T: Pod>(
        group: &'a Group,
        data: &'a mut [T],
        counts: Option<&[usize]>,
    ) -> Self {
        Self::new(group, || {
            let output = group.blocks::<T>(target(data), counts)?;
            Ok(Call::AllToAll { input: output.clone(), output })
        })
    }

    /// Copies rank `r`'s `input` to block `r` of the root's `output`. Only the root's `output` and
    /// `counts` are looked at.
    pub fn gather<T: Pod>(
        group: &'a Group,
        root: usize,
        input: &'a [T],
        output: &'a mut [T],
        counts: Option<&[usize]>,
    ) -> Self {
        Self::new(group, || {
            let output = group.roots_blocks::<T>(root, target(output), counts)?;
            Ok(Call::Gather { root, input: source(input), output })
        })
    }

    /// Copies block `r` of the root's `input` to rank `r`'s `output`. Only the root's `input` and
    /// `counts` are looked at.
    pub fn scatter<T: Pod>(
        group: &'a Group,
        root: usize,
        input: &'a [T],
        output: &'a mut [T],
        counts: Option<&[usize]>,
    ) -> Self {
        Self::new(group, || {
            let input = group.roots_blocks::<T>(root, source(input), counts)?;
            Ok(Call::Scatter { root, input, output: target(output) })
        })
    }
}

impl fmt::Debug for Collective<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Collective").field(&self.call).finish()
    }
}
