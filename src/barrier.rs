//! Asymmetric fences: the rare side pays a system call so that the frequent side pays nothing.
//!
//! [`light`] on one side and [`Scope::heavy`] on the other order like two sequentially consistent
//! fences.

use std::sync::atomic::{Ordering, compiler_fence};

/// Whose light fences a heavy one pairs with.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Process,
    /// Every process that has enrolled in this scope.
    Host,
}

#[inline(always)]
pub(crate) fn light() {
    compiler_fence(Ordering::SeqCst);
}

#[cfg(target_os = "linux")]
impl Scope {
    /// Returns whether the kernel offers the barrier. If not, neither kind of fence may be used.
    pub fn enrol(self) -> bool {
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
    pub fn enrol(self) -> bool {
        false
    }

    pub fn heavy(self) {
        unreachable!("nobody is enrolled");
    }
}
