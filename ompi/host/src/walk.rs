//! Streams a derived datatype by walking Open MPI's description of it.
//!
//! Open MPI's convertor would do, but it is slow on small blocks, cannot stop inside an element,
//! and must not run on the endpoint's progress thread.

use std::{mem::MaybeUninit, ptr};

use smallvec::SmallVec;
use tagwire::{
    Cursor,
    hint::{prefetch, prefetch_to_write},
};

use crate::{Payload, sys};

/// Blocks of one length at one distance from each other.
#[derive(Clone, Copy)]
struct Run {
    start: *mut u8,
    block: usize,
    stride: isize,
    count: usize,
}

impl Run {
    const SPENT: Self = Self { start: ptr::null_mut(), block: 0, stride: 0, count: 0 };

    fn skip(&mut self, blocks: usize) {
        self.start = self.start.wrapping_offset(self.stride.wrapping_mul(blocks as isize));
        self.count -= blocks;
    }

    /// Copies the blocks to `packed` if `PACK`, else from it.
    #[inline(always)]
    unsafe fn copy<const PACK: bool>(self, packed: *mut u8) {
        // SAFETY: the caller vouches for the blocks, and for their total length at `packed`.
        unsafe {
            match self.block {
                1 => self.copy_as::<PACK, 1>(packed),
                2 => self.copy_as::<PACK, 2>(packed),
                4 => self.copy_as::<PACK, 4>(packed),
                8 => self.copy_as::<PACK, 8>(packed),
                12 => self.copy_as::<PACK, 12>(packed),
                16 => self.copy_as::<PACK, 16>(packed),
                24 => self.copy_as::<PACK, 24>(packed),
                32 => self.copy_as::<PACK, 32>(packed),
                len => self.pairs::<PACK>(packed, len, |from, to| ptr::copy(from, to, len)),
            }
        }
    }

    /// As [`Self::copy`] for blocks of `LEN` bytes, which then take no call each.
    #[inline(always)]
    unsafe fn copy_as<const PACK: bool, const LEN: usize>(self, packed: *mut u8) {
        // SAFETY: as for `copy`.
        self.pairs::<PACK>(packed, LEN, |from, to| unsafe {
            *to.cast::<MaybeUninit<[u8; LEN]>>() = *from.cast();
        });
    }

    /// Calls `visit(from, to)` for each block.
    #[inline(always)]
    fn pairs<const PACK: bool>(
        self,
        packed: *mut u8,
        len: usize,
        visit: impl Fn(*mut u8, *mut u8),
    ) {
        const GROUP: usize = 8;
        let (mut block, mut slot) = (self.start, packed);
        let mut next = || {
            if PACK {
                visit(block, slot)
            } else {
                visit(slot, block)
            }
            (block, slot) = (block.wrapping_offset(self.stride), slot.wrapping_add(len));
        };
        (0..self.count / GROUP).for_each(|_| (0..GROUP).for_each(|_| next()));
        (0..self.count % GROUP).for_each(|_| next());
    }
}

/// A loop of the description that the walk is inside.
struct Loop {
    /// The entries of its body.
    first: usize,
    end: usize,
    /// What displacements count from in this pass, and how far that moves for the next.
    origin: *mut u8,
    extent: isize,
    /// This pass included.
    passes_left: usize,
}

/// A position in the packed bytes of a [`Payload`].
pub struct Walk {
    payload: Payload,
    offset: usize,
    /// What is left of the current entry, and how much of its first block is done.
    run: Run,
    done_of_block: usize,
    next_entry: usize,
    loops: SmallVec<Loop, 4>,
}

impl Walk {
    /// The start of `payload`.
    ///
    /// # Safety
    /// The payload is not empty, and its datatype and memory stay valid while the walk is used.
    pub unsafe fn new(payload: Payload) -> Self {
        let (run, loops) = (Run::SPENT, SmallVec::new());
        let mut walk = Self { payload, offset: 0, run, done_of_block: 0, next_entry: 0, loops };
        // SAFETY: the caller's promise.
        let (end, extent) = unsafe {
            let datatype = payload.datatype;
            ((*datatype).opt_desc.used, (*datatype).ub - (*datatype).lb)
        };
        let Payload { origin, count, .. } = payload;
        walk.enter(Loop { first: 0, end, origin, extent, passes_left: count });
        walk
    }

    fn entry(&self, index: usize) -> &sys::dt_elem_desc {
        // SAFETY: the datatype is valid, and loops end within its description.
        unsafe { &*(*self.payload.datatype).opt_desc.desc.add(index) }
    }

    /// The blocks of an entry that holds data.
    #[inline]
    fn blocks(&self, index: usize, origin: *mut u8) -> Option<Run> {
        // SAFETY: all kinds of entry start alike, and a data entry names a basic datatype.
        unsafe {
            let element = &self.entry(index).elem;
            if i32::from(element.common.flags) & sys::OPAL_DATATYPE_FLAG_DATA == 0 {
                return None;
            }
            let basic = sys::opal_datatype_basicDatatypes[usize::from(element.common.type_)];
            let block = element.blocklen * (*basic).size;
            let count = if block == 0 { 0 } else { element.count as usize };
            Some(Run {
                start: origin.wrapping_offset(element.disp),
                block,
                stride: element.extent,
                count,
            })
        }
    }

    fn enter(&mut self, entered: Loop) {
        self.next_entry = entered.end + 1;
        match self.blocks(entered.first, entered.origin) {
            // A loop around one block is a run.
            Some(run) if run.count == 1 && entered.end == entered.first + 1 => {
                self.run = Run { stride: entered.extent, count: entered.passes_left, ..run };
            }
            _ if entered.passes_left == 0 => {}
            _ => {
                self.next_entry = entered.first;
                self.loops.push(entered);
            }
        }
    }

    /// Moves on by one entry of the description.
    #[inline]
    fn step(&mut self) {
        let index = self.next_entry;
        let current = self.loops.last_mut().expect("the datatype is as long as its size says");
        let origin = current.origin;
        self.next_entry += 1;
        if index == current.end {
            current.passes_left -= 1;
            if current.passes_left == 0 {
                self.loops.pop();
            } else {
                current.origin = origin.wrapping_offset(current.extent);
                self.next_entry = current.first;
            }
        } else if let Some(run) = self.blocks(index, origin) {
            self.run = run;
        } else {
            // SAFETY: an entry that is neither data nor the end of a loop starts one.
            let inner = unsafe { self.entry(index).loop_ };
            let (end, passes_left) = (index + inner.items as usize, inner.loops as usize);
            self.enter(Loop { first: index + 1, end, origin, extent: inner.extent, passes_left });
        }
    }

    /// Calls `visit(blocks, bytes before them)` until `len` more bytes are covered.
    #[inline(always)]
    fn advance(&mut self, len: usize, mut visit: impl FnMut(Run, usize)) {
        let mut done = 0;
        while done < len {
            while self.run.count == 0 {
                self.step();
            }
            let (run, wanted) = (self.run, len - done);
            if self.done_of_block == 0 && run.block <= wanted {
                let fits = run.count * run.block <= wanted;
                let count = if fits { run.count } else { wanted / run.block };
                visit(Run { count, ..run }, done);
                done += count * run.block;
                self.run.skip(count);
            } else {
                let block = wanted.min(run.block - self.done_of_block);
                let start = run.start.wrapping_add(self.done_of_block);
                visit(Run { start, block, count: 1, ..run }, done);
                done += block;
                self.done_of_block += block;
                if self.done_of_block == run.block {
                    self.done_of_block = 0;
                    self.run.skip(1);
                }
            }
        }
        self.offset += len;
    }

    /// Calls `visit(address, length)` for the blocks of the next `len` bytes.
    pub(crate) fn for_each_block(&mut self, len: usize, visit: &mut dyn FnMut(*mut u8, usize)) {
        self.advance(len, |mut run, _| {
            while run.count > 0 {
                visit(run.start, run.block);
                run.skip(1);
            }
        });
    }

    /// Pieces follow each other, unless the endpoint sends some again on another route.
    #[cold]
    fn seek(&mut self, offset: usize) {
        // SAFETY: as when this walk was made.
        *self = unsafe { Self::new(self.payload) };
        self.advance(offset, |_, _| {});
    }

    /// The piece may be in another core's cache, from where small moves would fetch it slowly.
    fn copy_ahead<const PACK: bool>(&mut self, offset: usize, piece: *mut u8, len: usize) {
        const STEP: usize = 512;
        let fetch = |from: usize| {
            for line in (from..len.min(from + STEP)).step_by(64).map(|at| piece.wrapping_add(at)) {
                if PACK { prefetch_to_write(line) } else { prefetch(line) }
            }
        };
        if offset != self.offset {
            self.seek(offset);
        }
        fetch(0);
        fetch(STEP);
        for start in (0..len).step_by(STEP) {
            fetch(start + 2 * STEP);
            // SAFETY: the payload's memory is valid, and the runs add up to this part of the piece.
            self.advance(
                STEP.min(len - start),
                #[inline(always)]
                |run, done| unsafe { run.copy::<PACK>(piece.add(start + done)) },
            );
        }
    }
}

impl Cursor for Walk {
    fn pack(&mut self, offset: usize, piece: &mut [u8]) {
        self.copy_ahead::<true>(offset, piece.as_mut_ptr(), piece.len());
    }

    fn unpack(&mut self, offset: usize, piece: &[u8]) {
        self.copy_ahead::<false>(offset, piece.as_ptr().cast_mut(), piece.len());
    }

    fn runs_on_any_thread(&self) -> bool {
        true
    }
}
