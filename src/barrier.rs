//! Asymmetric fences: the rare side pays a system call so that the frequent side pays nothing.
//!
//! [`light`] on one side and [`Scope::heavy`] on the other order like two sequentially consistent
//! fences.

use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};

/// Whose light fences a heavy one pairs with.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Process,
    /// Every process that has enrolled in this scope.
    Host,
}

static ENROLLED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
static ENROLLING: AtomicBool = AtomicBool::new(false);

/// Lets the process's endpoints open sooner, if it already has several threads.
///
/// The kernel then takes some 20 ms to enrol it for the barriers that tagwire uses. This starts
/// that on a short-lived thread, and until it is done messages cost a little more.
pub fn prepare_in_background() {
    if Scope::Process.is_enrolled() || ENROLLING.swap(true, Ordering::AcqRel) {
        return;
    }
    let enrolling = std::thread::Builder::new().name("tagwire".into()).spawn(|| {
        Scope::Host.enrol();
        Scope::Process.enrol();
        ENROLLING.store(false, Ordering::Release);
    });
    if enrolling.is_err() {
        ENROLLING.store(false, Ordering::Release);
    }
}

impl Scope {
    fn enrol(self) {
        ENROLLED[self as usize].store(self.register(), Ordering::Release);
    }

    /// Enrols, unless [`prepare_in_background`] is about to.
    pub fn enrol_soon(self) {
        if !ENROLLING.load(Ordering::Acquire) {
            self.enrol();
        }
    }

    /// Until it is, neither kind of fence may be used. The kernel may not offer the barrier at all.
    pub fn is_enrolled(self) -> bool {
        ENROLLED[self as usize].load(Ordering::Acquire)
    }
}

#[inline(always)]
pub(crate) fn light() {
    compiler_fence(Ordering::SeqCst);
}

#[cfg(target_os = "linux")]
impl Scope {
    fn register(self) -> bool {
        use rustix::thread::{MembarrierCommand::*, membarrier};
        let command = match self {
            Self::Process => RegisterPrivateExpedited,
            Self::Host => RegisterGlobalExpedited,
        };
        membarrier(command).is_ok()
    }

    pub fn heavy(self) {
        use rustix::thread::{MembarrierCommand::*, membarrier};
        let command = match self {
            Self::Process => PrivateExpedited,
            Self::Host => GlobalExpedited,
        };
        // Once enrolled, it fails only for a moment's lack of kernel memory.
        // Going on without it, as under a seccomp filter added since, would corrupt data.
        while let Err(cause) = membarrier(command) {
            if cause != rustix::io::Errno::NOMEM {
                eprintln!("tagwire: membarrier, which worked at first, now fails: {cause}");
                std::process::abort();
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Scope {
    fn register(self) -> bool {
        false
    }

    pub fn heavy(self) {
        unreachable!("nobody is enrolled");
    }
}
