//! Atomics on a window.

use std::slice;

use bytemuck::cast_slice;

use super::{
    Window,
    slices::{destination, filled},
};
use crate::{
    Buffer, Error, Request, Result, Scope, Transfer,
    atomic::{Element, Op},
    dispatch::Atomic,
};

/// Each element is updated atomically with respect to all other atomics on it; an array as a whole
/// is not. One process's atomics on an element apply in the order of its calls. Arrays may have any
/// length, and operands are copied by the call. An operation that is not
/// [`supported`](crate::atomic::supported) on `T` fails with `Unsupported`.
impl<T: Element> Window<T> {
    /// Combines `operands` into the elements from `offset` on.
    ///
    /// ```
    /// use tagwire::atomic::{Op, bf16};
    ///
    /// let weights = tagwire::join()?.window::<bf16>(2)?;
    /// weights.accumulate(0, 0, Op::Sum, &[bf16::ONE, bf16::NEG_ONE])?;
    /// weights.accumulate(0, 0, Op::Max, &[bf16::ZERO; 2])?;
    /// assert_eq!(weights.to_vec()?, [bf16::ONE, bf16::ZERO]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[inline]
    pub fn accumulate(&self, rank: usize, offset: usize, op: Op, operands: &[T]) -> Result<()> {
        let atomic = self.atomic(rank, offset, op, operands, &[], None)?;
        // SAFETY: there is no result, and operands are copied.
        unsafe { self.group.dispatcher.run(atomic) }
    }

    /// Like [`accumulate`](Self::accumulate), and stores the elements' previous values in `old`.
    /// For [`Op::Read`], `operands` is empty.
    #[inline]
    pub fn fetch(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        self.compare(rank, offset, op, operands, &[], old)
    }

    /// Like [`fetch`](Self::fetch), for the operations that [compare](Op::compares).
    ///
    /// ```
    /// use tagwire::atomic::Op;
    ///
    /// let window = tagwire::join()?.window::<i32>(2)?;
    /// let mut old = [9; 2];
    /// // Store 5 wherever the compare value is greater than the element.
    /// window.compare(0, 0, Op::CswapGt, &[5, 5], &[1, -1], &mut old)?;
    /// assert_eq!((old, window.to_vec()?), ([0, 0], vec![5, 0]));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[inline]
    pub fn compare(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
        compare: &[T],
        old: &mut [T],
    ) -> Result<()> {
        let atomic = self.atomic(rank, offset, op, operands, compare, Some(old))?;
        // SAFETY: `old` is borrowed until the atomic has ended.
        unsafe { self.group.dispatcher.run(atomic) }
    }

    /// Reads one element atomically.
    #[inline]
    pub fn load(&self, rank: usize, offset: usize) -> Result<T> {
        self.one(rank, offset, Op::Read, &[], &[])
    }

    /// Writes one element atomically, and returns its previous value.
    #[inline]
    pub fn swap(&self, rank: usize, offset: usize, value: T) -> Result<T> {
        self.one(rank, offset, Op::Write, &[value], &[])
    }

    /// Adds to one element, and returns its previous value.
    #[inline]
    pub fn fetch_add(&self, rank: usize, offset: usize, amount: T) -> Result<T> {
        self.one(rank, offset, Op::Sum, &[amount], &[])
    }

    /// Stores `new` if the element equals `expected`, and returns its previous value either way.
    #[inline]
    pub fn compare_swap(&self, rank: usize, offset: usize, expected: T, new: T) -> Result<T> {
        self.one(rank, offset, Op::Cswap, &[new], &[expected])
    }

    /// Starts an [`accumulate`](Self::accumulate) in `scope`.
    #[inline]
    pub fn start_accumulate<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
    ) -> Result<Request<'scope>> {
        let atomic = self.atomic(rank, offset, op, operands, &[], None)?;
        // SAFETY: there is no result, and operands are copied.
        unsafe { scope.start(&self.group.dispatcher, atomic, Buffer::EMPTY, |_, _| Ok(())) }
    }

    /// Starts a [`fetch`](Self::fetch) in `scope`. Waiting for the request gives `old` back.
    #[inline]
    pub fn start_fetch<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
        old: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        self.start_compare(scope, rank, offset, op, operands, &[], old)
    }

    /// Starts a [`compare`](Self::compare) in `scope`. Waiting for the request gives `old` back.
    #[inline]
    #[expect(clippy::too_many_arguments)]
    pub fn start_compare<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
        compare: &[T],
        old: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let atomic = self.atomic(rank, offset, op, operands, compare, Some(old))?;
        // SAFETY: `old` is borrowed for the scope, and handed back only once it is filled.
        unsafe {
            scope.start(&self.group.dispatcher, atomic, atomic.result, |_, old| Ok(filled(old)))
        }
    }

    /// [`accumulate`](Self::accumulate) as a future.
    ///
    /// Like the other non-blocking atomics, the call itself waits if megabytes of operands are
    /// queued already.
    #[inline]
    pub fn accumulate_async(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
    ) -> Transfer<()> {
        let atomic = self.atomic(rank, offset, op, operands, &[], None);
        // SAFETY: there is no result, and operands are copied.
        unsafe { Transfer::start(&self.group.dispatcher, atomic, (), |_, ()| Ok(())) }
    }

    /// [`fetch`](Self::fetch) as a future, which gives `old` back.
    #[inline]
    pub fn fetch_async(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
        old: Vec<T>,
    ) -> Transfer<Vec<T>> {
        self.compare_async(rank, offset, op, operands, &[], old)
    }

    /// [`compare`](Self::compare) as a future, which gives `old` back.
    #[inline]
    pub fn compare_async(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &[T],
        compare: &[T],
        mut old: Vec<T>,
    ) -> Transfer<Vec<T>> {
        let atomic = self.atomic(rank, offset, op, operands, compare, Some(&mut old));
        // SAFETY: a vector's elements stay in place.
        unsafe { Transfer::start(&self.group.dispatcher, atomic, old, |_, old| Ok(old)) }
    }

    #[inline(always)]
    fn one(&self, rank: usize, offset: usize, op: Op, operand: &[T], compare: &[T]) -> Result<T> {
        let mut old = T::zeroed();
        self.compare(rank, offset, op, operand, compare, slice::from_mut(&mut old)).map(|()| old)
    }

    #[inline(always)]
    fn atomic<'a>(
        &self,
        rank: usize,
        offset: usize,
        op: Op,
        operands: &'a [T],
        compare: &'a [T],
        old: Option<&mut [T]>,
    ) -> Result<Atomic<'a>> {
        let count = old.as_ref().map_or(operands.len(), |old| old.len());
        let takes = |taken| if taken { count } else { 0 };
        let wanted = [takes(op != Op::Read), takes(op.compares())];
        if [operands.len(), compare.len()] != wanted {
            return Err(mismatched(op, count, wanted));
        }
        Ok(Atomic {
            target: self.target(rank, offset, count)?,
            op,
            ty: T::TYPE,
            operands: cast_slice(operands),
            compare: cast_slice(compare),
            result: old.map_or(Buffer::EMPTY, destination),
        })
    }
}

#[cold]
fn mismatched(op: Op, count: usize, [operands, compare]: [usize; 2]) -> Error {
    Error::invalid(format!(
        "{op:?} on {count} elements takes {operands} operands and {compare} compare values"
    ))
}
