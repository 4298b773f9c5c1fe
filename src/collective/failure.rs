//! Why a team has failed, and how its ranks tell each other.

use crate::{Error, ErrorKind};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Lost,
    GaveUp,
    Disagrees,
}

#[derive(Clone)]
pub(super) struct Failure {
    pub cause: Cause,
    pub rank: u32,
    pub error: Error,
}

/// Sets news apart from the digest of a call, which travels in the same word.
const NEWS: u64 = 1 << 63;

impl Failure {
    #[cold]
    pub fn new(cause: Cause, rank: u32) -> Self {
        let (kind, what) = match cause {
            Cause::Lost => (ErrorKind::PeerLost, "died or left before a collective call ended"),
            Cause::GaveUp => (ErrorKind::PeerLost, "gave up on a collective call"),
            Cause::Disagrees => (
                ErrorKind::Invalid,
                "made a collective call that differs from another rank's; all must make the same \
                 calls in the same order, with the same root, reduction, type and counts",
            ),
        };
        Self { cause, rank, error: Error::new(kind, format!("rank {rank} {what}")) }
    }

    /// What it means that `rank` sent `word` in place of this call's digest.
    #[cold]
    pub fn heard(rank: u32, word: u64) -> Self {
        let told = [Cause::Lost, Cause::GaveUp, Cause::Disagrees]
            .into_iter()
            .find(|&cause| word >> 32 == NEWS >> 32 | cause as u64);
        told.map_or_else(
            || Self::new(Cause::Disagrees, rank),
            |cause| Self::new(cause, word as u32),
        )
    }

    pub fn news(&self) -> u64 {
        NEWS | (self.cause as u64) << 32 | u64::from(self.rank)
    }
}
