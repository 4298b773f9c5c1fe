//! The size options: per kind of operation, the largest allowed and the largest inject.

use crate::{
    buffer::Buffer,
    error::{Error, ErrorKind, Result},
    limits::{MAX_ATOMIC_BYTES, MAX_INJECT, MAX_MESSAGE, MAX_PENDING, MAX_SEGMENTS},
    tag::Format,
};

/// An inclusive limit in bytes, which can be lowered until the endpoint's first operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeOption {
    /// The longest untagged message.
    MaxMsg,
    /// The longest tagged message.
    MaxTagged,
    /// The longest put or get.
    MaxRma,
    /// The most target bytes of an atomic operation.
    MaxAtomic,
    /// The longest untagged inject.
    InjectMsg,
    /// The longest tagged inject.
    InjectTagged,
    /// The longest injected put.
    InjectRma,
    /// The most target bytes of an injected atomic operation.
    InjectAtomic,
}

/// Each inject size comes this far after its maximum.
const TO_INJECT: usize = 4;

impl SizeOption {
    /// All eight.
    pub const ALL: [Self; 8] = [
        Self::MaxMsg,
        Self::MaxTagged,
        Self::MaxRma,
        Self::MaxAtomic,
        Self::InjectMsg,
        Self::InjectTagged,
        Self::InjectRma,
        Self::InjectAtomic,
    ];

    #[inline(always)]
    pub(crate) fn for_message(format: Format) -> Self {
        if format == Format::Untagged { Self::MaxMsg } else { Self::MaxTagged }
    }

    #[inline(always)]
    pub(crate) fn inject(self) -> Self {
        Self::ALL[self as usize % TO_INJECT + TO_INJECT]
    }
}

pub struct Sizes([usize; 8]);

impl Default for Sizes {
    fn default() -> Self {
        let mut sizes = [MAX_INJECT; 8];
        sizes[..TO_INJECT].copy_from_slice(&[
            MAX_MESSAGE,
            MAX_MESSAGE,
            MAX_MESSAGE,
            MAX_ATOMIC_BYTES,
        ]);
        Self(sizes)
    }
}

impl Sizes {
    #[inline(always)]
    pub fn get(&self, option: SizeOption) -> usize {
        self.0[option as usize]
    }

    pub fn lower(&mut self, option: SizeOption, bytes: usize) -> Result<()> {
        let now = self.get(option);
        if bytes > now {
            return Err(Error::invalid(format!("{option:?} is {now} and cannot rise to {bytes}")));
        }
        self.0[option as usize] = bytes;
        let inject = &mut self.0[option.inject() as usize];
        *inject = bytes.min(*inject);
        Ok(())
    }

    #[inline(always)]
    pub fn check(&self, option: SizeOption, len: usize) -> Result<()> {
        if len <= self.get(option) { Ok(()) } else { Err(self.too_large(option, len)) }
    }

    #[cold]
    fn too_large(&self, option: SizeOption, len: usize) -> Error {
        let message =
            format!("{len} bytes is over the {option:?} limit of {}; split it", self.get(option));
        Error::new(ErrorKind::TooLarge, message)
    }
}

#[cold]
pub fn too_many(what: &str) -> Error {
    Error::new(ErrorKind::Again, format!("{MAX_PENDING} {what}, which is the limit; wait for some"))
}

#[inline(always)]
pub fn check_segments(buffer: &Buffer) -> Result<()> {
    #[cold]
    fn refusal(count: usize) -> Error {
        Error::invalid(format!("{count} segments is over the limit of {MAX_SEGMENTS}"))
    }
    let count = buffer.segment_count();
    if count <= MAX_SEGMENTS { Ok(()) } else { Err(refusal(count)) }
}
