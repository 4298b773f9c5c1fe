//! Regions, and access to peers' regions.

use std::{fmt, sync::Arc};

use super::Endpoint;
use crate::{
    atomic::{Op, Type},
    buffer::Buffer,
    engine::{Allocation, Atomic, Mapping, SizeOption},
    error::Result,
    operation::{Access, Key, Options, Peer, Posted, Target},
};

/// Memory that peers may access by its key. Dropping it closes it: no write lands afterwards.
///
/// While any region is open, the progress thread serves peers when the application does not.
pub struct Region {
    endpoint: Endpoint,
    key: Key,
    start: *mut u8,
    len: usize,
    /// Keeps allocated memory mapped even if the endpoint closes first.
    mapping: Option<Arc<Mapping>>,
}

// SAFETY: the pointer is only handed out, never followed.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// What peers name the region by.
    pub fn key(&self) -> Key {
        self.key
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte. Peers may write at any time, so never make a reference from it.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// An allocated region's memory, which outlives the region.
    pub(crate) fn mapping(&self) -> Option<Arc<Mapping>> {
        self.mapping.clone()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !self.endpoint.inner.is_inherited() {
            self.endpoint.engine(|engine| engine.close_region(self.key));
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("key", &self.key).field("len", &self.len).finish()
    }
}

impl Endpoint {
    /// Opens the caller's memory to peers, under `key` or a key never generated before. The memory
    /// stays what it is: nothing is pinned, remapped or shared.
    ///
    /// # Safety
    /// The memory stays valid for the accesses allowed, from any thread, until the region is
    /// dropped or the endpoint closed.
    ///
    /// # Errors
    /// `Busy` if an open region has `key`.
    pub unsafe fn register(
        &self,
        start: *mut u8,
        len: usize,
        access: Access,
        key: Option<Key>,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        let key = self.engine(|engine| unsafe { engine.register(start, len, access, key) })?;
        Ok(Region { endpoint: self.clone(), key, start, len, mapping: None })
    }

    /// Makes a zeroed, page-aligned region that peers on this host map, after which they access it
    /// at the speed of memory.
    ///
    /// # Errors
    /// `System` if there is not enough memory, or no descriptor to spare.
    pub fn allocate(&self, len: usize, access: Access) -> Result<Region> {
        let allocation = Allocation::new(len)?;
        let mapping = allocation.mapping.clone();
        let key = self.engine(|engine| engine.adopt(allocation, len, access))?;
        Ok(Region {
            endpoint: self.clone(),
            key,
            start: mapping.start(),
            len,
            mapping: Some(mapping),
        })
    }

    /// Takes a peer's allocated region out of the endpoint's hands, if it is mapped here by now.
    pub(crate) fn take_mapping(&self, peer: Peer, key: Key) -> Option<Arc<Mapping>> {
        self.engine(|engine| engine.take_mapping(peer, key)).map(Arc::new)
    }

    /// Writes to a peer's region. It ends once the bytes are visible there, or with `Access` and
    /// nothing changed if the key, the rights or the range is wrong.
    ///
    /// # Safety
    /// As for [`Self::send`].
    ///
    /// # Errors
    /// As for [`Self::send`], and `Again` while megabytes of requests wait for the peer.
    #[inline(always)]
    pub unsafe fn put(&self, target: Target, buffer: Buffer, options: Options) -> Result<Posted> {
        self.engine(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |engine| unsafe { engine.put(target, buffer, options) },
        )
    }

    /// Puts a copy of up to [`MAX_INJECT`](crate::limits::MAX_INJECT) bytes. Only a failure writes
    /// an entry.
    ///
    /// # Errors
    /// As for [`Self::put`], and `Again` behind a fence.
    pub fn inject_put(&self, target: Target, bytes: &[u8], options: Options) -> Result<()> {
        self.engine(|engine| {
            engine.inject_with(SizeOption::InjectRma, bytes.len(), options, |engine, options| {
                // SAFETY: a put this short is copied before the call returns.
                unsafe { engine.put(target, bytes.into(), options) }
            })
        })
    }

    /// Reads from a peer's region.
    ///
    /// # Safety
    /// As for [`Self::recv`].
    ///
    /// # Errors
    /// As for [`Self::put`].
    #[inline(always)]
    pub unsafe fn get(&self, target: Target, buffer: Buffer, options: Options) -> Result<Posted> {
        self.engine(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |engine| unsafe { engine.get(target, buffer, options) },
        )
    }

    /// Applies `op` atomically to each element at the target, in posting order. `operands` and
    /// `compare` are copied. The old values go to `result`, unless it is empty. [`Op::Read`] takes
    /// no operands, and only comparing operations take `compare`.
    ///
    /// A misaligned target ends it with `Invalid`.
    ///
    /// # Safety
    /// As for [`Self::recv`], of `result`.
    ///
    /// # Errors
    /// As for [`Self::put`], `Unsupported` for a pair that is not
    /// [`supported`](crate::atomic::supported), and `Invalid` for lengths that do not agree.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    pub unsafe fn atomic(
        &self,
        target: Target,
        op: Op,
        ty: Type,
        operands: &[u8],
        compare: &[u8],
        result: Buffer,
        options: Options,
    ) -> Result<Posted> {
        let call = Atomic { op, ty, operands, compare, result };
        self.engine(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |engine| unsafe { engine.atomic(target, call, options) },
        )
    }

    /// An atomic operation that returns nothing. Only a failure writes an entry.
    ///
    /// # Errors
    /// As for [`Self::atomic`], and `Again` behind a fence.
    pub fn inject_atomic(
        &self,
        target: Target,
        op: Op,
        ty: Type,
        operands: &[u8],
        options: Options,
    ) -> Result<()> {
        let call = Atomic { op, ty, operands, compare: &[], result: Buffer::EMPTY };
        self.engine(|engine| {
            engine.inject_with(SizeOption::InjectAtomic, call.len(), options, |engine, options| {
                // SAFETY: there is no result buffer.
                unsafe { engine.atomic(target, call, options) }
            })
        })
    }

    /// How many elements one atomic operation takes, or `None` if the pair is not supported.
    pub fn atomic_limit(&self, ty: Type, op: Op) -> Option<usize> {
        crate::atomic::supported(ty, op).then(|| self.size(SizeOption::MaxAtomic) / ty.size())
    }

    /// Ends once every earlier one-sided operation on the peer, or on all peers, has ended. It
    /// fails if one has failed since the last flush.
    ///
    /// # Errors
    /// `Invalid` for an unknown peer.
    pub fn flush(&self, peer: Option<Peer>, options: Options) -> Result<Posted> {
        self.engine(|engine| engine.flush(peer, options))
    }
}
