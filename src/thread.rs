//! Telling threads apart without a call, which would make its caller spill registers.

/// Never 0, and unique among living threads. The top six bits are clear.
#[inline(always)]
pub(crate) fn this_thread() -> usize {
    #[cfg(all(target_os = "linux", target_arch = "x86_64", not(miri)))]
    {
        let block: usize;
        // SAFETY: the ELF ABI starts a thread's control block with its own address.
        unsafe {
            std::arch::asm!("mov {}, fs:0", out(reg) block, options(nostack, readonly, preserves_flags));
        }
        block
    }
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64", not(miri))))]
    {
        thread_local!(static PLACE: u8 = const { 0 });
        PLACE.with(|place| std::ptr::from_ref(place).addr() & (usize::MAX >> 6))
    }
}
