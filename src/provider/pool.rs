//! Buffers that links borrow while they have bytes in hand, so that an idle link holds none.

/// The most capacity that is kept for reuse.
const LIMIT: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Pool {
    buffers: Vec<Vec<u8>>,
    capacity: usize,
}

impl Pool {
    /// An empty buffer.
    pub fn take(&mut self) -> Vec<u8> {
        let mut buffer = self.take_stale(0);
        buffer.clear();
        buffer
    }

    /// A buffer of at least `len` bytes, to be overwritten.
    pub fn take_stale(&mut self, len: usize) -> Vec<u8> {
        let mut buffer = self.buffers.pop().unwrap_or_default();
        self.capacity -= buffer.capacity();
        buffer.resize(buffer.len().max(len), 0);
        buffer
    }

    pub fn give(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() > 0 && self.capacity + buffer.capacity() <= LIMIT {
            self.capacity += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}
