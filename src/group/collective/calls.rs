//! Each collective call, from typed slices.

use bytemuck::Pod;

use super::Collective;
use crate::{
    Error, Reduction, Result, Segment,
    atomic::Element,
    collective::{Blocks, Call, Reducer},
    group::{Group, slices::element_size},
};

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
}

impl<'a> Collective<'a> {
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
