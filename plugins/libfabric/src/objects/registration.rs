//! A memory region. One that peers may access is registered with every endpoint of its domain.

use tagwire::{Access, Endpoint, Key, Region, Segment};

use crate::errno::Outcome;

pub struct Registration {
    memory: Segment,
    pub access: Access,
    pub key: u64,
    /// By the index of the endpoint.
    regions: Vec<(usize, Region)>,
}

impl Registration {
    pub fn new(memory: Segment, access: Access, key: u64) -> Self {
        Self { memory, access, key, regions: Vec::new() }
    }

    pub fn open_on(&mut self, index: usize, endpoint: &Endpoint) -> Outcome {
        if !self.access.is_empty() {
            let (Segment { start, len }, key) = (self.memory, Some(Key(self.key)));
            // SAFETY: the program keeps the memory until it closes the registration.
            self.regions.push((index, unsafe { endpoint.register(start, len, self.access, key) }?));
        }
        Ok(())
    }

    pub fn close_on(&mut self, index: usize) {
        self.regions.retain(|(ep, _)| *ep != index);
    }
}
