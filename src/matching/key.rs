//! What is matched on, and how wildcards reduce to exact keys.

/// The source of a receive that takes messages from anyone. No sender has it.
pub(crate) const ANY_SOURCE: u32 = u32::MAX;

/// What a message is matched on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub source: u32,
    pub group: u32,
    pub tag: u64,
}

/// The messages that a receive takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pattern {
    /// A sender, or [`ANY_SOURCE`].
    pub source: u32,
    pub group: u32,
    pub tag: u64,
    /// The tag bits that need not be equal.
    pub ignore: u64,
}

impl Pattern {
    #[inline]
    pub(crate) fn matches(&self, envelope: &Envelope) -> bool {
        (self.tag ^ envelope.tag) & !self.ignore == 0
            && self.group == envelope.group
            && (self.source == envelope.source || self.source == ANY_SOURCE)
    }

    #[inline]
    pub(super) fn class(&self) -> Class {
        let any_source = if self.source == ANY_SOURCE { ANY_SOURCE } else { 0 };
        Class { any_source, ignore: self.ignore }
    }

    /// The key that every matching envelope has in this pattern's class.
    #[inline]
    pub(super) fn key(&self) -> Key {
        Key::new(self.source, self.group, self.tag | self.ignore)
    }
}

/// The wildcards of a pattern, as the bits of each field that do not count.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Class {
    any_source: u32,
    ignore: u64,
}

impl Class {
    #[inline]
    pub(super) fn key(self, envelope: &Envelope) -> Key {
        Key::new(envelope.source | self.any_source, envelope.group, envelope.tag | self.ignore)
    }
}

/// An envelope with the bits that a class ignores set, so that matching is equality.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key {
    origin: u64,
    tag: u64,
}

impl Key {
    #[inline]
    fn new(source: u32, group: u32, tag: u64) -> Self {
        Self { origin: u64::from(group) << 32 | u64::from(source), tag }
    }

    /// A folded multiply lets every key bit reach the result; the second multiply evens out the
    /// regular strides that tags and ranks come in.
    #[inline]
    pub(super) fn hash(self) -> u32 {
        let product = u128::from(self.origin ^ 0x243F_6A88_85A3_08D3)
            * u128::from(self.tag ^ 0x1319_8A2E_0370_7344);
        let folded = product as u64 ^ (product >> 64) as u64;
        (folded.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
    }
}
