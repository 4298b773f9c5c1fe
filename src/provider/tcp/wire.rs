//! A frame on the stream: its header, the length of its body, then the body.

use crate::frame::Header;

pub(crate) const PREFIX: usize = size_of::<Header>() + size_of::<u32>();

#[inline]
pub(crate) fn encode(header: &Header, len: usize) -> [u8; PREFIX] {
    let mut prefix = [0; PREFIX];
    prefix[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(header));
    prefix[size_of::<Header>()..].copy_from_slice(&(len as u32).to_le_bytes());
    prefix
}

#[inline]
pub(crate) fn decode(prefix: &[u8; PREFIX]) -> (Header, usize) {
    let (header, len) = prefix.split_at(size_of::<Header>());
    (bytemuck::pod_read_unaligned(header), bytemuck::pod_read_unaligned::<u32>(len) as usize)
}
