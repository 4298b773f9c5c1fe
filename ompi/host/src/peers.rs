//! From Open MPI's process names to the endpoint's peers, each looked up at its first use.

use std::{
    collections::BTreeMap,
    ffi::c_int,
    ptr, slice,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tagwire::{Address, Completion, Error, ErrorKind, Peer, Result, Source};

use crate::{endpoint, sys};

/// By job and rank.
static KNOWN: Mutex<BTreeMap<(u32, u32), Peer>> = Mutex::new(BTreeMap::new());

/// The peers of one group's ranks: each one's index plus 1, or 0 before its first use.
pub struct Ranks(Box<[AtomicU32]>);

impl Ranks {
    /// For a group of `size`.
    pub fn new(size: usize) -> Self {
        Self((0..size).map(|_| AtomicU32::new(0)).collect())
    }

    /// The peer that has `rank`.
    ///
    /// # Errors
    /// As for [`peer_named`].
    ///
    /// # Safety
    /// As for [`endpoint`]. `group` is valid, and the same in every call.
    #[inline]
    pub unsafe fn peer(&self, group: *mut sys::ompi_group_t, rank: c_int) -> Result<Peer> {
        match self.0[rank as usize].load(Relaxed) {
            // SAFETY: the caller's promise.
            0 => unsafe { self.look_up(group, rank) },
            known => Ok(Peer(known - 1)),
        }
    }

    /// The peer that has `rank`, if it has been looked up.
    #[inline]
    pub fn known(&self, rank: c_int) -> Option<Peer> {
        self.0.get(rank as usize)?.load(Relaxed).checked_sub(1).map(Peer)
    }

    #[cold]
    unsafe fn look_up(&self, group: *mut sys::ompi_group_t, rank: c_int) -> Result<Peer> {
        // SAFETY: as for `peer`, which has checked the rank.
        let peer = unsafe { peer_named(sys::tagwire_name_of_rank(group, rank)) }?;
        self.0[rank as usize].store(peer.0 + 1, Relaxed);
        Ok(peer)
    }
}

/// The peer that Open MPI calls `name`.
///
/// # Errors
/// If that process published no address, as when it runs without tagwire.
///
/// # Safety
/// As for [`endpoint`].
#[cold]
pub unsafe fn peer_named(name: sys::opal_process_name_t) -> Result<Peer> {
    let key = (name.jobid, name.vpid);
    if let Some(&peer) = KNOWN.lock().get(&key) {
        return Ok(peer);
    }
    // SAFETY: the caller's promise. Threads that race here get the same peer from `insert`.
    let (endpoint, address) = unsafe { (endpoint(), published_address(name)?) };
    let peer = endpoint.insert(&address)?;
    endpoint.set_label(peer, &format!("rank {}", name.vpid))?;
    KNOWN.lock().insert(key, peer);
    Ok(peer)
}

/// A completion's error in words, naming the peer by its rank in `MPI_COMM_WORLD`.
///
/// # Errors
/// If the operation failed.
///
/// # Safety
/// As for [`endpoint`].
#[inline]
pub unsafe fn explain(completion: &Completion) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { endpoint() }.explain(completion).map_err(|error| with_rank(error, completion.source))
}

#[cold]
fn with_rank(error: Error, source: Source) -> Error {
    let known = KNOWN.lock();
    let Some(((_, rank), peer)) = known.iter().find(|(_, peer)| source == Source::Peer(**peer))
    else {
        return error;
    };
    let words = error.to_string();
    let cause = words.strip_prefix(&format!("peer {}: ", peer.0)).unwrap_or(&words);
    Error::new(error.kind(), format!("with rank {rank}: {cause}"))
}

pub(crate) fn forget_all() {
    KNOWN.lock().clear();
}

unsafe fn published_address(name: sys::opal_process_name_t) -> Result<Address> {
    let (mut bytes, mut len) = (ptr::null_mut(), 0);
    // SAFETY: on success the shim hands over `len` bytes from malloc.
    unsafe {
        if sys::tagwire_fetch(name, &mut bytes, &mut len) != sys::OPAL_SUCCESS || bytes.is_null() {
            let problem = format!(
                "rank {} of job {} published no tagwire address; start every rank with tagwire",
                name.vpid, name.jobid
            );
            return Err(Error::new(ErrorKind::PeerLost, problem));
        }
        let address = Address::from_bytes(slice::from_raw_parts(bytes, len));
        sys::free(bytes.cast());
        address
    }
}
