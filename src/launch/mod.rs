//! Finding the other processes of a job, whoever started them.
//!
//! [`join`](crate::join) does all of this for programs. This module is for runtimes that open
//! their own endpoint, and for launchers.
//!
//! ```
//! use std::time::Duration;
//!
//! let launch = tagwire::launch::Launch::detect()?;
//! let rank = launch.rank();
//! let roster = launch.exchange(b"my address", Duration::from_secs(60))?;
//! assert_eq!(roster.values()[rank], b"my address");
//! # Ok::<(), tagwire::Error>(())
//! ```

mod detect;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod hub;
mod pmi;
mod pmix;
mod roster;
mod run;
#[cfg(test)]
mod tests;
mod torch;
mod wire;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use self::{detect::Launcher, wire::Deadline};
pub use self::{roster::Roster, run::Rendezvous};
use crate::{
    error::{Error, ErrorKind, Result},
    limits::MAX_PEERS,
};

/// This process's place in its job, as the innermost launcher gave it.
#[derive(Debug)]
pub struct Launch {
    launcher: Launcher,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    rank: usize,
    size: usize,
}

impl Place {
    fn new(rank: usize, size: usize) -> Result<Self> {
        if rank >= size || size > MAX_PEERS {
            return Err(Error::invalid(format!(
                "the launcher made this process rank {rank} of {size}; ranks count from 0 to one \
                 less than the size, which is at most {MAX_PEERS}"
            )));
        }
        Ok(Self { rank, size })
    }

    fn from_variables(rank: &str, size: &str) -> Result<Self> {
        Self::new(detect::parsed(rank)?, detect::parsed(size)?)
    }
}

impl Launch {
    /// Finds the launcher from the environment. With none, the job is this process alone.
    ///
    /// # Errors
    /// `BadState` if this process has done so already, as launchers serve each rank once;
    /// `Unsupported` if the launcher gives ranks no way to meet; `Invalid` if its variables are wrong.
    pub fn detect() -> Result<Self> {
        static TAKEN: AtomicBool = AtomicBool::new(false);

        let launcher = detect::innermost();
        if launcher != Launcher::None && TAKEN.swap(true, Ordering::Relaxed) {
            let advice = "this process has joined its job already; clone or duplicate that group";
            return Err(Error::new(ErrorKind::BadState, advice));
        }
        let place = match launcher {
            Launcher::Run => Place::from_variables(detect::RANK, detect::SIZE)?,
            Launcher::Pmix => pmix::start()?,
            Launcher::Pmi => pmi::start()?,
            Launcher::Srun => Place::from_variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")?,
            Launcher::Torch => Place::from_variables("RANK", "WORLD_SIZE")?,
            Launcher::None => Place { rank: 0, size: 1 },
        };
        if launcher == Launcher::Srun && place.size > 1 {
            let advice = format!(
                "srun started {} tasks but gave them no way to meet: add --mpi=pmi2 to srun, or \
                 set SLURM_MPI_TYPE=pmi2",
                place.size
            );
            return Err(Error::new(ErrorKind::Unsupported, advice));
        }
        Ok(Self { launcher, place })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// How many processes the job has.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// Gives `value` to every rank and returns all of theirs.
    ///
    /// # Errors
    /// `TimedOut` if some rank has not called this within `timeout`; `PeerLost` if it is known
    /// sooner that one never will; `System` if the launcher cannot be reached.
    pub fn exchange(self, value: &[u8], timeout: Duration) -> Result<Roster> {
        let (place, deadline) = (self.place, Deadline::after(timeout));
        let card = Roster::card(value);
        if card.len() > wire::MAX_VALUE {
            return Err(Error::new(ErrorKind::TooLarge, "ranks exchange less than 64 KiB each"));
        }
        let cards = match self.launcher {
            Launcher::Run => run::all_gather(place, &card, deadline)?,
            Launcher::Pmix => pmix::all_gather(place, &card, deadline)?,
            Launcher::Pmi => pmi::all_gather(place, &card, deadline)?,
            Launcher::Torch if place.size > 1 => torch::all_gather(place, &card, deadline)?,
            Launcher::Torch | Launcher::Srun | Launcher::None => vec![card],
        };
        Roster::from_cards(place.rank, &cards)
    }
}
