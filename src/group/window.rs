//! Memory that every rank of a group can read and write.

use std::{fmt, marker::PhantomData};

use bytemuck::Pod;

use super::{
    Group,
    slices::{destination, element_size, filled, source},
};
use crate::{
    Access, Buffer, Error, ErrorKind, Key, Payload, Region, Request, Result, Scope, Target,
    Transfer,
    dispatch::{Flush, Get, Put},
};

/// An array of `T` on each rank of a group, which the others access without that rank's help.
///
/// ```
/// let world = tagwire::join()?;
/// let window = world.window::<u64>(100)?;
/// window.put(0, 10, &[7, 8])?;
/// assert_eq!(window.fetch_add(0, 11, 5)?, 8);
/// window.fence()?;
/// assert_eq!(window.to_vec()?[10..12], [7, 13]);
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// Offsets count elements. An operation that has ended is visible to every rank; operations that
/// overlap in time have no order, and a copy that races a write may be torn. So order them with
/// messages or a [`fence`](Self::fence), or use atomics. As other ranks may write at any time, even
/// this rank's part is only ever copied, never borrowed.
///
/// Dropping the window closes this rank's part at once, and the others' operations on it then fail.
/// End with a `fence`.
///
/// # Errors
/// Every access fails with `Access`, and changes nothing, if it runs past the end of the target.
pub struct Window<T> {
    pub(super) group: Group,
    /// Each rank's key and length.
    parts: Vec<[u64; 2]>,
    _region: Region,
    element: PhantomData<fn(T) -> T>,
}

/// The length that a rank reports if it could not allocate its part.
const FAILED: u64 = u64::MAX;

impl Group {
    /// Makes a window whose part on this rank is `len` zeroed elements. Ranks may differ in `len`,
    /// but not in `T`. *Collective*; if it fails on one rank it fails on all.
    pub fn window<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        let size = element_size::<T>();
        let region = len
            .checked_mul(size)
            .ok_or_else(|| Error::new(ErrorKind::TooLarge, format!("a window of {len} elements")))
            .and_then(|bytes| {
                self.dispatcher.endpoint().allocate(bytes, Access::READ | Access::WRITE)
            });
        let [key, len] = region.as_ref().map_or([0, FAILED], |region| [region.key().0, len as u64]);
        let all = self.everyones([key, len, size as u64])?;
        let region = region?;
        if let Some(rank) = all.iter().position(|part| part[1] == FAILED) {
            let message = format!("rank {rank} could not allocate its part of a window");
            return Err(Error::new(ErrorKind::System, message));
        }
        if let Some(rank) = all.iter().position(|part| part[2] != size as u64) {
            return Err(Error::invalid(format!("rank {rank}'s window has another element type")));
        }
        let parts = all.iter().map(|&[key, len, _]| [key, len]).collect();
        Ok(Window { group: self.clone(), parts, _region: region, element: PhantomData })
    }
}

impl<T: Pod> Window<T> {
    /// The group that made the window.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// How many elements `rank` has, or `None` if there is no such rank.
    pub fn len_at(&self, rank: usize) -> Option<usize> {
        self.parts.get(rank).map(|&[_, len]| len as usize)
    }

    /// Copies `data` to `offset` in `rank`'s part.
    #[inline]
    pub fn put(&self, rank: usize, offset: usize, data: &[T]) -> Result<()> {
        // SAFETY: `data` is borrowed until the put has ended.
        unsafe { self.group.dispatcher.run(self.putting(rank, offset, data)?) }
    }

    /// Fills `buffer` from `offset` in `rank`'s part.
    #[inline]
    pub fn get(&self, rank: usize, offset: usize, buffer: &mut [T]) -> Result<()> {
        // SAFETY: `buffer` is borrowed until the get has ended.
        unsafe { self.group.dispatcher.run(self.getting(rank, offset, buffer)?) }
    }

    /// Copies `data` to `offset` in this rank's part.
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        self.put(self.group.rank, offset, data)
    }

    /// Fills `buffer` from `offset` in this rank's part.
    pub fn read(&self, offset: usize, buffer: &mut [T]) -> Result<()> {
        self.get(self.group.rank, offset, buffer)
    }

    /// A copy of this rank's part.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = vec![T::zeroed(); self.parts[self.group.rank][1] as usize];
        self.read(0, &mut elements).map(|()| elements)
    }

    /// Starts a [`put`](Self::put) in `scope`.
    #[inline]
    pub fn start_put<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        rank: usize,
        offset: usize,
        data: &'scope [T],
    ) -> Result<Request<'scope>> {
        let put = self.putting(rank, offset, data)?;
        // SAFETY: `data` is borrowed for the scope.
        unsafe { scope.start(&self.group.dispatcher, put, Buffer::EMPTY, |_, _| Ok(())) }
    }

    /// Starts a [`get`](Self::get) in `scope`. Waiting for the request gives `buffer` back.
    #[inline]
    pub fn start_get<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        rank: usize,
        offset: usize,
        buffer: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let get @ Get(_, buffer) = self.getting(rank, offset, buffer)?;
        // SAFETY: `buffer` is borrowed for the scope, and handed back only once it is filled.
        unsafe { scope.start(&self.group.dispatcher, get, buffer, |_, buffer| Ok(filled(buffer))) }
    }

    /// [`put`](Self::put) as a future, which gives `data` back.
    #[inline(always)]
    pub fn put_async<B: Payload<Element = T>>(
        &self,
        rank: usize,
        offset: usize,
        data: B,
    ) -> Transfer<B> {
        let put = self.putting(rank, offset, data.elements());
        // SAFETY: a payload's elements stay in place.
        unsafe { Transfer::start(&self.group.dispatcher, put, data, |_, data| Ok(data)) }
    }

    /// [`get`](Self::get) as a future, which gives `buffer` back.
    #[inline(always)]
    pub fn get_async(&self, rank: usize, offset: usize, mut buffer: Vec<T>) -> Transfer<Vec<T>>
    where
        T: Send,
    {
        let get = self.getting(rank, offset, &mut buffer);
        // SAFETY: a vector's elements stay in place.
        unsafe { Transfer::start(&self.group.dispatcher, get, buffer, |_, buffer| Ok(buffer)) }
    }

    /// Waits for every one-sided operation that this process has started on `rank`, those of dropped
    /// futures too, and fails if one did.
    pub fn flush(&self, rank: usize) -> Result<()> {
        let flush = Flush(Some(self.group.member(rank)?.peer));
        // SAFETY: there is no buffer.
        unsafe { self.group.dispatcher.run(flush) }
    }

    /// Like [`flush`](Self::flush), for every rank of the job.
    pub fn flush_all(&self) -> Result<()> {
        // SAFETY: there is no buffer.
        unsafe { self.group.dispatcher.run(Flush(None)) }
    }

    /// Returns once all that any rank started before its own call is visible. *Collective* on the
    /// window's group.
    pub fn fence(&self) -> Result<()> {
        let flushed = self.flush_all();
        flushed.and(self.group.barrier())
    }

    #[inline(always)]
    fn putting(&self, rank: usize, offset: usize, data: &[T]) -> Result<Put> {
        Ok(Put(self.target(rank, offset, data.len())?, source(data)))
    }

    #[inline(always)]
    fn getting(&self, rank: usize, offset: usize, buffer: &mut [T]) -> Result<Get> {
        Ok(Get(self.target(rank, offset, buffer.len())?, destination(buffer)))
    }

    #[inline(always)]
    pub(super) fn target(&self, rank: usize, offset: usize, count: usize) -> Result<Target> {
        let peer = self.group.member(rank)?.peer;
        let [key, len] = self.parts[rank];
        if offset.checked_add(count).is_none_or(|end| end as u64 > len) {
            return Err(outside(rank, offset, count, len));
        }
        Ok(Target { peer, key: Key(key), offset: offset as u64 * size_of::<T>() as u64 })
    }
}

#[cold]
fn outside(rank: usize, offset: usize, count: usize, len: u64) -> Error {
    let message =
        format!("{count} elements at offset {offset} do not fit rank {rank}'s window of {len}");
    Error::new(ErrorKind::Access, message)
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("group", &self.group).finish_non_exhaustive()
    }
}
