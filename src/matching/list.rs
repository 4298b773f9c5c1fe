//! Entries in order of insertion, in slots that keep their index until removal.

/// No slot. It is out of range, so a bounds check doubles as the test for the list's end.
pub(super) const NONE: u32 = u32::MAX;

pub(super) struct Node<K, V> {
    pub key: K,
    /// Grows along the list, and is never reused.
    pub sequence: u64,
    previous: u32,
    /// The next entry or, in a vacant slot, the next vacant slot.
    next: u32,
    value: Option<V>,
}

pub(super) struct List<K, V> {
    nodes: Vec<Node<K, V>>,
    head: u32,
    tail: u32,
    vacant: u32,
    len: u32,
    next_sequence: u64,
    /// How many nodes searches have looked at.
    #[cfg(test)]
    pub visits: std::cell::Cell<usize>,
}

impl<K, V> Default for List<K, V> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            head: NONE,
            tail: NONE,
            vacant: NONE,
            len: 0,
            next_sequence: 0,
            #[cfg(test)]
            visits: Default::default(),
        }
    }
}

impl<K: Copy + Default, V> List<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// One more than the highest index ever handed out.
    #[inline]
    pub fn slots(&self) -> usize {
        self.nodes.len()
    }

    /// The sequence number that the next entry will get.
    #[inline]
    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    #[inline(always)]
    fn has_spare(&self) -> bool {
        (self.vacant as usize) < self.nodes.len()
    }

    #[inline(always)]
    pub fn push(&mut self, key: K, value: V) -> u32 {
        if !self.has_spare() {
            self.add_slot();
        }
        let (index, previous, sequence) = (self.vacant, self.tail, self.next_sequence);
        let node = Node { key, sequence, previous, next: NONE, value: Some(value) };
        let vacant = std::mem::replace(&mut self.nodes[index as usize], node);
        self.vacant = vacant.next;
        // It holds no value, which saves the test that dropping it would make.
        std::mem::forget(vacant);
        match self.nodes.get_mut(previous as usize) {
            Some(previous) => previous.next = index,
            None => self.head = index,
        }
        self.tail = index;
        self.len += 1;
        self.next_sequence = sequence + 1;
        index
    }

    #[cold]
    fn add_slot(&mut self) {
        assert!(self.nodes.len() < NONE as usize, "a match queue holds under 2^32 entries");
        self.vacant = self.nodes.len() as u32;
        let key = K::default();
        self.nodes.push(Node { key, sequence: 0, previous: NONE, next: NONE, value: None });
    }

    /// Panics if the slot is vacant.
    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> (K, V) {
        let node = &mut self.nodes[index as usize];
        let value = node.value.take().expect("the entry is in the match queue");
        let (key, previous, next) = (node.key, node.previous, node.next);
        node.next = std::mem::replace(&mut self.vacant, index);
        match self.nodes.get_mut(previous as usize) {
            Some(previous) => previous.next = next,
            None => self.head = next,
        }
        match self.nodes.get_mut(next as usize) {
            Some(next) => next.previous = previous,
            None => self.tail = previous,
        }
        self.len -= 1;
        (key, value)
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<(&K, &V)> {
        let node = self.nodes.get(index as usize)?;
        Some((&node.key, node.value.as_ref()?))
    }

    #[inline]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut V> {
        self.nodes.get_mut(index as usize)?.value.as_mut()
    }

    /// The node of an entry that is on the list.
    #[inline]
    pub fn node(&self, index: u32) -> &Node<K, V> {
        self.visit(index).expect("the entry is in the match queue")
    }

    #[inline]
    fn visit(&self, index: u32) -> Option<&Node<K, V>> {
        #[cfg(test)]
        self.visits.set(self.visits.get() + 1);
        self.nodes.get(index as usize)
    }

    #[inline]
    pub fn first(&self) -> Option<(u32, &K)> {
        Some((self.head, &self.visit(self.head)?.key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &K, &V)> {
        self.walk(self.head)
            .filter_map(|(index, node)| Some((index, &node.key, node.value.as_ref()?)))
    }

    /// The first entry whose key is `wanted`, by walking the list.
    #[inline]
    pub fn scan(&self, wanted: impl Fn(&K) -> bool) -> Option<u32> {
        self.walk(self.head).find(|(_, node)| wanted(&node.key)).map(|(index, _)| index)
    }

    /// The entries numbered `sequence` or later, in order, at a cost that only they add to.
    #[inline]
    pub fn since(&self, sequence: u64) -> impl Iterator<Item = (u32, &K)> {
        let recent = |index| self.visit(index).filter(|node| node.sequence >= sequence);
        let mut start = self.head;
        if recent(start).is_none() {
            start = NONE;
            let mut candidate = self.tail;
            while let Some(node) = recent(candidate) {
                (start, candidate) = (candidate, node.previous);
            }
        }
        self.walk(start).map(|(index, node)| (index, &node.key))
    }

    #[inline]
    fn walk(&self, mut next: u32) -> impl Iterator<Item = (u32, &Node<K, V>)> {
        std::iter::from_fn(move || {
            let node = self.visit(next)?;
            Some((std::mem::replace(&mut next, node.next), node))
        })
    }
}
