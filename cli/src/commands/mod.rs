//! The subcommands, a file each.

mod build;
mod doctor;
mod env;
mod info;
mod install;
mod mpirun;
mod perf;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

const EXAMPLES: &str = "\
Examples:
  tagwire mpirun -n 4 ./solver   Run an MPI program over tagwire
  tagwire run -n 4 ./program     Run a program that uses the Rust API
  tagwire doctor                 Find what is wrong with a host

`tagwire help COMMAND` says more. `tagwire info` lists the TAGWIRE_* settings.";

/// Tagged messaging and one-sided communication for MPI programs
#[derive(clap::Parser)]
#[command(name = "tagwire", version, after_help = EXAMPLES)]
pub enum Command {
    Mpirun(mpirun::Mpirun),
    Run(run::Run),
    Env(env::Env),
    Info(info::Info),
    Doctor(doctor::Doctor),
    Perf(perf::Perf),
    Build(build::Build),
    Install(install::Install),
    Uninstall(install::Uninstall),
    /// Print a shell's completion script
    ///
    /// For bash: tagwire completions bash > ~/.local/share/bash-completion/completions/tagwire
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Mpirun(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Env(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Perf(command) => command.run(),
            Self::Build(command) => command.run(),
            Self::Install(command) => command.run(),
            Self::Uninstall(command) => command.run(),
            Self::Completions { shell } => {
                // The generator would panic on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "tagwire", &mut script);
                io::stdout().write_all(&script)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
