//! `tagwire mpirun`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::launcher::Launcher;
use crate::mpich;
use crate::ompi::Route;

/// Run an MPI program over tagwire
///
/// Becomes the mpirun on PATH, Open MPI's or MPICH's, with the same arguments, signals and exit
/// status. tagwire is forced: the job fails rather than use another transport. The plug-in and
/// TAGWIRE_* settings reach the ranks on every host.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Mpirun {
    /// Go through Open MPI's ofi components and tagwire's libfabric provider, which needs no build
    #[arg(long)]
    libfabric: bool,
    /// mpirun's own arguments, such as: -n 4 ./solver
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Mpirun {
    pub fn run(self) -> Result<ExitCode> {
        let mut mpirun = match Launcher::on_path()? {
            Launcher::OpenMpi(host) => Route::prepare(&host, self.libfabric, self.arguments)?,
            Launcher::Mpich => mpich::prepare(self.arguments)?,
        };
        Err(mpirun.exec()).context("cannot run mpirun")
    }
}
