//! Collective calls as futures.

use bytemuck::Pod;

use super::{Collective, Group};
use crate::{Error, Payload, Result, Transfer, collective::Call};

impl Group {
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
}
