//! Advice to the processor, and its clock.

/// Starts to fetch a cache line that is about to be read.
#[inline(always)]
pub fn prefetch(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
    }
    let _ = line;
}

/// Starts to take a cache line that is about to be written away from other cores.
#[inline(always)]
pub fn prefetch_to_write(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and x86-64 processors that lack this one ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = line;
}

/// The low bits of the processor's clock, which is quicker to read than the system's. Where that is
/// not known to tick at about the processor's speed, this stands still.
#[inline(always)]
pub(crate) fn ticks() -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has it.
    return unsafe { std::arch::x86_64::_rdtsc() } as u32;
    #[cfg(not(target_arch = "x86_64"))]
    0
}
