//! Which MPI the `mpirun` on `PATH` belongs to.

use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::ompi::Installation;

const ADVICE: &str = "put the mpirun of Open MPI 4.1, Open MPI 5.0 or MPICH first on PATH \
                          (Debian: apt install openmpi-bin)";

pub enum Launcher {
    OpenMpi(Installation),
    /// Hydra.
    Mpich,
}

impl Launcher {
    /// Any other would ignore the selection and run the job without tagwire, so it is an error.
    pub fn on_path() -> Result<Self> {
        let answer = Command::new("mpirun").arg("--version").output();
        let answer = answer.with_context(|| format!("cannot run mpirun; {ADVICE}"))?;
        let answer = String::from_utf8_lossy(&answer.stdout);
        let line = answer.lines().next().unwrap_or_default();
        if line.starts_with("HYDRA") {
            return Ok(Self::Mpich);
        }
        let version = ["(Open MPI) ", "(OpenRTE) "].iter().find_map(|name| line.split_once(name));
        match version.and_then(|(_, version)| Installation::on_path(version.trim())) {
            Some(installation) => Ok(Self::OpenMpi(installation)),
            None => bail!("`mpirun --version` says {line:?}; {ADVICE}"),
        }
    }

    /// For the commands that only Open MPI needs.
    pub fn open_mpi() -> Result<Installation> {
        match Self::on_path()? {
            Self::OpenMpi(installation) => Ok(installation),
            Self::Mpich => bail!(
                "the mpirun on PATH is MPICH's, which has no components; use `tagwire mpirun` or \
                 `tagwire env` with it"
            ),
        }
    }
}
