//! How many links of each class there are.

use crate::provider::{Class, Link};

#[derive(Default)]
pub struct Census {
    /// By provider.
    classes: Vec<Class>,
    /// Links and dials, by class.
    counts: [usize; 3],
}

impl Census {
    pub fn new(classes: Vec<Class>) -> Self {
        Self { classes, counts: [0; 3] }
    }

    pub fn class(&self, link: Link) -> Class {
        self.classes[usize::from(link.provider())]
    }

    pub fn of(&self, class: Class) -> usize {
        self.counts[class as usize]
    }

    pub fn add(&mut self, link: Link) {
        self.counts[self.class(link) as usize] += 1;
    }

    pub fn remove(&mut self, link: Link) {
        self.counts[self.class(link) as usize] -= 1;
    }
}
