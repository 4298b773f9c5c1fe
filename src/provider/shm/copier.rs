//! Copying into memory that another core has read, the faster of two ways.
//!
//! Ordinary stores first take each line back from the reader's cache. Where that cache is far off
//! and the processor has no shortcut for whole lines, streaming stores are twice as fast; elsewhere
//! they are slower. Cores can move, so each link keeps timing both.

use std::{
    sync::atomic::{Ordering, fence},
    time::Instant,
};

use crate::copy::{
    copy_slice,
    lines::{overwrite, stream},
};

/// The lines for a body up to this long are best owned beforehand. Longer ones are written whole.
pub const OWNED_AHEAD: usize = 3 << 10;
/// A copy up to this long is not worth the fence that streaming needs.
const BRIEF: usize = 1024;
/// That fence weighs on shorter copies than this, so they are timed apart.
const LONG: usize = 8 << 10;
/// Of this many copies, one is timed the current way and one the other.
const PERIOD: u32 = 128;

#[derive(Default)]
pub struct Copier {
    middling: Choice,
    long: Choice,
}

#[derive(Default)]
struct Choice {
    copies: u32,
    streams: bool,
    /// The two latest timings of each way, in picoseconds a byte. The lesser counts, as a timing
    /// can only err upwards.
    costs: [[u32; 2]; 2],
}

impl Copier {
    #[inline]
    fn choice(&mut self, len: usize) -> Option<&mut Choice> {
        let choice = if len < LONG { &mut self.middling } else { &mut self.long };
        (len > BRIEF && cfg!(target_arch = "x86_64")).then_some(choice)
    }

    /// `to` starts a cache line, and the reader sees all of it once it sees a later store.
    #[inline]
    pub fn copy(&mut self, from: &[u8], to: &mut [u8]) {
        let Some(choice) = self.choice(from.len()) else { return copy_slice(from, to) };
        let (streams, timed) = choice.next();
        choice.copies = choice.copies.wrapping_add(1);
        if timed { choice.time(streams, from, to) } else { copy(streams, from, to) }
    }

    /// Whether the next copy of `len` bytes gains from owning its lines. A timed one has to pay for them.
    #[inline]
    pub fn wants_lines(&mut self, len: usize) -> bool {
        len <= OWNED_AHEAD && self.choice(len).is_none_or(|choice| choice.next() == (false, false))
    }

    /// Whether `len` bytes that have to be packed are best packed in place, and not copied there.
    /// Now and then it says no, so that the timings stay fresh.
    #[inline]
    pub fn skips(&mut self, len: usize) -> bool {
        let choice = &mut self.long;
        let [ordinary, streaming] = choice.least_costs();
        let skips = len < LONG || (!choice.next().1 && ordinary <= streaming);
        choice.copies = choice.copies.wrapping_add(u32::from(skips && len >= LONG));
        skips
    }
}

impl Choice {
    /// Whether the next copy streams, and whether it is timed.
    #[inline]
    fn next(&self) -> (bool, bool) {
        let turn = self.copies.wrapping_add(1) % PERIOD;
        (self.streams != (turn == 1), turn <= 1)
    }

    fn least_costs(&self) -> [u64; 2] {
        self.costs.map(|[a, b]| u64::from(a.min(b)))
    }

    #[cold]
    fn time(&mut self, streams: bool, from: &[u8], to: &mut [u8]) {
        // The stores that are waiting their turn belong to other copies, and its own to this one.
        fence(Ordering::SeqCst);
        let start = Instant::now();
        copy(streams, from, to);
        fence(Ordering::SeqCst);
        let cost =
            (start.elapsed().as_nanos() * 1000 / from.len() as u128).try_into().unwrap_or(u32::MAX);
        let latest = &mut self.costs[usize::from(streams)];
        *latest = [cost, latest[0]];
        let [ordinary, streaming] = self.least_costs();
        // Streaming sends the reader to main memory, so it has to win clearly here.
        let margin = if from.len() < LONG { streaming / 4 } else { streaming / 2 };
        self.streams = streaming > 0 && streaming + margin < ordinary;
    }
}

#[inline]
fn copy(streams: bool, from: &[u8], to: &mut [u8]) {
    if streams {
        stream(from, to);
    } else if (OWNED_AHEAD + 1..LONG).contains(&from.len()) {
        overwrite(from, to);
    } else {
        copy_slice(from, to);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_copy_every_byte() {
        let from: Vec<u8> = (0..LONG + 200).map(|index| (index % 251) as u8).collect();
        let mut lines = vec![0u128; LONG];
        for (streams, len) in
            [false, true].into_iter().flat_map(|way| (LONG..LONG + 130).map(move |len| (way, len)))
        {
            let to: &mut [u8] = bytemuck::cast_slice_mut(&mut lines);
            to.fill(0xff);
            copy(streams, &from[1..=len], &mut to[..len]);
            assert_eq!((&to[..len], to[len]), (&from[1..=len], 0xff));
        }
    }
}
