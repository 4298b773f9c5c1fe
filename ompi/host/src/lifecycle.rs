//! Keeps the endpoint open while any component holds it.

use std::{
    mem::MaybeUninit,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tagwire::{Endpoint, Error, ErrorKind, Result};

use crate::{endpoint::ENDPOINT, peers, progress, report, sys, threaded, threads};

static HOLDERS: AtomicUsize = AtomicUsize::new(0);

/// Whether any component holds the endpoint.
pub fn is_open() -> bool {
    HOLDERS.load(Relaxed) > 0
}

/// Takes a hold on the endpoint. The first opens it and publishes its address, or ends the job:
/// returning an error would let Open MPI go on without tagwire.
///
/// # Safety
/// Called from a component's initialisation in `MPI_Init`, with the flag that it was given.
pub unsafe fn acquire(mpi_threads: bool) {
    if HOLDERS.fetch_add(1, Relaxed) > 0 {
        return;
    }
    // PMIx has started a thread by now.
    tagwire::prepare_in_background();
    threads::set_threaded(mpi_threads);
    // SAFETY: MPI_Init runs on one thread, and nobody holds the endpoint.
    unsafe {
        let endpoint = open().unwrap_or_else(|error| report::fail_start(error));
        (&raw mut ENDPOINT).write(MaybeUninit::new(endpoint));
        sys::opal_progress_register(Some(progress));
    }
}

/// Gives a hold up. The last closes the endpoint, which sends what it has accepted.
///
/// # Safety
/// Called once for each [`acquire`], from `MPI_Init` or `MPI_Finalize`.
pub unsafe fn release() {
    if HOLDERS.fetch_sub(1, Relaxed) > 1 {
        return;
    }
    // SAFETY: no other thread is inside MPI, and nobody holds the endpoint.
    unsafe {
        sys::opal_progress_unregister(Some(progress));
        (&raw const ENDPOINT).cast::<Endpoint>().read().close();
    }
    peers::forget_all();
}

unsafe fn open() -> Result<Endpoint> {
    // SAFETY: without MPI_THREAD_MULTIPLE the application serialises its MPI calls, and the
    // endpoint is used only inside them.
    unsafe {
        let builder = Endpoint::builder().name(report::rank_name().as_str());
        let builder = builder.crowded(sys::tagwire_yields_when_idle());
        let endpoint = if threaded() { builder } else { builder.serialized() }.build()?;
        let address = endpoint.address().to_bytes();
        if sys::tagwire_publish(address.as_ptr(), address.len()) != sys::OPAL_SUCCESS {
            return Err(Error::new(ErrorKind::System, "the launcher did not take our address"));
        }
        Ok(endpoint)
    }
}
