//! The receiving half of a link: it cuts the stream into frames.

use std::{
    io::{self, IoSliceMut},
    os::fd::AsFd,
    slice,
};

use rustix::{
    io::{Errno, retry_on_intr},
    net::{RecvAncillaryBuffer, RecvFlags, recv, recvmsg},
};

use super::{
    pool::Pool,
    wire::{self, PREFIX},
};
use crate::{
    frame::{Header, MAX_BODY},
    provider::contract::{LinkIndex, Sink, Slot},
};

/// The size of the buffer that all links read into.
pub(super) const SCRATCH: usize = 64 << 10;
/// A body this long is worth a read of its own, straight into its destination.
const LARGE: usize = 32 << 10;
/// How far to read beyond such a body, as another is likely to follow.
const LOOK_AHEAD: usize = 1 << 10;

/// What an inbox needs in order to read.
pub(super) struct Reader<'a, S> {
    pub sink: &'a mut S,
    pub link: LinkIndex,
    pub slot: Slot,
    pub pool: &'a mut Pool,
}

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
    after_large: bool,
}

struct Partial {
    header: Header,
    len: usize,
    done: usize,
    /// Where the body gathers if the sink has no place for it.
    gathered: Option<Vec<u8>>,
}

impl Inbox {
    /// Reads once, and delivers the frames that this completes. The end of the stream is an error.
    #[inline]
    pub fn read(
        &mut self,
        socket: impl AsFd,
        scratch: &mut [u8],
        to: &mut Reader<'_, impl Sink>,
    ) -> io::Result<Read> {
        let end = if self.after_large { LOOK_AHEAD } else { scratch.len() };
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
        self.cut(bytes, to)?;
        Ok(if count == room { Read::Full } else { Read::Some })
    }

    /// Delivers the whole frames in `bytes`, and keeps what is left.
    fn cut(&mut self, mut bytes: &[u8], to: &mut Reader<'_, impl Sink>) -> io::Result<()> {
        while let Some((prefix, rest)) = bytes.split_first_chunk() {
            let (header, len) = wire::decode(prefix);
            self.after_large = len >= LARGE;
            if let Some((body, rest)) = rest.split_at_checked(len) {
                to.sink.frame(to.link, to.slot, &header, body);
                bytes = rest;
            } else if len <= MAX_BODY {
                self.partial = Some(Partial::start(header, len, rest, to));
                bytes = &[];
            } else {
                return Err(io::Error::other(format!("it sent a frame of {len} bytes")));
            }
        }
        self.prefix[..bytes.len()].copy_from_slice(bytes);
        self.prefix_len = bytes.len();
        Ok(())
    }
}

impl Partial {
    fn start(header: Header, len: usize, first: &[u8], to: &mut Reader<'_, impl Sink>) -> Self {
        let place = to.sink.landing(to.link, to.slot, &header, len);
        let mut gathered = None;
        if let Some(place) = place {
            // SAFETY: the sink has just named room for `len` bytes, and `first` is shorter.
            unsafe { place.copy_from_nonoverlapping(first.as_ptr(), first.len()) };
        } else {
            let buffer = gathered.insert(to.pool.take());
            buffer.reserve_exact(len);
            buffer.extend_from_slice(first);
            buffer.resize(len, 0);
        }
        Self { header, len, done: first.len(), gathered }
    }

    /// Where the rest of the body goes: nowhere, if its transfer was abandoned.
    fn rest(&mut self, to: &mut Reader<'_, impl Sink>) -> &mut [u8] {
        if let Some(buffer) = &mut self.gathered {
            return &mut buffer[self.done..];
        }
        match to.sink.landing(to.link, to.slot, &self.header, self.len) {
            // SAFETY: the sink has just named room for `len` bytes. Only the kernel uses the slice,
            // before the next call on the sink.
            Some(place) => unsafe {
                slice::from_raw_parts_mut(place.add(self.done), self.len - self.done)
            },
            None => &mut [],
        }
    }

    fn deliver(self, to: &mut Reader<'_, impl Sink>) {
        match self.gathered {
            Some(body) => {
                to.sink.frame(to.link, to.slot, &self.header, &body);
                to.pool.give(body);
            }
            None => to.sink.landed(to.link, to.slot, &self.header, self.len),
        }
    }
}
