//! The operands of a loop.

/// The arrays of `out = left op right`, none of which needs alignment.
///
/// They are valid when each that the operation uses has `bytes` bytes, a whole number of elements,
/// and `out` overlaps no other, except that it may be `left` itself.
#[derive(Clone, Copy)]
pub(super) struct Arrays {
    pub out: *mut u8,
    pub left: *const u8,
    pub right: *const u8,
    pub compare: *const u8,
    pub bytes: usize,
}

impl Arrays {
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        Self {
            out: self.out.wrapping_add(offset),
            left: self.left.wrapping_add(offset),
            right: self.right.wrapping_add(offset),
            compare: self.compare.wrapping_add(offset),
            bytes,
        }
    }
}
