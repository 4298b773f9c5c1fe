//! MPI's blocks of any datatype, as plain bytes. Odd layouts are packed here, so that what a rank
//! does never depends on its own datatype.

use std::{
    ffi::{c_int, c_void},
    ops::Range,
    slice,
};

use tagwire::{Cursor, Segment, collective::Blocks};
use tagwire_ompi_host::{Payload, Walk, sys::*};

/// Whether a buffer is `MPI_IN_PLACE`.
#[inline]
pub fn in_place(buffer: *const c_void) -> bool {
    buffer.addr() == 1
}

/// Where a call's blocks lie in the application's memory.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The first block if they are even, and else what their displacements count from.
    first: Payload,
    blocks: usize,
    /// Counts and displacements.
    uneven: Option<(*const c_int, *const c_int)>,
}

/// The bytes of a layout: its own memory, or a packed copy.
pub struct Bytes {
    layout: Layout,
    pub blocks: Blocks,
    copy: Vec<u8>,
}

impl Layout {
    #[inline]
    pub fn even(
        origin: *const c_void,
        count: c_int,
        datatype: *mut ompi_datatype_t,
        blocks: usize,
    ) -> Self {
        Self { first: Payload::new(origin, count as usize, datatype), blocks, uneven: None }
    }

    #[inline]
    pub fn uneven(
        origin: *const c_void,
        (counts, displacements): (*const c_int, *const c_int),
        datatype: *mut ompi_datatype_t,
        blocks: usize,
    ) -> Self {
        Self { uneven: Some((counts, displacements)), ..Self::even(origin, 0, datatype, blocks) }
    }

    pub fn is_even(self) -> bool {
        self.uneven.is_none()
    }

    unsafe fn block(self, index: usize) -> Payload {
        let first = self.first;
        // SAFETY: as for `bytes`.
        unsafe {
            let (count, displacement) = match self.uneven {
                None => (first.count, (index * first.count) as isize),
                Some((counts, places)) => {
                    (*counts.add(index) as usize, *places.add(index) as isize)
                }
            };
            let extent = (*first.datatype).ub - (*first.datatype).lb;
            Payload { origin: first.origin.wrapping_offset(displacement * extent), count, ..first }
        }
    }

    /// A copy holds nothing until it is [packed](Bytes::pack).
    ///
    /// # Safety
    /// The layout is made of a call's arguments, and the bytes are used only within that call.
    #[inline]
    pub unsafe fn bytes(self) -> Bytes {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dense() {
                Some(Segment { start, len }) => {
                    Bytes { layout: self, blocks: Blocks::even(start, len), copy: Vec::new() }
                }
                None => self.scattered_bytes(),
            }
        }
    }

    /// The first block, if they are even and have no gaps.
    ///
    /// # Safety
    /// The layout is made of a call's arguments.
    #[inline(always)]
    pub unsafe fn dense(self) -> Option<Segment> {
        let all = Payload { count: self.first.count * self.blocks, ..self.first };
        // SAFETY: the caller's promise.
        let (start, len) = unsafe { (all.contiguous()?, self.first.size()) };
        self.is_even().then_some(Segment { start, len })
    }

    unsafe fn scattered_bytes(self) -> Bytes {
        // SAFETY: as for `bytes`.
        let blocks = (0..self.blocks).map(|index| unsafe {
            let block = self.block(index);
            (block.contiguous(), block.size())
        });
        if !self.is_even() && blocks.clone().all(|(start, _)| start.is_some()) {
            let segment = |(start, len): (Option<_>, _)| Some(Segment { start: start?, len });
            let blocks = Blocks::listed(blocks.filter_map(segment));
            return Bytes { layout: self, blocks, copy: Vec::new() };
        }
        let lens = blocks.map(|(_, len)| len);
        let mut copy = vec![0; lens.clone().sum()];
        let blocks = match self.uneven {
            None => Blocks::even(copy.as_mut_ptr(), copy.len() / self.blocks),
            Some(_) => Blocks::packed(copy.as_mut_ptr(), lens),
        };
        Bytes { layout: self, blocks, copy }
    }
}

impl Bytes {
    pub fn all(&self) -> Range<usize> {
        0..self.layout.blocks
    }

    pub fn is_empty(&self) -> bool {
        self.all().all(|index| self.blocks.get(index).len == 0)
    }

    /// Each of these blocks that has bytes in the copy.
    #[inline]
    fn copied(&self, range: Range<usize>) -> impl Iterator<Item = (Payload, Segment)> {
        let range = if self.copy.is_empty() { 0..0 } else { range };
        // SAFETY: promised to `bytes`.
        let pair = |index| (unsafe { self.layout.block(index) }, self.blocks.get(index));
        range.map(pair).filter(|(_, bytes)| bytes.len > 0)
    }

    /// Brings these blocks of the copy up to date.
    #[inline]
    pub fn pack(&self, range: Range<usize>) {
        // SAFETY: promised to `bytes`.
        self.copied(range).for_each(|(block, bytes)| unsafe { block.pack(bytes.start) });
    }

    /// Writes these blocks of the copy to the application's memory.
    #[inline]
    pub fn unpack(&self, range: Range<usize>) {
        for (block, bytes) in self.copied(range) {
            // SAFETY: promised to `bytes`.
            unsafe { Walk::new(block).unpack(0, slice::from_raw_parts(bytes.start, bytes.len)) };
        }
    }
}
