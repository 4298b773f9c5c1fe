//! Shorthands for the usual collective calls.

use bytemuck::Pod;

use super::{Collective, Group};
use crate::{Reduction, Result, Transfer, atomic::Element};

/// Blocking calls with even counts. All are *collective*, and fail as [`Collective`] says, which
/// also has uneven counts, timeouts and the scoped forms.
impl Group {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        Collective::barrier(self).run()
    }

    /// Copies the root's `data` to all.
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// let mut seed = [world.rank() + 7];
    /// world.broadcast(0, &mut seed)?;
    /// assert_eq!(seed, [7]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        Collective::broadcast(self, root, data).run()
    }

    /// Replaces the root's `data` with the reduction of every rank's, element by element.
    pub fn reduce<T: Element>(
        &self,
        root: usize,
        data: &mut [T],
        reduction: Reduction,
    ) -> Result<()> {
        Collective::reduce(self, root, data, reduction).run()
    }

    /// Replaces each rank's `data` with the reduction of every rank's, element by element.
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// let mut totals = [1.0f32, 0.5];
    /// world.all_reduce(&mut totals, tagwire::Reduction::Sum)?;
    /// assert_eq!(totals[0], world.size() as f32);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn all_reduce<T: Element>(&self, data: &mut [T], reduction: Reduction) -> Result<()> {
        Collective::all_reduce(self, data, reduction).run()
    }

    /// [`all_reduce`](Self::all_reduce) as a future, which gives `data` back.
    pub fn all_reduce_async<T: Element>(
        &self,
        data: Vec<T>,
        reduction: Reduction,
    ) -> Transfer<Vec<T>> {
        self.collective_async(data, |group, data| Collective::all_reduce(group, data, reduction))
    }

    /// Gives rank `r` the reduction of block `r` of every `input`.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        reduction: Reduction,
    ) -> Result<()> {
        Collective::reduce_scatter(self, input, output, None, reduction).run()
    }

    /// Copies rank `r`'s `input` to block `r` of every `output`.
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// let mut ranks = vec![0; world.size()];
    /// world.all_gather(&[world.rank()], &mut ranks)?;
    /// assert!(ranks.into_iter().eq(0..world.size()));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn all_gather<T: Pod>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        Collective::all_gather(self, input, output, None).run()
    }

    /// Copies block `s` of rank `r`'s `input` to block `r` of rank `s`'s `output`.
    pub fn all_to_all<T: Pod>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        Collective::all_to_all(self, input, output, None).run()
    }

    /// Copies rank `r`'s `input` to block `r` of the root's `output`. The others' may be empty.
    pub fn gather<T: Pod>(&self, root: usize, input: &[T], output: &mut [T]) -> Result<()> {
        Collective::gather(self, root, input, output, None).run()
    }

    /// Copies block `r` of the root's `input` to rank `r`'s `output`. The others' may be empty.
    pub fn scatter<T: Pod>(&self, root: usize, input: &[T], output: &mut [T]) -> Result<()> {
        Collective::scatter(self, root, input, output, None).run()
    }

    /// Every rank's `value`, in rank order.
    pub(in crate::group) fn everyones<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut values = vec![value; self.size()];
        Collective::all_gather_in_place(self, &mut values, None).run()?;
        Ok(values)
    }
}
