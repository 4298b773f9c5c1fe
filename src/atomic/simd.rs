//! Run-time choice of the vector instructions that a loop is compiled for.

use std::sync::LazyLock;

/// An instruction set that this CPU has: a value is the proof of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Simd(Level);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Level {
    /// What the compiler may always use: SSE2, or NEON.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Simd {
    pub const BASELINE: Self = Self(Level::Baseline);

    /// Every instruction set of this CPU, narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let wider = {
            use std::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("f16c");
            let avx512 =
                avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            [avx2.then_some(Level::Avx2), avx512.then_some(Level::Avx512)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let wider: [Option<Level>; 0] = [];
        [Level::Baseline].into_iter().chain(wider.into_iter().flatten()).map(Self)
    }

    #[inline]
    pub fn widest() -> Self {
        static WIDEST: LazyLock<Simd> =
            LazyLock::new(|| Simd::available().last().unwrap_or(Simd::BASELINE));
        *WIDEST
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn has_f16c(self) -> bool {
        self.0 != Level::Baseline
    }

    /// Runs `body`, which is compiled for this instruction set as far as it is inlined.
    #[inline]
    pub fn run(self, body: impl FnOnce()) {
        match self.0 {
            Level::Baseline => baseline(body),
            // SAFETY: `available` found the features, or this value would not exist.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(body) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512(body) },
        }
    }
}

// Out of line, so that the dispatch need not save the registers of every loop it chooses among.
#[inline(never)]
pub(super) fn baseline(body: impl FnOnce()) {
    body();
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2(body: impl FnOnce()) {
    body();
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
fn avx512(body: impl FnOnce()) {
    body();
}
