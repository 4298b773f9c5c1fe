//! Memory that can be mapped by other processes on the host.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use memmap2::{MmapOptions, MmapRaw};

use crate::error::{Error, Result};

/// A zeroed, anonymous file that vanishes with its last descriptor and mapping.
pub(crate) struct MemoryFile(OwnedFd);

impl MemoryFile {
    #[cfg(target_os = "linux")]
    pub fn new(name: &str, len: usize) -> Result<Self> {
        use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
        use rustix::process::{Resource, getrlimit};
        // Past this limit the kernel would end the process with SIGXFSZ.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&it| it < len as u64) {
            let why = format!("files are limited to {limit} bytes (raise that with ulimit -f)");
            let doing = format!("make {len} bytes of shared memory");
            return Err(Error::system(&doing, std::io::Error::other(why)));
        }
        let make = || {
            let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            ftruncate(&file, len as u64)?;
            // A file that cannot shrink cannot raise SIGBUS in those who map it.
            fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
            Ok::<_, rustix::io::Errno>(Self(file))
        };
        make().map_err(|cause| Error::system(&format!("make {len} bytes of shared memory"), cause))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn new(_name: &str, len: usize) -> Result<Self> {
        let make = || {
            let file = tempfile::tempfile()?;
            file.set_len(len as u64)?;
            Ok::<_, std::io::Error>(Self(file.into()))
        };
        make().map_err(|cause| Error::system(&format!("make {len} bytes of shared memory"), cause))
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Maps the whole of a memory file, which must hold at least `least` bytes.
pub(crate) fn map(file: BorrowedFd<'_>, least: usize) -> Result<MmapRaw> {
    let mapping = MmapOptions::new()
        .map_raw(&file)
        .map_err(|cause| Error::system(&format!("map {least} bytes of shared memory"), cause))?;
    if mapping.len() < least {
        return Err(Error::invalid("a peer's shared memory is smaller than this version's layout"));
    }
    Ok(mapping)
}
