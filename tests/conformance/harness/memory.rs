//! Test payloads, and memory that shows whether it was overrun.

use std::{cell::UnsafeCell, sync::LazyLock};

use tagwire::Buffer;

/// What memory holds until something is written to it.
pub const BLANK: u8 = 0xEE;
const GUARD: usize = 32;

/// `len` bytes of noise that differ from seed to seed.
pub fn payload(seed: usize, len: usize) -> Vec<u8> {
    // A prime period, so that a piece which lands at the wrong offset shows.
    const PERIOD: usize = 65_521;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    let mut bytes = Vec::with_capacity(len);
    let mut start = seed.wrapping_mul(7919) % PERIOD;
    while bytes.len() < len {
        bytes.extend_from_slice(&NOISE[start..PERIOD.min(start + len - bytes.len())]);
        start = 0;
    }
    bytes
}

pub fn blank(len: usize) -> Vec<u8> {
    vec![BLANK; len]
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_bytes(got: &[u8], wanted: &[u8]) {
    assert_eq!(got.len(), wanted.len(), "the lengths differ");
    if got != wanted {
        let at = got.iter().zip(wanted).position(|(a, b)| a != b).unwrap();
        panic!("byte {at} of {} is {:#04x}, not {:#04x}", got.len(), got[at], wanted[at]);
    }
}

/// Bytes that an endpoint may touch, aligned for any atomic, between two guards.
pub struct Memory {
    words: UnsafeCell<Vec<u128>>,
    len: usize,
}

impl Memory {
    pub fn new(bytes: &[u8]) -> Self {
        let total = bytes.len() + 2 * GUARD;
        let memory = Self { words: vec![0; total.div_ceil(16)].into(), len: bytes.len() };
        unsafe { memory.start().sub(GUARD).write_bytes(BLANK, total) };
        memory.write(bytes);
        memory
    }

    pub fn start(&self) -> *mut u8 {
        unsafe { (*self.words.get()).as_mut_ptr().cast::<u8>().add(GUARD) }
    }

    pub fn buffer(&self) -> Buffer {
        Buffer::new(self.start(), self.len)
    }

    pub fn write(&self, bytes: &[u8]) {
        assert!(bytes.len() <= self.len);
        unsafe { self.start().copy_from(bytes.as_ptr(), bytes.len()) };
    }

    /// A copy of the bytes, after checking the guards.
    #[track_caller]
    pub fn read(&self) -> Vec<u8> {
        let (before, after) =
            (self.start().wrapping_sub(GUARD), self.start().wrapping_add(self.len));
        for guard in [before, after] {
            assert_eq!(unsafe { snapshot(guard, GUARD) }, [BLANK; GUARD], "memory was overrun");
        }
        unsafe { snapshot(self.start(), self.len) }
    }
}

pub unsafe fn snapshot(start: *const u8, len: usize) -> Vec<u8> {
    unsafe { std::slice::from_raw_parts(start, len) }.to_vec()
}

/// The bytes that the whole process has allocated and not freed.
pub fn heap_in_use() -> usize {
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}
