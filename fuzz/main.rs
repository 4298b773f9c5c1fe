//! Runs the target that `FUZZ_TARGET` names, and fails an input that takes or leaks too much memory.

#![no_main]

use std::{env, sync::LazyLock};

use peak_alloc::PeakAlloc;
use tagwire::fuzz_targets;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The most heap for one input, the script's own buffers included.
const MOST: usize = 32 << 20;
/// Room for what the standard library allocates once.
const LEFT_OVER: usize = 64 << 10;

/// The target, and the heap in use before its first input.
type Run = (fn(&[u8]), usize);

static RUN: LazyLock<Run> = LazyLock::new(|| {
    let target = match env::var("FUZZ_TARGET").as_deref() {
        Ok("frames") => fuzz_targets::frames,
        Ok("datagrams") => fuzz_targets::datagrams,
        Ok("streams") => fuzz_targets::streams,
        Ok("rings") => fuzz_targets::rings,
        Ok("joining") => fuzz_targets::joining,
        other => panic!("FUZZ_TARGET names no target ({other:?}); use fuzz/run"),
    };
    (target, HEAP.current_usage())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (target, idle) = *RUN;
    HEAP.reset_peak_usage();
    target(input);
    assert!(HEAP.peak_usage() <= MOST, "an input took {} bytes", HEAP.peak_usage());
    assert!(HEAP.current_usage() <= idle + LEFT_OVER, "memory has leaked");
});
