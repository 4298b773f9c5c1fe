//! `tagwire mpirun`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::ompi::command_line::CommandLine;
use crate::ompi::{cache, environment, hosts, plugin};
use crate::{other_hosts, settings};

/// Run an MPI program over tagwire
///
/// Becomes the mpirun on PATH, with the same arguments, signals and exit status. tagwire is
/// forced: the job fails rather than use another transport. The plug-in and TAGWIRE_* settings
/// reach the ranks on every host.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Mpirun {
    /// mpirun's own arguments, such as: -n 4 ./solver
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Mpirun {
    pub fn run(self) -> Result<ExitCode> {
        if other_hosts::mpirun_is_mpich() {
            return other_hosts::run_mpich(self.arguments);
        }
        let library = plugin::library()?;
        require_open_mpi()?;
        let mut line = CommandLine::parse(self.arguments);
        let settings = settings::checked(line.assignments())?;

        let folder = cache::folder()?;
        let mut variables = environment::force(&mut line, &folder)?;
        plugin::unpack(library, &folder)?;
        if let Some(failure) = hosts::copy_plugin(&line, &folder)? {
            return Ok(failure);
        }
        variables.extend(environment::forward(&mut line, settings.keys())?);

        let error = Command::new("mpirun").args(line.into_arguments()).envs(variables).exec();
        Err(error).context("cannot run mpirun")
    }
}

/// Another MPI's mpirun would ignore the selection and run the job without tagwire.
fn require_open_mpi() -> Result<()> {
    const ADVICE: &str = "put Open MPI 4.1's mpirun first on PATH (Debian: openmpi-bin)";
    let answer = Command::new("mpirun").arg("--version").output();
    let answer = answer.with_context(|| format!("cannot run mpirun; {ADVICE}"))?;
    let answer = String::from_utf8_lossy(&answer.stdout);
    let version = answer.lines().next().unwrap_or_default();
    let supported = ["(Open MPI) 4.1.", "(OpenRTE) 4.1."].iter().any(|name| version.contains(name));
    ensure!(supported, "`mpirun --version` says {version:?}; {ADVICE}");
    Ok(())
}
