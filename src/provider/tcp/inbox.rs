//! The receiving half of a link: it cuts the stream into frames.

use std::{
    io::{self, IoSliceMut},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use rustix::{
    io::{Errno, retry_on_intr},
    net::{RecvAncillaryBuffer, RecvFlags, recv, recvmsg},
};

use crate::provider::{
    contract::Sink,
    framing::{self, BLANK, Malformed, PREFIX, Partial, Reader},
};

/// The size of the buffer that all links read into.
pub(super) const SCRATCH: usize = 64 << 10;
/// A body this long is worth a read of its own, straight into its destination.
const LARGE: usize = 32 << 10;
/// How far to read beyond such a body, as another is likely to follow.
const LOOK_AHEAD: usize = 1 << 10;
/// It still is after a few short frames, such as receipts and credit.
const RECENT: u8 = 4;
/// Each read costs the sender an acknowledgement to process, so a reader that has caught up with a
/// long body rests this long...
const REST: Duration = Duration::from_micros(25);
/// ... if so much is still to come that it will catch up again.
const WORTH_RESTING: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Read {
    Nothing,
    /// All that had arrived.
    Some,
    /// As much as there was room for.
    Full,
}

/// What has arrived of the next frame.
#[derive(Default)]
pub(super) struct Inbox {
    prefix: [u8; PREFIX],
    prefix_len: usize,
    partial: Option<Partial>,
    /// For how many more short frames a large one still counts as recent.
    after_large: u8,
    /// Of the last frame that began to arrive.
    pub latest_len: usize,
    rests_until: Option<Instant>,
}

impl Inbox {
    /// Whether a read is best put off. There may be bytes to read all the same.
    #[inline]
    pub fn is_resting(&mut self) -> bool {
        self.rests_until.take_if(|until| *until <= Instant::now());
        self.rests_until.is_some()
    }

    /// Reads once, and delivers the frames that this completes. The end of the stream is an error.
    #[inline]
    pub fn read(
        &mut self,
        socket: impl AsFd,
        scratch: &mut [u8],
        to: &mut Reader<'_, impl Sink>,
    ) -> io::Result<Read> {
        let end = if self.after_large > 0 { LOOK_AHEAD } else { scratch.len() };
        let scratch = &mut scratch[..end];
        let body = match &mut self.partial {
            Some(partial) => partial.rest(to),
            None => &mut [],
        };
        let (body_room, ahead) = (body.len(), &mut scratch[self.prefix_len..]);
        let room = body_room + ahead.len();
        let outcome = if body.is_empty() {
            retry_on_intr(|| recv(&socket, &mut *ahead, RecvFlags::empty())).map(|(count, _)| count)
        } else {
            let parts = &mut [IoSliceMut::new(body), IoSliceMut::new(ahead)];
            let control = &mut RecvAncillaryBuffer::default();
            retry_on_intr(|| recvmsg(&socket, parts, control, RecvFlags::empty()))
                .map(|got| got.bytes)
        };
        let count = match outcome {
            Err(Errno::AGAIN) => return Ok(Read::Nothing),
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            outcome => outcome?,
        };
        scratch[..self.prefix_len].copy_from_slice(&self.prefix[..self.prefix_len]);
        let mut bytes = &scratch[..self.prefix_len + count.saturating_sub(body_room)];
        if let Some(partial) = &mut self.partial {
            // The rest of an abandoned body went to the scratch buffer.
            let skipped = if body_room == 0 { count.min(partial.len - partial.done) } else { 0 };
            partial.done += count.min(body_room) + skipped;
            bytes = &bytes[skipped..];
        }
        if let Some(whole) = self.partial.take_if(|partial| partial.done == partial.len) {
            whole.deliver(to);
        }
        let note_len = |len| {
            self.latest_len = if len == BLANK { 0 } else { len };
            self.after_large =
                if len >= LARGE { RECENT } else { self.after_large.saturating_sub(1) }
        };
        let left = framing::cut(bytes, &mut self.partial, to, note_len)
            .map_err(|Malformed| io::Error::other("it sent a frame that is too long"))?;
        self.prefix[..left.len()].copy_from_slice(left);
        self.prefix_len = left.len();
        if count == room {
            return Ok(Read::Full);
        }
        if self.partial.as_ref().is_some_and(|partial| partial.len - partial.done > WORTH_RESTING) {
            self.rests_until = Some(Instant::now() + REST);
        }
        Ok(Read::Some)
    }
}
