//! Messages that wait for a receive.

use std::hint::cold_path;

use super::{
    Envelope, Pattern, SCAN_DEPTH,
    index::{Index, Link},
    key::{Class, Key},
    list::List,
};

/// The most wildcard classes that keep an index: all that the MPI format has, twice over.
pub(super) const MAX_VIEWS: usize = 16;

/// Unexpected messages. An index stays valid until its entry is removed, and is then reused.
pub(crate) struct Unexpected<M> {
    pub(super) list: List<Envelope, M>,
    /// Messages from this sequence number on are in no view.
    indexed_below: u64,
    views: Vec<View>,
}

/// The messages as one wildcard class sees them, as of its latest search.
#[derive(Default)]
struct View {
    index: Index,
    links: Vec<Link>,
    /// The index holds the messages with a lower sequence number.
    indexed_below: u64,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self { list: List::default(), indexed_below: 0, views: Vec::new() }
    }
}

impl<M> Unexpected<M> {
    #[inline(always)]
    pub(crate) fn push(&mut self, envelope: Envelope, message: M) -> u32 {
        self.list.push(envelope, message)
    }

    /// The earliest arrived message that `pattern` takes.
    #[inline(always)]
    pub(crate) fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        let (first, envelope) = self.list.first()?;
        if pattern.matches(envelope) {
            return Some(first);
        }
        // Receives tend to come in runs of one class, with no arrival between them.
        if let Some(view) = self.views.first()
            && view.indexed_below == self.list.next_sequence()
            && view.index.class == pattern.class()
        {
            return view.first(&self.list, pattern.key());
        }
        cold_path();
        self.search(pattern.class(), pattern.key())
    }

    /// Panics if `index` is vacant.
    #[inline(always)]
    pub(crate) fn remove(&mut self, index: u32) -> (Envelope, M) {
        let sequence = self.list.node(index).sequence;
        if sequence < self.indexed_below {
            match &mut self.views[..] {
                [only] => only.remove(index, sequence),
                all => {
                    cold_path();
                    remove_from_views(all, index, sequence);
                }
            }
        }
        self.list.remove(index)
    }

    /// `None` if `index` is vacant or out of range.
    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<(&Envelope, &M)> {
        self.list.get(index)
    }

    /// `None` if `index` is vacant or out of range.
    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut M> {
        self.list.get_mut(index)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.list.len()
    }

    /// The messages, in order of arrival.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Envelope, &M)> {
        self.list.iter()
    }

    #[inline(never)]
    fn search(&mut self, class: Class, key: Key) -> Option<u32> {
        if self.len() <= SCAN_DEPTH {
            return self.list.scan(|envelope| class.key(envelope) == key);
        }
        let list = &self.list;
        let known = self.views.iter().position(|view| view.index.class == class);
        let position = known.unwrap_or_else(|| add_view(&mut self.views, class));
        let view = &mut self.views[position];
        if view.indexed_below != list.next_sequence() {
            view.catch_up(list);
            self.indexed_below = view.indexed_below;
        }
        view.first(list, key)
    }
}

impl View {
    #[inline(always)]
    fn remove(&mut self, entry: u32, sequence: u64) {
        if sequence < self.indexed_below {
            self.index.remove(&mut self.links, entry);
        }
    }

    #[inline(always)]
    fn first<M>(&self, list: &List<Envelope, M>, key: Key) -> Option<u32> {
        self.index.first(&self.links, key, |entry| self.index.class.key(&list.node(entry).key))
    }

    #[inline(never)]
    fn catch_up<M>(&mut self, list: &List<Envelope, M>) {
        let class = self.index.class;
        self.links.resize(list.slots(), Link::default());
        for (entry, envelope) in list.since(self.indexed_below) {
            let key_of = |entry| class.key(&list.node(entry).key);
            self.index.push(&mut self.links, entry, class.key(envelope), key_of);
        }
        self.indexed_below = list.next_sequence();
    }
}

/// At the limit, the view furthest behind gives way: it has the least work to lose.
#[cold]
fn add_view(views: &mut Vec<View>, class: Class) -> usize {
    if views.len() < MAX_VIEWS {
        views.push(View::default());
    }
    let stalest = views.iter_mut().enumerate().min_by_key(|(_, view)| view.indexed_below);
    let (position, view) = stalest.expect("there is a view");
    view.index.reset(class);
    view.indexed_below = 0;
    position
}

#[inline(never)]
fn remove_from_views(views: &mut [View], entry: u32, sequence: u64) {
    views.iter_mut().for_each(|view| view.remove(entry, sequence));
}
