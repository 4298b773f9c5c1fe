//! Equal buffers in registered memory that tagwire owns.

use std::{io, slice, sync::Arc};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::{
    device::{Device, MemoryRegion},
    sys::Sge,
};

/// An arena grows by this many buffers.
const CHUNK: usize = 32;

pub(super) type BufferIndex = u32;

struct Chunk {
    // Dropped before the memory is.
    region: MemoryRegion,
    memory: MmapRaw,
}

pub(super) struct Arena {
    device: Arc<Device>,
    size: usize,
    access: u32,
    chunks: Vec<Chunk>,
    free: Vec<BufferIndex>,
}

impl Arena {
    /// An arena of `size`-byte buffers, with the first chunk of them.
    pub fn new(device: &Arc<Device>, size: usize, access: u32) -> io::Result<Self> {
        let mut this =
            Self { device: device.clone(), size, access, chunks: Vec::new(), free: Vec::new() };
        this.grow()?;
        Ok(this)
    }

    #[cold]
    fn grow(&mut self) -> io::Result<()> {
        let memory = MmapRaw::from(MmapOptions::new().len(CHUNK * self.size).map_anon()?);
        // Otherwise a fork could leave the device with the child's copy.
        memory.advise(Advice::DontFork)?;
        // SAFETY: the memory outlives the registration.
        let region = unsafe {
            MemoryRegion::new(&self.device, memory.as_mut_ptr(), memory.len(), self.access)
        }?;
        let first = (self.chunks.len() * CHUNK) as BufferIndex;
        self.free.extend((first..first + CHUNK as BufferIndex).rev());
        self.chunks.push(Chunk { region, memory });
        Ok(())
    }

    #[inline]
    pub fn take(&mut self) -> io::Result<BufferIndex> {
        if self.free.is_empty() {
            self.grow()?;
        }
        Ok(self.free.pop().expect("it has grown"))
    }

    #[inline]
    pub fn give(&mut self, buffer: BufferIndex) {
        self.free.push(buffer);
    }

    #[inline]
    pub fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    #[inline]
    fn locate(&self, buffer: BufferIndex) -> (&Chunk, *mut u8) {
        let chunk = &self.chunks[buffer as usize / CHUNK];
        (chunk, chunk.memory.as_mut_ptr().wrapping_add(buffer as usize % CHUNK * self.size))
    }

    /// A buffer that is not with the device.
    #[inline]
    pub fn bytes(&mut self, buffer: BufferIndex) -> &mut [u8] {
        // SAFETY: the range is mapped, and the borrow keeps other slices of it from existing.
        unsafe { slice::from_raw_parts_mut(self.locate(buffer).1, self.size) }
    }

    /// The first `len` bytes of a buffer, as the device names them.
    #[inline]
    pub fn sge(&self, buffer: BufferIndex, len: usize) -> Sge {
        let (chunk, start) = self.locate(buffer);
        let addr = start.expose_provenance() as u64;
        Sge { addr, length: len.min(self.size) as u32, lkey: chunk.region.lkey }
    }

    #[inline]
    pub fn whole(&self, buffer: BufferIndex) -> Sge {
        self.sge(buffer, self.size)
    }

    pub fn rkey(&self, buffer: BufferIndex) -> u32 {
        self.locate(buffer).0.region.rkey
    }
}
