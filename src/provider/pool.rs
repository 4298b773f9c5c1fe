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
        let buffer = self.buffers.pop().unwrap_or_default();
        self.capacity -= buffer.capacity();
        buffer
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() > 0 && self.capacity + buffer.capacity() <= LIMIT {
            buffer.clear();
            self.capacity += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}
