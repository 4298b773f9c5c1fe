//! A queue of cache-line cells from one writer to one reader. All zeroes is an empty ring.
//!
//! Each cell carries its own valid mark, its position plus one, so a message moves one line and
//! no index. Only marks ever lie at a mark's place, so stale bytes cannot pass for one.

use super::sync::{AtomicU32, Ordering, UnsafeCell};

/// Keeps a value off its neighbours' cache lines, which processors fetch in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[derive(Default)]
#[repr(C, align(64))]
struct Cell<T> {
    mark: AtomicU32,
    value: UnsafeCell<T>,
}

/// `N` is a power of two.
#[repr(C)]
pub struct Ring<T, const N: usize> {
    consumed: Apart<AtomicU32>,
    cells: [Cell<T>; N],
}

impl<T: Default, const N: usize> Default for Ring<T, N> {
    fn default() -> Self {
        Self { consumed: Apart::default(), cells: std::array::from_fn(|_| Cell::default()) }
    }
}

impl<T, const N: usize> Ring<T, N> {
    #[inline(always)]
    fn cell(&self, position: u32) -> &Cell<T> {
        &self.cells[position as usize % N]
    }

    /// For prefetching.
    #[inline(always)]
    pub fn consumed_line(&self) -> *const u8 {
        std::ptr::from_ref(&self.consumed).cast()
    }

    /// For prefetching.
    #[inline(always)]
    pub fn line(&self, position: u32) -> *const u8 {
        std::ptr::from_ref(self.cell(position)).cast()
    }
}

#[derive(Default)]
pub struct Writer {
    produced: u32,
    /// As last seen. Looking costs a cache miss, so it waits until room is short.
    consumed: u32,
    /// Counts down the looks since one found the ring nearly full. A reader that is told so speeds
    /// up and empties it, and would fall behind again if the word were taken back at once.
    backed_up: u8,
}

impl Writer {
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.produced
    }

    /// Whether the ring has lately been nearly full.
    #[inline(always)]
    pub fn is_backed_up(&self) -> bool {
        self.backed_up > 0
    }

    /// Whether the reader, as last seen, is done with the cell at `position`, and with any memory
    /// that the cell points to. The cell has been pushed, perhaps billions of cells ago.
    #[inline]
    pub fn has_passed(&self, position: u32) -> bool {
        position.wrapping_sub(self.consumed) >= self.produced.wrapping_sub(self.consumed)
    }

    /// Returns whether the reader has moved.
    #[inline]
    pub fn refresh<T, const N: usize>(&mut self, ring: &Ring<T, N>) -> bool {
        let consumed = ring.consumed.0.load(Ordering::Acquire);
        let nearly_full = self.produced.wrapping_sub(consumed) as usize >= N - N / 4;
        self.backed_up = if nearly_full { u8::MAX } else { self.backed_up.saturating_sub(1) };
        std::mem::replace(&mut self.consumed, consumed) != consumed
    }

    /// The free cells, as last seen.
    #[inline(always)]
    pub fn free<T, const N: usize>(&self, _ring: &Ring<T, N>) -> u32 {
        (N as u32).wrapping_sub(self.produced.wrapping_sub(self.consumed))
    }

    /// # Safety
    /// This is the ring's only writer, and a cell is free.
    #[inline(always)]
    pub unsafe fn push<T, const N: usize>(&mut self, ring: &Ring<T, N>, fill: impl FnOnce(*mut T)) {
        let cell = ring.cell(self.produced);
        cell.value.with_mut(fill);
        self.produced = self.produced.wrapping_add(1);
        cell.mark.store(self.produced, Ordering::Release);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Reader {
    next: u32,
}

impl Reader {
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.next
    }

    #[inline(always)]
    pub fn is_ready<T, const N: usize>(&self, ring: &Ring<T, N>) -> bool {
        ring.cell(self.next).mark.load(Ordering::Acquire) == self.next.wrapping_add(1)
    }

    /// # Safety
    /// This is the ring's only reader, and `is_ready` has said yes since the last `advance`.
    #[inline(always)]
    pub unsafe fn read<T, R, const N: usize>(
        &self,
        ring: &Ring<T, N>,
        read: impl FnOnce(*const T) -> R,
    ) -> R {
        ring.cell(self.next).value.with(read)
    }

    /// Moves past the cell that was read. Cells go back to the writer four times a lap, or at once
    /// if `urgent`; returns whether they did.
    #[inline(always)]
    pub fn advance<T, const N: usize>(&mut self, ring: &Ring<T, N>, urgent: bool) -> bool {
        self.next = self.next.wrapping_add(1);
        let returned = urgent || (self.next as usize).is_multiple_of(N.div_ceil(4).max(2));
        if returned {
            ring.consumed.0.store(self.next, Ordering::Release);
        }
        returned
    }
}

#[cfg(test)]
mod tests {
    use super::Writer;

    #[test]
    fn a_cell_stays_passed_however_many_follow_it() {
        for consumed in [8, 3 << 30, u32::MAX] {
            let writer = Writer { produced: consumed.wrapping_add(2), consumed, backed_up: 0 };
            assert!(writer.has_passed(7) && writer.has_passed(consumed - 1));
            assert!(!writer.has_passed(consumed) && !writer.has_passed(consumed.wrapping_add(1)));
        }
    }
}
