//! One send at a time to each peer, for a provider that cannot take more. Its links take turns.

use std::collections::VecDeque;

use hashbrown::HashMap;

/// A link loses its place once others have asked for its turn this often: it may have closed.
const PATIENCE: u32 = 64;

#[derive(Default)]
struct Line {
    sending: bool,
    /// The keys of the links that were refused.
    waiting: VecDeque<u64>,
    asked: u32,
}

/// By `fi_addr_t`.
#[derive(Default)]
pub struct Lockstep(HashMap<u64, Line>);

impl Lockstep {
    /// Whether the link with `key` may send now. If not, it gets in line.
    #[inline]
    pub fn allows(&mut self, key: u64, to: u64) -> bool {
        let Some(line) = self.0.get_mut(&to) else { return true };
        if !line.waiting.contains(&key) {
            line.waiting.push_back(key);
        }
        let allowed = !line.sending && line.waiting[0] == key;
        line.asked += u32::from(!line.sending);
        if allowed || line.asked == PATIENCE {
            line.waiting.pop_front();
            line.asked = 0;
        }
        allowed
    }

    pub fn begin(&mut self, to: u64) {
        self.0.entry(to).or_default().sending = true;
    }

    #[inline]
    pub fn end(&mut self, to: u64) {
        match self.0.get_mut(&to) {
            Some(line) if line.waiting.is_empty() => drop(self.0.remove(&to)),
            Some(line) => line.sending = false,
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_to_one_peer_take_turns_and_do_not_wait_for_one_that_is_gone() {
        let mut lockstep = Lockstep::default();
        let mut next_among = |keys: &[u64]| {
            let mut asking = keys.iter().cycle().take(2 * PATIENCE as usize);
            let sender = *asking.find(|&&key| lockstep.allows(key, 9)).expect("one may send");
            lockstep.begin(9);
            assert!(keys.iter().all(|&key| !lockstep.allows(key, 9)) && lockstep.allows(1, 8));
            lockstep.end(9);
            sender
        };
        assert_eq!([(); 7].map(|()| next_among(&[1, 2, 3])), [1, 1, 2, 3, 1, 2, 3]);
        assert_eq!([(); 2].map(|()| next_among(&[2])), [2, 2]);
    }
}
