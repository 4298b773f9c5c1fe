//! A lock biased to the thread that uses it most.
//!
//! The favoured thread enters with plain loads and stores. A locked instruction would make it wait
//! for its last store to a shared ring, which is most of a message's cost. Any other thread takes
//! a mutex, withdraws the favour and runs a heavy barrier to learn whether the favourite is inside.

use std::{
    cell::UnsafeCell,
    hint::cold_path,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    barrier::{self, Scope},
    thread::this_thread,
};

/// A thread's name is a multiple of this, and the favour is its name plus its seat.
const SEATS: usize = 32;
const NOBODY: usize = 0;
/// Entries in a row that win a thread the favour. Each loss of it doubles this.
const FIRST_STREAK: u32 = 8;
const LONGEST_STREAK: u32 = 1 << 16;

#[derive(Default)]
struct Contest {
    /// Whose each seat is. It stays theirs for good: a thread that has lost the favour may still be
    /// about to store to its `inside`.
    seats: [usize; SEATS],
    leader: usize,
    streak: u32,
    winning_streak: u32,
    /// Who has the favour once the mutex is released.
    heir: usize,
}

pub struct BiasedLock<T> {
    favour: AtomicUsize,
    inside: [AtomicBool; SEATS],
    /// The bits that tell threads apart: none if the callers take turns by their own means.
    distinguishing: usize,
    contest: Mutex<Contest>,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives one thread at a time access to the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    hold: Hold<'a>,
    /// A guard stays on its thread.
    thread: PhantomData<*mut T>,
}

enum Hold<'a> {
    Seat(&'a AtomicBool),
    Mutex(MutexGuard<'a, Contest>),
}

impl<T> BiasedLock<T> {
    /// # Safety
    /// If `serialized`, no two threads are ever in or entering the lock at once, other than by
    /// [`Self::borrow`].
    pub unsafe fn new(value: T, serialized: bool) -> Self {
        Scope::Process.enrol_soon();
        Self {
            favour: AtomicUsize::new(NOBODY),
            inside: Default::default(),
            distinguishing: if serialized { 0 } else { usize::MAX },
            contest: Mutex::new(Contest { winning_streak: FIRST_STREAK, ..Contest::default() }),
            value: UnsafeCell::new(value),
        }
    }

    /// Never 0, and unique among living threads unless they count as one.
    #[inline(always)]
    fn caller(&self) -> usize {
        (this_thread().wrapping_mul(2 * SEATS) & self.distinguishing) | SEATS
    }

    /// Enters only if the caller is the favourite.
    #[inline(always)]
    pub fn try_seat(&self) -> Option<Guard<'_, T>> {
        let (caller, favour) = (self.caller(), self.favour.load(Ordering::Relaxed));
        // With the first seat on a branch of its own, later loads need not wait for this address.
        let inside = if favour == caller {
            &self.inside[0]
        } else {
            cold_path();
            self.inside.get(favour.wrapping_sub(caller))?
        };
        if inside.load(Ordering::Relaxed) {
            called_from_within();
        }
        inside.store(true, Ordering::Relaxed);
        barrier::light();
        let guard = Guard { lock: self, hold: Hold::Seat(inside), thread: PhantomData };
        (self.favour.load(Ordering::Acquire) == favour).then_some(guard)
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_seat().unwrap_or_else(|| {
            cold_path();
            Guard { lock: self, hold: Hold::Mutex(self.contend()), thread: PhantomData }
        })
    }

    /// Takes the mutex, as a contender for the favour.
    #[inline(never)]
    fn contend(&self) -> MutexGuard<'_, Contest> {
        let (caller, mut contest) = (self.caller(), self.contest.lock());
        contest.heir = self.withdraw_favour();
        if contest.heir != NOBODY && contest.heir ^ caller >= SEATS {
            contest.heir = NOBODY;
            contest.winning_streak = (2 * contest.winning_streak).min(LONGEST_STREAK);
        }
        contest.streak =
            if contest.leader == caller { contest.streak.saturating_add(1) } else { 1 };
        contest.leader = caller;
        if contest.streak >= contest.winning_streak
            && Scope::Process.is_enrolled()
            && let Some(seat) =
                contest.seats.iter().position(|&owner| owner == caller || owner == NOBODY)
        {
            (contest.seats[seat], contest.heir, contest.streak) = (caller, caller + seat, 0);
        }
        contest
    }

    /// Enters without disturbing who is favoured: for the progress thread.
    pub fn borrow(&self) -> Guard<'_, T> {
        let mut contest = self.contest.lock();
        contest.heir = self.withdraw_favour();
        Guard { lock: self, hold: Hold::Mutex(contest), thread: PhantomData }
    }

    /// Whether somebody seems to be inside just now.
    pub fn is_held(&self) -> bool {
        self.contest.is_locked() || self.inside.iter().any(|seat| seat.load(Ordering::Relaxed))
    }

    /// Waits until the favourite, if any, is out for good. Returns the favour as it was.
    fn withdraw_favour(&self) -> usize {
        let favour = self.favour.load(Ordering::Relaxed);
        if favour != NOBODY {
            self.favour.store(NOBODY, Ordering::Relaxed);
            Scope::Process.heavy();
            // The favourite may have been preempted, by this very thread.
            for attempt in
                (0u32..).take_while(|_| self.inside[favour % SEATS].load(Ordering::Acquire))
            {
                if attempt < 16 {
                    thread::yield_now()
                } else {
                    thread::sleep(Duration::from_micros(50))
                }
            }
        }
        favour
    }
}

#[cold]
fn called_from_within() -> ! {
    panic!("an endpoint was called from within one of its own calls")
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match &self.hold {
            Hold::Seat(inside) => inside.store(false, Ordering::Release),
            Hold::Mutex(contest) => {
                cold_path();
                self.lock.favour.store(contest.heir, Ordering::Release);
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
        assert_eq!(lock.try_seat().is_some(), Scope::Process.is_enrolled());
    }
}
