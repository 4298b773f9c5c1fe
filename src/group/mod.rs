//! The safe API: the ranks of a job, their messages and their windows.

mod atomics;
mod collective;
mod contacts;
mod growing;
mod join;
mod messages;
mod nonblocking;
mod port;
mod raw;
mod select;
mod slices;
mod split;
mod window;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicU64},
};

#[cfg(feature = "mpi")]
pub use self::join::join_mpi;
pub use self::{
    collective::Collective,
    contacts::Contact,
    join::{join, join_by, join_with},
    messages::Status,
    nonblocking::Incoming,
    port::Port,
    select::{Any, Select},
    window::Window,
};
use crate::{
    Endpoint, Error, Peer, Result, Traffic,
    dispatch::{Driver, Open},
};

/// Ranks that exchange messages, like an MPI communicator. [`join`] gives the whole job.
///
/// Messages have a `u64` tag and hold a slice of any [`Pod`](bytemuck::Pod) type, sent as its bytes.
/// Two from one rank that fit the same receive arrive in order, and none crosses into another group.
///
/// ```
/// let world = tagwire::join()?;
/// let next = (world.rank() + 1) % world.size();
/// let mut heard = [0usize];
/// let status = world.sendrecv(next, 0, &[world.rank()], tagwire::Any, 0, &mut heard)?;
/// assert_eq!(heard, [status.source]);
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// Any thread may use a group, and clones are the same group. Calls marked *collective* must be
/// made by all its ranks in the same order, and by one thread at a time. The job's endpoint closes
/// when its last group, window or future is dropped.
///
/// # Errors
/// Any call that names a rank fails with `Invalid` if the group has no such rank, and with
/// `PeerLost` if that rank has died or left. A receive from [`Any`] rank waits on regardless.
#[derive(Clone)]
pub struct Group {
    dispatcher: Arc<Open>,
    /// The dispatcher's, two loads nearer, for calls that leave no entry.
    endpoint: Endpoint,
    members: Arc<[Member]>,
    rank: usize,
    /// The group id that messages to this rank carry.
    id: u32,
    /// The lowest group id that this process has not used.
    next_id: Arc<AtomicU64>,
    driver: Arc<Driver>,
}

#[derive(Clone, Copy)]
struct Member {
    peer: Peer,
    /// Each rank picks its own id for a group, so ranks never have to agree on a free one.
    id: u32,
    host: u32,
}

impl Group {
    /// This process's number in the group, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks the group has.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The group's ranks on this host, in order, this one included.
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// let gpu = world.local_ranks().position(|rank| rank == world.rank());
    /// assert_eq!(gpu, Some(0));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn local_ranks(&self) -> impl Iterator<Item = usize> {
        let host = self.members[self.rank].host;
        (0..self.size()).filter(move |&rank| self.members[rank].host == host)
    }

    /// What this process has sent over each provider, in all the job's groups.
    pub fn stats(&self) -> Vec<Traffic> {
        self.dispatcher.endpoint().stats()
    }

    /// Gives up on a rank that is frozen: all this process's pending operations that name it, in any
    /// group, fail with `Cancelled`.
    pub fn abort(&self, rank: usize) -> Result<()> {
        self.dispatcher.endpoint().abort(self.member(rank)?.peer)
    }

    #[inline(always)]
    fn member(&self, rank: usize) -> Result<Member> {
        self.members.get(rank).copied().ok_or_else(|| no_such_rank(rank, self.size()))
    }
}

#[cold]
fn no_such_rank(rank: usize, size: usize) -> Error {
    Error::invalid(format!("there is no rank {rank} in a group of {size}"))
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank).field("size", &self.size()).finish()
    }
}
