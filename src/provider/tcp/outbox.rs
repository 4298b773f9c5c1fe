//! The sending half of a link.

use std::{io, mem, os::fd::AsFd, ptr};

use rustix::{
    io::{Errno, retry_on_intr},
    net::{SendAncillaryBuffer, SendFlags, send, sendmsg},
};
use socket2::Socket;

use crate::{
    copy::{append, is_awkward},
    frame::{Header, MAX_BODY},
    provider::{
        contract::Body,
        framing::{self, PREFIX},
        pool::Pool,
        sockets::SEND_FLAGS,
    },
};

// Through rustix, as the C library's wrappers add a cancellation point to every call.
const FLAGS: SendFlags = SendFlags::from_bits_retain(SEND_FLAGS as u32);

const MIN_PIECE: usize = 128 << 10;

/// The kernel passes whole segments down its stack in packets of about this much.
const PACKET: usize = 65_200;
/// Keeping this much for the next write costs less than a packet of its own.
const STUB: usize = 8 << 10;
const _: () = assert!(STUB < super::SMALL_BODY, "a stub lies within a long body");

pub(super) fn packet_len(socket: &Socket) -> usize {
    let segment = socket.tcp_mss().map_or(1, |bytes| bytes.max(1) as usize);
    segment * (PACKET / segment).max(1)
}

/// Bytes of accepted frames that the kernel has not taken yet.
#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    /// How many of `bytes` are gone.
    sent: usize,
    /// The socket is full, and will say when it is not.
    pub blocked: bool,
    /// How often [`MIN_PIECE`] has been doubled.
    growth: u32,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    /// The best length for a large body. Long writes are the cheapest, but what the socket does
    /// not take must be copied and kept, so this grows only while it takes all.
    pub fn piece(&self) -> usize {
        MIN_PIECE << self.growth
    }

    /// Copies a frame in.
    #[inline]
    pub fn hold(&mut self, header: &Header, body: &Body<'_>, pool: &mut Pool) {
        self.borrow(pool).extend_from_slice(&framing::encode(header, body.len()));
        body.append_to(&mut self.bytes);
    }

    /// Offers the socket all that is held.
    pub fn flush(&mut self, socket: impl AsFd, pool: &mut Pool) -> io::Result<()> {
        let outcome = retry_on_intr(|| send(&socket, &self.bytes[self.sent..], FLAGS));
        self.account(outcome, self.len(), pool).map(drop)
    }

    /// Offers the socket all that is held and then a frame, in place. If the socket takes any of
    /// the frame, holds the rest and returns true. In a burst, the frame's end may wait for the next.
    pub fn send_through(
        &mut self,
        socket: &Socket,
        header: &Header,
        body: &[u8],
        in_burst: bool,
        pool: &mut Pool,
    ) -> io::Result<bool> {
        // While the peer keeps up, the kernel copies each write to the start of a page. The farther
        // the better, but each byte of padding is sent.
        let pads = is_awkward(body.as_ptr(), ptr::without_provenance(self.len() + PREFIX));
        let padding = framing::padding(if pads { (body.len() / 256).clamp(256, 2048) } else { 0 });
        let frame = [padding, &framing::encode(header, body.len()), body];
        let total = self.len() + padding.len() + PREFIX + body.len();
        let stub =
            in_burst.then(|| total % packet_len(socket)).filter(|&last| last <= STUB).unwrap_or(0);
        let offered = &body[..body.len() - stub];
        let parts = [&self.bytes[self.sent..], frame[0], frame[1], offered].map(io::IoSlice::new);
        let control = &mut SendAncillaryBuffer::default();
        let outcome = retry_on_intr(|| sendmsg(socket, &parts, control, FLAGS));
        let taken = self.account(outcome, total - stub, pool)?;
        if self.blocked {
            self.growth = self.growth.saturating_sub(1);
        } else if body.len() >= self.piece() && self.piece() < MAX_BODY {
            self.growth += 1;
        }
        if taken > 0 && (self.blocked || stub > 0) {
            let (bytes, mut gone) = (self.borrow(pool), taken);
            for part in frame {
                append(&part[gone.min(part.len())..], bytes);
                gone = gone.saturating_sub(part.len());
            }
        }
        Ok(taken > 0)
    }

    /// Books a write of `offered` bytes. Returns how many it took beyond those held.
    fn account(
        &mut self,
        outcome: rustix::io::Result<usize>,
        offered: usize,
        pool: &mut Pool,
    ) -> io::Result<usize> {
        let written = if outcome == Err(Errno::AGAIN) { 0 } else { outcome? };
        self.blocked = written < offered;
        let held = written.min(self.len());
        self.sent += held;
        if self.len() == 0 {
            pool.give(mem::take(&mut self.bytes));
            self.sent = 0;
        }
        Ok(written - held)
    }

    #[inline]
    fn borrow(&mut self, pool: &mut Pool) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes = pool.take();
        }
        &mut self.bytes
    }
}
