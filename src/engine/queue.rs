//! A queue for each peer, most of which never need it.

use std::collections::VecDeque;

/// One word while it is unused.
#[expect(clippy::box_collection, reason = "that is what makes it one word")]
pub struct Queue<T>(Option<Box<VecDeque<T>>>);

impl<T> Queue<T> {
    pub const fn new() -> Self {
        Self(None)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |queue| queue.len())
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push_back(&mut self, item: T) {
        self.0.get_or_insert_default().push_back(item);
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.as_ref()?.get(index)
    }

    #[inline]
    pub fn remove(&mut self, index: usize) -> Option<T> {
        self.0.as_mut()?.remove(index)
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    /// Gives up its memory, if it is empty.
    pub fn shrink(&mut self) {
        self.0.take_if(|queue| queue.is_empty());
    }
}
