//! Keys for regions: never the same twice, and not to be guessed from others.

use std::hash::{BuildHasher, RandomState};

use crate::operation::Key;

/// Keeps generated keys clear of the small numbers that people request.
const MARK: u64 = 1 << 62;
const HALF: u32 = 31;

#[derive(Default)]
pub struct Keys {
    /// SipHash under a random key.
    secret: RandomState,
    issued: u64,
}

impl Keys {
    /// The count, through a Feistel network, which is a permutation.
    pub fn next(&mut self) -> Key {
        self.issued += 1;
        let low = |bits: u64| bits % (1 << HALF);
        let round = |(left, right), round: u64| {
            (right, left ^ low(self.secret.hash_one(round << HALF | right)))
        };
        let (left, right) = (0..4).fold((self.issued >> HALF, low(self.issued)), round);
        Key(MARK | left << HALF | right)
    }
}

#[cfg(test)]
mod tests {
    use super::Keys;

    #[test]
    fn keys_are_far_from_each_other_and_from_another_endpoints() {
        let mut endpoints = [Keys::default(), Keys::default()];
        let mut keys: Vec<u64> = (0..200).map(|turn| endpoints[turn % 2].next().0).collect();
        keys.sort_unstable();
        assert!(keys.windows(2).all(|pair| pair[1] - pair[0] > 1 << 16));
    }
}
