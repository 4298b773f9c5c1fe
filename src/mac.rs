//! Keyed hashes and random bytes, for tokens and the proofs of holding one.

use hmac::{Hmac, KeyInit, Mac as _};
use sha2::Sha256;

use crate::error::{Error, Result};

/// HMAC-SHA-256, cut to 128 bits.
pub(crate) type Mac = [u8; 16];

fn keyed(key: &[u8], parts: &[&[u8]]) -> Hmac<Sha256> {
    let mut hmac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes keys of any length");
    for part in parts {
        // With lengths, no two lists of parts hash alike.
        hmac.update(&(part.len() as u64).to_le_bytes());
        hmac.update(part);
    }
    hmac
}

/// The first `N` bytes, at most 32, of the HMAC of `parts`.
pub(crate) fn sign<const N: usize>(key: &[u8], parts: &[&[u8]]) -> [u8; N] {
    let full = keyed(key, parts).finalize().into_bytes();
    std::array::from_fn(|i| full[i])
}

/// Whether `mac` is what [`sign`] gives, in constant time.
pub(crate) fn verify(key: &[u8], parts: &[&[u8]], mac: &Mac) -> bool {
    keyed(key, parts).verify_truncated_left(mac).is_ok()
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| Error::system("get random bytes", cause))?;
    Ok(bytes)
}
