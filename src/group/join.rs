//! From a process to a rank of its job.

use std::sync::{Arc, atomic::AtomicU64};

use super::{Group, Member};
use crate::{
    Address, Endpoint, Error, Result, Settings,
    dispatch::Open,
    launch::{Launch, Roster},
};

/// Joins the job that this process was started in, and returns the group of all its ranks.
///
/// The launcher may be `tagwire run`, Open MPI's `mpirun`, MPICH's `mpiexec`, Slurm's `srun`, or
/// `torchrun` or its variables. With none, the job is this process alone.
///
/// ```
/// let world = tagwire::join()?;
/// println!("rank {} of {}", world.rank(), world.size());
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// # Errors
/// `TimedOut` if some rank has not joined within `TAGWIRE_JOIN_TIMEOUT`, or `PeerLost` if it is
/// known sooner that one never will. `BadState` if this process has joined already.
pub fn join() -> Result<Group> {
    join_with(Settings::from_env()?)
}

/// Like [`join`], with `settings` in place of the environment's.
pub fn join_with(settings: Settings) -> Result<Group> {
    let (launch, timeout) = (Launch::detect()?, settings.join_timeout);
    open(settings, launch.rank(), |address| launch.exchange(address, timeout))
}

/// Joins a job as `rank`, through an exchange of your own.
///
/// `all_gather` is given some bytes, and returns those of every rank in rank order. They admit
/// their holder to the job, so keep them from others.
///
/// ```
/// let alone = tagwire::join_by(tagwire::Settings::from_env()?, 0, |mine| Ok(vec![mine.to_vec()]))?;
/// assert_eq!(alone.size(), 1);
/// # Ok::<(), tagwire::Error>(())
/// ```
pub fn join_by(
    settings: Settings,
    rank: usize,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<Group> {
    open(settings, rank, |address| {
        let card = Roster::card(address);
        let cards = all_gather(&card)?;
        if cards.get(rank) != Some(&card) {
            return Err(Error::invalid(format!(
                "the exchange did not put rank {rank} in its place"
            )));
        }
        Roster::from_cards(rank, &cards)
    })
}

/// Makes a group of the ranks of an `mpi` crate communicator, numbered alike. All must call it.
///
/// The group has its own endpoint, and does not use MPI again.
#[cfg(feature = "mpi")]
pub fn join_mpi(communicator: &impl mpi::traits::Communicator) -> Result<Group> {
    use mpi::{datatype::PartitionMut, traits::CommunicatorCollectives};

    let all_gather = |mine: &[u8]| {
        let mut lens = vec![0; communicator.size() as usize];
        communicator.all_gather_into(&(mine.len() as mpi::Count), &mut lens[..]);
        let starts: Vec<_> =
            lens.iter().scan(0, |at, len| Some(std::mem::replace(at, *at + len))).collect();
        let mut all = vec![0u8; lens.iter().sum::<mpi::Count>() as usize];
        communicator.all_gather_varcount_into(
            mine,
            &mut PartitionMut::new(&mut all[..], &lens[..], &starts[..]),
        );
        let piece = |(&start, &len)| all[start as usize..][..len as usize].to_vec();
        starts.iter().zip(&lens).map(piece).collect::<Vec<_>>()
    };
    let mut exchanged = false;
    let group = Settings::from_env().and_then(|settings| {
        join_by(settings, communicator.rank() as usize, |mine| {
            exchanged = true;
            Ok(all_gather(mine))
        })
    });
    // A rank that could not open its endpoint takes part all the same, and so fails the others.
    if !exchanged {
        all_gather(&[]);
    }
    group
}

fn open(
    settings: Settings,
    rank: usize,
    exchange: impl FnOnce(&[u8]) -> Result<Roster>,
) -> Result<Group> {
    // With auto progress, what was posted goes on while the program computes or awaits other things.
    let endpoint = Endpoint::builder()
        .auto_progress(true)
        .settings(settings)
        .name(format!("rank {rank}"))
        .build()?;
    let roster = exchange(&endpoint.address().to_bytes())?;
    endpoint.set_crowded(roster.is_crowded());
    let member = |(address, &host): (&Vec<u8>, &usize)| {
        let peer = endpoint.insert(&Address::from_bytes(address)?)?;
        Ok(Member { peer, id: 0, host: host as u32 })
    };
    let members = roster.values().iter().zip(roster.hosts()).map(member).collect::<Result<_>>()?;
    let dispatcher = Open::new(endpoint, roster.is_crowded());
    Ok(Group {
        endpoint: dispatcher.endpoint().clone(),
        dispatcher,
        members,
        rank,
        id: 0,
        next_id: Arc::new(AtomicU64::new(1)),
        driver: Arc::default(),
    })
}
