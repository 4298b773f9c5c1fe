//! Flow control: how much unexpected payload a peer may make this endpoint hold.
//!
//! Each contacted peer has a window, which starts at a floor and grows out of one pool when the
//! peer runs short. A sender without credit still sends headers, so credit never blocks matching.

use super::staging;

/// Both sides assume this window from the start.
const FLOOR: usize = 32 << 10;
/// More than any link holds in flight.
const CEILING: usize = 16 << 20;
const MESSAGES_PER_GRANT: usize = 64;
/// The matcher's entry and index, with the slack of growing tables.
const OVERHEAD: usize = 256;

/// What holding `len` bytes of one message costs.
#[inline(always)]
pub fn charge(len: usize) -> usize {
    OVERHEAD + if len <= staging::INLINE { 0 } else { staging::capacity_for(len) }
}

#[derive(Default)]
pub struct Pool {
    cap: usize,
    /// Apart from the floors.
    used: usize,
    floors: usize,
}

impl Pool {
    pub fn new(cap: usize) -> Self {
        Self { cap, used: 0, floors: 0 }
    }

    /// Few of very many peers use their floors at once, so those never take more than half.
    fn free(&self) -> usize {
        self.cap.saturating_sub(self.used + self.floors.min(self.cap / 2))
    }

    pub fn try_take(&mut self, amount: usize) -> bool {
        let fits = amount <= self.free();
        if fits {
            self.take(amount);
        }
        fits
    }

    /// Accounts for memory that is already promised.
    pub fn take(&mut self, amount: usize) {
        self.used += amount;
    }

    pub fn give(&mut self, amount: usize) {
        self.used -= amount;
    }
}

/// Both directions of one peer's account.
pub struct Credit {
    /// What this side may still send.
    available: usize,
    starvation_told: bool,
    window: usize,
    /// Spent by the peer on messages that are still held.
    held: usize,
    /// Spent by the peer, free again, and not yet granted back.
    owed: usize,
}

impl Credit {
    pub fn open(pool: &mut Pool) -> Self {
        pool.floors += FLOOR;
        Self { available: FLOOR, starvation_told: false, window: FLOOR, held: 0, owed: 0 }
    }

    pub fn close(&self, pool: &mut Pool) {
        pool.floors -= FLOOR;
        pool.give(self.window - FLOOR);
    }

    #[inline(always)]
    pub fn covers(&self, charge: usize) -> bool {
        charge <= self.available
    }

    #[inline(always)]
    pub fn spend(&mut self, charge: usize) {
        self.available -= charge;
    }

    /// Returns whether the peer has yet to hear of it.
    pub fn starve(&mut self) -> bool {
        !std::mem::replace(&mut self.starvation_told, true)
    }

    pub fn on_grant(&mut self, amount: u64) {
        self.available = self.available.saturating_add(amount as usize);
        self.starvation_told = false;
    }

    /// Returns whether the peer had the credit.
    #[inline]
    pub fn hold(&mut self, charge: usize) -> bool {
        let within = self.held + charge <= self.window;
        self.held += if within { charge } else { 0 };
        within
    }

    #[inline]
    pub fn unhold(&mut self, charge: usize) {
        self.held -= charge;
    }

    /// Returns an amount to grant, once it is worth a frame.
    #[inline(always)]
    pub fn refund(&mut self, charge: usize, pool: &mut Pool) -> Option<usize> {
        self.owed += charge;
        if self.owed < self.window / 4 { None } else { self.settle(charge, pool) }
    }

    /// A grant can cost as much as a message. While the pool has plenty, the window grows until
    /// grants are rare beside messages of this `charge`.
    #[cold]
    fn settle(&mut self, charge: usize, pool: &mut Pool) -> Option<usize> {
        if self.window / 4 < charge * MESSAGES_PER_GRANT && pool.used < pool.cap / 4 {
            return self.on_starved(pool);
        }
        Some(std::mem::take(&mut self.owed))
    }

    /// Refunds only if that calls for no grant, and returns whether it did.
    #[inline(always)]
    pub fn refund_silently(&mut self, charge: usize) -> bool {
        let silent = self.owed + charge < self.window / 4;
        if silent {
            self.owed += charge;
        }
        silent
    }

    /// How many refunds of `charge` would call for no grant.
    #[inline(always)]
    pub fn silent_refunds(&self, charge: usize) -> usize {
        (self.window / 4).saturating_sub(self.owed + 1) / charge
    }

    /// Refunds within [`Self::silent_refunds`].
    #[inline(always)]
    pub fn refund_unchecked(&mut self, charges: usize) {
        self.owed += charges;
    }

    /// Widens the window as far as is fair to other peers, and returns an amount to grant.
    pub fn on_starved(&mut self, pool: &mut Pool) -> Option<usize> {
        let more = (7 * self.window).min(CEILING - self.window).min(pool.free() / 8);
        // Crumbs would have the peer ask again and again.
        let more = if more < FLOOR { 0 } else { more };
        pool.take(more);
        self.window += more;
        Some(more + std::mem::take(&mut self.owed)).filter(|&grant| grant > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_grow_rare_without_draining_the_pool() {
        let (mut pool, charge) = (Pool::new(256 << 20), charge(16 << 10));
        let mut grants = || {
            let mut credit = Credit::open(&mut pool);
            (0..1000).filter_map(|_| credit.refund(charge, &mut pool)).count()
        };
        assert!(grants() < 20);
        (0..200).for_each(|_| _ = grants());
        assert!(pool.used < pool.cap / 3);
    }

    #[test]
    fn windows_still_grow_among_very_many_peers() {
        let mut pool = Pool::new(256 << 20);
        let mut credits: Vec<_> = (0..100_000).map(|_| Credit::open(&mut pool)).collect();
        while credits[0].on_starved(&mut pool).is_some() {}
        assert_eq!(credits[0].window, CEILING);
        assert!(pool.try_take(100 << 20) && !pool.try_take(100 << 20));
        pool.give(100 << 20);
        credits.iter().for_each(|credit| credit.close(&mut pool));
        assert_eq!(pool.free(), pool.cap);
    }
}
