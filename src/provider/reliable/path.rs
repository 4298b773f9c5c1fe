//! What a link has learnt of its path: the round trip, and how much it carries.
//!
//! The congestion window doubles each round trip until the first loss, and then grows by a few
//! packets. A loss shrinks it by twice what was lost, down to half in one round trip. So heavy loss
//! has TCP's effect, while stray loss costs little.

use super::host::Micros;

/// The longest that an acknowledgement waits for a packet to ride on.
pub const ACK_DELAY: Micros = 250;
const FIRST_ROUND_TRIP: u32 = 2000;
/// A longer sample measures a peer that was away, and not the path.
const LONGEST_ROUND_TRIP: Micros = 200_000;
const LARGEST_WINDOW: usize = 4 << 20;

// In packets.
const FIRST_WINDOW: usize = 16;
const LEAST_WINDOW: usize = 2;
const GROWTH: usize = 4;

pub struct Path {
    /// 0 until the first sample.
    round_trip: u32,
    /// Four times the mean deviation, in units of 16.
    variation: u16,
    window: u32,
    /// The most bytes that a packet holds.
    packet: u16,
    /// The peer's limit, in KiB.
    pub granted: u16,
    has_lost: bool,
}

impl Path {
    pub fn new(packet: usize) -> Self {
        Self {
            round_trip: 0,
            variation: (FIRST_ROUND_TRIP / 16) as u16,
            window: (FIRST_WINDOW * packet) as u32,
            packet: packet as u16,
            granted: 32,
            has_lost: false,
        }
    }

    pub fn packet(&self) -> usize {
        self.packet.into()
    }

    /// How many bytes may be on their way.
    pub fn window(&self) -> usize {
        (self.window as usize).min(usize::from(self.granted) << 10)
    }

    /// How long to wait for an acknowledgement before asking for it.
    pub fn patience(&self) -> Micros {
        Micros::from(self.round_trip + 16 * u32::from(self.variation)) + 2 * ACK_DELAY
    }

    pub fn on_sample(&mut self, sample: Micros) {
        let sample = sample.clamp(1, LONGEST_ROUND_TRIP) as u32;
        if self.round_trip == 0 {
            (self.round_trip, self.variation) = (sample, (sample / 8) as u16);
        }
        let deviation = self.round_trip.abs_diff(sample) / 4;
        self.variation = ((3 * u32::from(self.variation) + deviation) / 4) as u16;
        self.round_trip = (7 * self.round_trip + sample).div_ceil(8);
    }

    /// `bytes` arrived, of `flight` that were on their way.
    pub fn on_delivery(&mut self, bytes: usize, flight: usize) {
        let window = self.window as usize;
        // A window that is not in use proves nothing.
        if 2 * flight >= window {
            let more = if self.has_lost { GROWTH * self.packet() * bytes / window } else { bytes };
            self.window = (window + more).min(LARGEST_WINDOW) as u32;
        }
    }

    /// The least that this round trip's losses leave of the window.
    pub fn floor(&self) -> u32 {
        (self.window / 2).max((LEAST_WINDOW * self.packet()) as u32)
    }

    pub fn on_loss(&mut self, bytes: usize, floor: u32) {
        self.has_lost = true;
        self.window = self.window.saturating_sub(2 * bytes as u32).max(floor);
    }
}
