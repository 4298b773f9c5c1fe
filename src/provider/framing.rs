//! Frames on a stream of bytes: each is its header, the length of its body, then the body.

use std::slice;

use super::{
    contract::{LinkIndex, Sink, Slot},
    pool::Pool,
};
use crate::{
    copy::{copy, copy_slice},
    frame::{Header, MAX_BODY},
};

pub(super) const PREFIX: usize = size_of::<Header>() + size_of::<u32>();
/// A prefix with this length is no frame, and has no body.
pub(super) const BLANK: usize = u32::MAX as usize;

#[inline]
pub(super) fn encode(header: &Header, len: usize) -> [u8; PREFIX] {
    let mut prefix = [0; PREFIX];
    prefix[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(header));
    prefix[size_of::<Header>()..].copy_from_slice(&(len as u32).to_le_bytes());
    prefix
}

/// Blanks of at least `len` bytes, up to half a page, to move the next frame along the stream.
#[inline]
pub(super) fn padding(len: usize) -> &'static [u8] {
    &[0xff; 2048usize.next_multiple_of(PREFIX)][..len.next_multiple_of(PREFIX)]
}

#[inline]
pub(super) fn decode(prefix: &[u8; PREFIX]) -> (Header, usize) {
    let (header, len) = prefix.split_at(size_of::<Header>());
    (bytemuck::pod_read_unaligned(header), bytemuck::pod_read_unaligned::<u32>(len) as usize)
}

/// Where frames go.
pub(super) struct Reader<'a, S> {
    pub sink: &'a mut S,
    pub link: LinkIndex,
    pub slot: Slot,
    pub pool: &'a mut Pool,
}

/// The stream is not one of frames.
pub(super) struct Malformed;

/// Delivers the whole frames in `bytes`, and starts `partial` on one whose body is cut short.
/// Returns what is left, which is less than a prefix.
#[inline]
pub(super) fn cut<'a>(
    mut bytes: &'a [u8],
    partial: &mut Option<Partial>,
    to: &mut Reader<'_, impl Sink>,
    mut note_len: impl FnMut(usize),
) -> Result<&'a [u8], Malformed> {
    while let Some((prefix, rest)) = bytes.split_first_chunk() {
        let (header, len) = decode(prefix);
        note_len(len);
        if let Some((body, rest)) = rest.split_at_checked(len) {
            to.sink.frame(to.link, to.slot, &header, body);
            bytes = rest;
        } else if len <= MAX_BODY {
            *partial = Some(Partial::start(header, len, rest, to));
            bytes = &[];
        } else if len == BLANK {
            bytes = rest;
        } else {
            return Err(Malformed);
        }
    }
    Ok(bytes)
}

/// The same for the next bytes of a stream that are in memory, and that split no prefix.
#[inline]
pub(super) fn feed(
    mut bytes: &[u8],
    partial: &mut Option<Partial>,
    to: &mut Reader<'_, impl Sink>,
) -> Result<(), Malformed> {
    if let Some(partial) = partial {
        let ours;
        (ours, bytes) = bytes.split_at(bytes.len().min(partial.len - partial.done));
        if let Some(place) = partial.rest(to).get_mut(..ours.len()) {
            copy_slice(ours, place);
        }
        partial.done += ours.len();
    }
    if let Some(whole) = partial.take_if(|partial| partial.done == partial.len) {
        whole.deliver(to);
    }
    if cut(bytes, partial, to, drop)?.is_empty() { Ok(()) } else { Err(Malformed) }
}

/// A frame whose body is still arriving.
pub(super) struct Partial {
    header: Header,
    pub len: usize,
    pub done: usize,
    /// Where the body gathers while the sink has no place for it.
    gathered: Option<Vec<u8>>,
}

impl Partial {
    fn start(header: Header, len: usize, first: &[u8], to: &mut Reader<'_, impl Sink>) -> Self {
        let place = to.sink.landing(to.link, to.slot, &header, len);
        let mut gathered = None;
        if let Some(place) = place {
            // SAFETY: the sink has just named room for `len` bytes, and `first` is shorter.
            unsafe { copy(first.as_ptr(), place, first.len()) };
        } else {
            let buffer = gathered.insert(to.pool.take_stale(first.len()));
            copy_slice(first, &mut buffer[..first.len()]);
        }
        Self { header, len, done: first.len(), gathered }
    }

    /// Where the rest of the body goes: nowhere, if its transfer was abandoned.
    pub fn rest(&mut self, to: &mut Reader<'_, impl Sink>) -> &mut [u8] {
        let Some(place) = to.sink.landing(to.link, to.slot, &self.header, self.len) else {
            let Some(buffer) = &mut self.gathered else { return &mut [] };
            buffer.reserve_exact(self.len.saturating_sub(buffer.len()));
            buffer.resize(self.len, 0);
            return &mut buffer[self.done..];
        };
        // SAFETY: the sink has just named room for `len` bytes. The slice is only written, before
        // the next call on the sink.
        let (arrived, rest) =
            unsafe { slice::from_raw_parts_mut(place, self.len) }.split_at_mut(self.done);
        if let Some(buffer) = self.gathered.take() {
            copy_slice(&buffer[..self.done], arrived);
            to.pool.give(buffer);
        }
        rest
    }

    pub fn deliver(self, to: &mut Reader<'_, impl Sink>) {
        match self.gathered {
            Some(body) => {
                to.sink.frame(to.link, to.slot, &self.header, &body);
                to.pool.give(body);
            }
            None => to.sink.landed(to.link, to.slot, &self.header, self.len),
        }
    }
}
