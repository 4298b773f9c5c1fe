//! Catching a signal that the program has no use for, as long as an endpoint listens for it.

use std::{
    collections::BTreeMap,
    mem, ptr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use libc::{SIG_DFL, c_int, sighandler_t};
use parking_lot::Mutex;

/// By signal.
static CAUGHT: [AtomicU32; 32] = [const { AtomicU32::new(0) }; 32];
static LISTENERS: Mutex<BTreeMap<c_int, usize>> = Mutex::new(BTreeMap::new());

fn caught(signal: c_int) -> &'static AtomicU32 {
    &CAUGHT[signal as usize % CAUGHT.len()]
}

extern "C" fn count(signal: c_int) {
    caught(signal).fetch_add(1, Relaxed);
}

fn handler() -> sighandler_t {
    count as extern "C" fn(c_int) as sighandler_t
}

/// Changes the signal's handler to `new` if it is `old`.
fn replace(signal: c_int, old: sighandler_t, new: sighandler_t) {
    // SAFETY: all zeroes is an action with an empty mask, and both pointers are valid or null. The
    // only handler that is installed touches nothing but an atomic.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == old {
            (action.sa_sigaction, action.sa_flags) = (new, libc::SA_RESTART);
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

pub struct Listener {
    signal: c_int,
    heard: u32,
}

impl Listener {
    pub fn new(signal: c_int) -> Self {
        let mut listeners = LISTENERS.lock();
        *listeners.entry(signal).or_default() += 1;
        let heard = caught(signal).load(Relaxed);
        replace(signal, SIG_DFL, handler());
        Self { signal, heard }
    }

    pub fn has_news(&self) -> bool {
        caught(self.signal).load(Relaxed) != self.heard
    }

    /// Whether the signal has come since this was last asked.
    pub fn take_news(&mut self) -> bool {
        let now = caught(self.signal).load(Relaxed);
        mem::replace(&mut self.heard, now) != now
    }
}

// A plug-in may be unloaded once its endpoints have closed, and the handler with it.
impl Drop for Listener {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        let left = listeners.entry(self.signal).or_insert(1);
        *left -= 1;
        if *left == 0 {
            replace(self.signal, handler(), SIG_DFL);
        }
    }
}
