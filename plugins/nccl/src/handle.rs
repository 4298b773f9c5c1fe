//! The bytes that NCCL carries from a listener to whoever connects to it.

use tagwire::{Address, Result};

use crate::abi::HANDLE_BYTES;

pub type Handle = [u8; HANDLE_BYTES];

const ADDRESS_BYTES: usize = HANDLE_BYTES - size_of::<u32>();

pub fn encode(address: &Address, listener: u32) -> Result<Handle> {
    let mut handle = [0; HANDLE_BYTES];
    handle[..ADDRESS_BYTES].copy_from_slice(&address.to_field::<ADDRESS_BYTES>()?);
    handle[ADDRESS_BYTES..].copy_from_slice(&listener.to_le_bytes());
    Ok(handle)
}

pub fn listener(handle: &Handle) -> u32 {
    u32::from_le_bytes(*handle.last_chunk().expect("a handle is longer than a number"))
}

pub fn decode(handle: &Handle) -> Result<(Address, u32)> {
    Ok((Address::from_bytes(&handle[..ADDRESS_BYTES])?, listener(handle)))
}
