//! How writers tell a reader about rings that it does not watch. All zeroes is a silent bell.

use super::sync::{AtomicBool, AtomicU64, Ordering, fence};

#[derive(Default)]
#[repr(C)]
pub struct Doorbell {
    /// Bit `n` stands for every link whose index is `n` modulo 64.
    rung: AtomicU64,
    asleep: AtomicBool,
}

impl Doorbell {
    /// Call after a push. Returns whether the reader has to be woken.
    #[inline(never)]
    pub fn ring(&self, link: u32) -> bool {
        self.rung.fetch_or(1 << (link % 64), Ordering::Release);
        fence(Ordering::SeqCst);
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        self.rung.load(Ordering::Relaxed) != 0
    }

    pub fn answer(&self) -> u64 {
        self.rung.swap(0, Ordering::Acquire)
    }

    /// Returns whether the reader may sleep: if so, the next `ring` asks for a wake-up.
    pub fn fall_asleep(&self) -> bool {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        !self.is_rung()
    }

    pub fn wake_up(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }
}
