//! Putting a frame in a link's ring.

use std::hint::cold_path;

use super::{
    layout::{Contents, Home, INLINE, Length, Pair},
    ring::Writer,
    sync::Ordering,
};
use crate::{
    barrier::{self, Scope},
    copy::copy_short,
    frame::Header,
    hint::{prefetch, prefetch_to_write},
    provider::contract::WayBack,
};

// How many cells ahead the writer starts to fetch, so that a burst's cache misses overlap. It
// fetches twice, since the reader's processor takes back lines close to where it reads.
const FAR: u32 = 24;
const NEAR: u32 = 3;
/// With this few cells known to be free, it starts to fetch the reader's position.
const SCARCE: u32 = FAR + 12;

/// The writing half of a link.
pub struct Sender<'a> {
    pub tx: &'a Pair,
    pub writer: &'a mut Writer,
    pub peer: &'a Home,
    pub bell: u32,
    pub wake_due: &'a mut bool,
}

impl Sender<'_> {
    /// Publishes a frame, whose body `fill` puts in the cell or points to. Returns whether the
    /// reader has to be woken.
    ///
    /// # Safety
    /// The ring has room.
    #[inline(always)]
    pub unsafe fn publish(
        &mut self,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut Contents),
    ) -> bool {
        let (ring, writer) = (&self.tx.ring, &mut *self.writer);
        let (next, free) = (writer.position().wrapping_add(1), writer.free(ring).wrapping_sub(1));
        let backed_up = writer.is_backed_up();
        // SAFETY: the caller's promise, and the ring hands over a whole cell.
        unsafe {
            writer.push(
                ring,
                #[inline(always)]
                |frame| {
                    fill(&mut (*frame).body);
                    (*frame).header = header;
                    (*frame).len = Length::new(len, backed_up);
                },
            );
        }
        if free > NEAR {
            prefetch_to_write(ring.line(next.wrapping_add(NEAR)));
        }
        if free > FAR {
            prefetch_to_write(ring.line(next.wrapping_add(FAR)));
            if free == SCARCE {
                prefetch(ring.consumed_line());
            }
        } else if free == FAR {
            writer.refresh(ring);
        }
        // Pairs with the heavy fence of a reader that stops watching.
        barrier::light();
        if self.tx.signals.0.watched.load(Ordering::Relaxed) {
            return false;
        }
        cold_path();
        ring_bell(self.tx, self.peer, self.bell)
    }

    /// Publishes a frame if it fits in a cell that is known to be free, as [`Self::publish`] does.
    #[inline(always)]
    pub fn publish_short(&mut self, header: Header, bytes: &[u8]) -> Option<bool> {
        (bytes.len() <= INLINE && self.writer.free(&self.tx.ring) > 0).then_some(())?;
        // SAFETY: the ring has room, and the bytes fit in a cell.
        Some(unsafe {
            self.publish(
                header,
                bytes.len(),
                #[inline(always)]
                |contents| copy_short(bytes.as_ptr(), contents.inline.as_mut_ptr(), bytes.len()),
            )
        })
    }
}

/// Announces a frame on a ring that is not watched. Returns whether the reader has to be woken.
#[inline(never)]
fn ring_bell(tx: &Pair, peer: &Home, bell: u32) -> bool {
    let enrolled = &tx.signals.0.writer_enrolled;
    if !enrolled.load(Ordering::Relaxed) && Scope::Host.is_enrolled() {
        enrolled.store(true, Ordering::Release);
    }
    peer.doorbell.ring(bell)
}

impl WayBack for Sender<'_> {
    #[inline(always)]
    fn send(&mut self, header: Header, body: &[u8]) -> bool {
        let asleep = self.publish_short(header, body);
        *self.wake_due |= asleep == Some(true);
        asleep.is_some()
    }
}
