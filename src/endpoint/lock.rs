//! A lock biased to the thread that uses it most.
//!
//! The favoured thread enters with plain loads and stores. A locked instruction would make it wait
//! for its last store to a shared ring, which is most of a message's cost. Any other thread takes
//! a mutex, withdraws the favour and runs a heavy barrier to learn whether the favourite is inside.

use std::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};

use crate::barrier::{self, Scope};

const SEATS: usize = 32;
/// A seat that nobody is given, so that "no favourite" needs no check of its own.
const NOBODY: usize = 0;
/// Entries in a row that win a thread the favour. Each loss of it doubles this.
const FIRST_STREAK: u32 = 8;
const LONGEST_STREAK: u32 = 1 << 16;

/// A seat stays one thread's for good: a thread that has lost the favour may still be about to
/// store to `inside`.
#[derive(Default)]
struct Seat {
    thread: AtomicUsize,
    inside: AtomicBool,
}

struct Contest {
    leader: usize,
    streak: u32,
    winning_streak: u32,
}

pub struct BiasedLock<T> {
    favourite: AtomicUsize,
    /// The callers take turns by their own means, and so count as one thread.
    serialized: bool,
    has_barrier: bool,
    seats: [Seat; SEATS],
    contest: Mutex<Contest>,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives one thread at a time access to the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    exit: Exit<'a>,
    value: PhantomData<&'a mut T>,
}

enum Exit<'a> {
    Seated(&'a Seat),
    /// Leaving gives the favour to this seat.
    Contested {
        _contest: MutexGuard<'a, Contest>,
        favourite: usize,
    },
}

impl<T> BiasedLock<T> {
    /// # Safety
    /// If `serialized`, no two threads are ever in or entering [`Self::lock`] at once.
    pub unsafe fn new(value: T, serialized: bool) -> Self {
        Self {
            favourite: AtomicUsize::new(NOBODY),
            serialized,
            has_barrier: Scope::Process.enrol(),
            seats: Default::default(),
            contest: Mutex::new(Contest { leader: 0, streak: 0, winning_streak: FIRST_STREAK }),
            value: UnsafeCell::new(value),
        }
    }

    /// Never 0, and unique among living threads.
    #[inline(always)]
    fn caller(&self) -> usize {
        thread_local!(static PLACE: u8 = const { 0 });
        if self.serialized { 1 } else { PLACE.with(|place| std::ptr::from_ref(place).addr()) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let (caller, favourite) = (self.caller(), self.favourite.load(Ordering::Relaxed));
        let seat = &self.seats[favourite % SEATS];
        if seat.thread.load(Ordering::Relaxed) == caller && !seat.inside.load(Ordering::Relaxed) {
            seat.inside.store(true, Ordering::Relaxed);
            barrier::light();
            if self.favourite.load(Ordering::Acquire) == favourite {
                return Guard { lock: self, exit: Exit::Seated(seat), value: PhantomData };
            }
            seat.inside.store(false, Ordering::Release);
        }
        Guard { lock: self, exit: self.contend(caller), value: PhantomData }
    }

    #[inline(never)]
    fn contend(&self, caller: usize) -> Exit<'_> {
        let own_seat = |seat: &Seat| seat.thread.load(Ordering::Relaxed) == caller;
        let favourite = &self.seats[self.favourite.load(Ordering::Relaxed)];
        assert!(
            !(own_seat(favourite) && favourite.inside.load(Ordering::Relaxed)),
            "an endpoint was called from within one of its own calls"
        );
        let mut contest = self.contest.lock();
        let mut favourite = self.favourite.load(Ordering::Relaxed);
        if favourite != NOBODY && !own_seat(&self.seats[favourite]) {
            self.withdraw_favour(favourite);
            favourite = NOBODY;
            contest.winning_streak = (2 * contest.winning_streak).min(LONGEST_STREAK);
        }
        contest.streak =
            if contest.leader == caller { contest.streak.saturating_add(1) } else { 1 };
        contest.leader = caller;
        if favourite == NOBODY && contest.streak == contest.winning_streak && self.has_barrier {
            let free = |seat: &Seat| seat.thread.load(Ordering::Relaxed) == 0;
            if let Some(seat) =
                (1..SEATS).find(|&seat| own_seat(&self.seats[seat]) || free(&self.seats[seat]))
            {
                self.seats[seat].thread.store(caller, Ordering::Relaxed);
                (favourite, contest.streak) = (seat, 0);
            }
        }
        self.favourite.store(NOBODY, Ordering::Relaxed);
        Exit::Contested { _contest: contest, favourite }
    }

    /// Enters without disturbing who is favoured: for the progress thread.
    pub fn borrow(&self) -> Guard<'_, T> {
        let contest = self.contest.lock();
        let favourite = self.favourite.load(Ordering::Relaxed);
        if favourite != NOBODY {
            self.withdraw_favour(favourite);
        }
        Guard {
            lock: self,
            exit: Exit::Contested { _contest: contest, favourite },
            value: PhantomData,
        }
    }

    fn withdraw_favour(&self, favourite: usize) {
        self.favourite.store(NOBODY, Ordering::Relaxed);
        Scope::Process.heavy();
        // The favourite may have been preempted, by this very thread.
        for attempt in 0u32.. {
            if !self.seats[favourite].inside.load(Ordering::Acquire) {
                return;
            }
            if attempt < 16 {
                thread::yield_now()
            } else {
                thread::sleep(Duration::from_micros(50))
            }
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.exit {
            Exit::Seated(seat) => seat.inside.store(false, Ordering::Release),
            Exit::Contested { favourite, .. } => {
                self.lock.favourite.store(favourite, Ordering::Release)
            }
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a guard is the only way in.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: a guard is the only way in.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn excludes_while_the_favour_changes_hands() {
        // SAFETY: not serialized.
        let lock = unsafe { BiasedLock::new(0u64, false) };
        let bump = |mut guard: Guard<'_, u64>| *guard = std::hint::black_box(*guard) + 1;
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..200_000).for_each(|_| bump(lock.lock())));
            }
            scope.spawn(|| (0..2_000).for_each(|_| bump(lock.borrow())));
        });
        assert_eq!(*lock.lock(), 602_000);
    }

    #[test]
    fn a_lone_thread_comes_to_enter_without_the_mutex() {
        // SAFETY: not serialized.
        let lock = unsafe { BiasedLock::new((), false) };
        (0..FIRST_STREAK).for_each(|_| drop(lock.lock()));
        drop(lock.borrow());
        assert_eq!(matches!(lock.lock().exit, Exit::Seated(_)), lock.has_barrier);
    }
}
