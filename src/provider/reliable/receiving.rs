//! The receiving half of a link: packets put back in order, and cut into frames.

use std::collections::VecDeque;

use super::wire::SPAN;
use crate::provider::{
    contract::Sink,
    framing::{self, Malformed, Partial, Reader},
};

/// The most bytes that wait for an earlier packet, over all links.
const EARLY_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Incoming {
    /// The packets from the next one on, up to the last that has arrived.
    early: VecDeque<Option<Vec<u8>>>,
    partial: Option<Partial>,
}

impl Incoming {
    pub fn has_gaps(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_gaps() && self.partial.is_none()
    }

    pub fn bytes(&self) -> usize {
        self.early.iter().flatten().map(Vec::capacity).sum()
    }

    /// Takes packet `sequence`, where `next` is the first that is missing. `held` counts the early
    /// bytes of all links. Returns whether it was just the next, with none waiting behind it.
    pub fn take(
        &mut self,
        (sequence, next): (u32, &mut u32),
        bytes: &[u8],
        held: &mut usize,
        to: &mut Reader<'_, impl Sink>,
    ) -> Result<bool, Malformed> {
        let at = sequence.wrapping_sub(*next) as usize;
        if at > 0 {
            // What is not kept goes unacknowledged, and so comes again.
            if at < SPAN && *held < EARLY_BYTES {
                self.early.resize(self.early.len().max(at + 1), None);
                if self.early[at].is_none() {
                    *held += self.early[at].insert(bytes.to_vec()).capacity();
                }
            }
            return Ok(false);
        }
        *next = next.wrapping_add(1);
        let plain = self.early.pop_front().is_none();
        framing::feed(bytes, &mut self.partial, to)?;
        while let Some(bytes) = self.early.front_mut().and_then(Option::take) {
            self.early.pop_front();
            *next = next.wrapping_add(1);
            *held -= bytes.capacity();
            framing::feed(&bytes, &mut self.partial, to)?;
        }
        Ok(plain)
    }

    /// A bit for each packet from the next one on, in the front of `bits`.
    pub fn describe<'a>(&self, bits: &'a mut [u8; SPAN / 8]) -> &'a [u8] {
        for (at, packet) in self.early.iter().enumerate() {
            bits[at / 8] |= u8::from(packet.is_some()) << (at % 8);
        }
        &bits[..self.early.len().div_ceil(8)]
    }
}
