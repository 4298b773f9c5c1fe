//! Both ends of `tagwire run`: each rank inherits a socket to the launcher's hub.

use std::{
    os::{
        fd::{AsRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
};

use rustix::io::{FdFlags, fcntl_setfd};
use socket2::Socket;

use super::{
    Place,
    detect::{self, RANK, SIZE, SOCKET},
    hub::{self, Hub},
    wire::{self, Deadline, Wire},
};
use crate::error::{Error, Result};

/// The launcher's side of joining, for a program that starts ranks on this host itself.
///
/// ```
/// use std::process::Command;
///
/// let mut rendezvous = tagwire::launch::Rendezvous::new(2);
/// for rank in 0..2 {
///     let mut command = Command::new("true");
///     rendezvous.attach(rank, &mut command)?;
///     command.status()?;
/// }
/// // `true` never joins, and real ranks would be told so.
/// assert!(rendezvous.serve().unwrap_err().to_string().ends_with("ended without joining"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Rendezvous {
    hub: Hub,
    size: usize,
}

impl Rendezvous {
    /// For a job of `size` ranks.
    pub fn new(size: usize) -> Self {
        Self { hub: Hub::new(size), size }
    }

    /// Makes `command` start as `rank`. Drop the command once it is spawned: it holds the rank's
    /// end of a socket, whose closing is how a rank that ends early is noticed.
    ///
    /// # Errors
    /// `Invalid` if the job has no such rank; `System` if descriptors have run out.
    pub fn attach(&mut self, rank: usize, command: &mut Command) -> Result<()> {
        Place::new(rank, self.size)?;
        let failed = |why| Error::system("make a rank's socket (is `ulimit -n` enough?)", why);
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let theirs = Socket::from(theirs);
        let inode = wire::inode(&theirs).map_err(failed)?;
        command.env(RANK, rank.to_string()).env(SIZE, self.size.to_string());
        command.env(SOCKET, format!("{}:{inode}", theirs.as_raw_fd()));
        // SAFETY: the closure makes one system call and does not allocate.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?)) };
        self.hub.expect(ours.into(), Some(rank));
        Ok(())
    }

    /// Blocks until every rank has joined. Attach all of them first.
    ///
    /// # Errors
    /// `PeerLost` if a rank ended without joining. The other ranks' joins fail with the same words.
    pub fn serve(self) -> Result<()> {
        self.hub.serve(None, None).map(drop)
    }
}

pub(super) fn all_gather(place: Place, value: &[u8], deadline: Deadline) -> Result<Vec<Vec<u8>>> {
    const LAUNCHER: &str = "tagwire run";

    let text: String = detect::parsed(SOCKET)?;
    let numbers = text.split_once(':').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let (fd, inode): (RawFd, u64) = numbers
        .ok_or_else(|| Error::invalid(format!("{SOCKET}={text} was not set by {LAUNCHER}")))?;
    match Wire::inherit(fd, LAUNCHER, deadline)? {
        (wire, found) if found == inode => hub::all_gather(wire, place, value),
        _ => Err(wire::not_inherited(fd, LAUNCHER)),
    }
}
