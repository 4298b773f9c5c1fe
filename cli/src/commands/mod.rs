//! The subcommands, a file each.

mod doctor;
mod env;
mod info;
mod mpirun;
mod perf;
mod run;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Mpirun(mpirun::Mpirun),
    Env(env::Env),
    Info(info::Info),
    Doctor(doctor::Doctor),
    Run(run::Run),
    Perf(perf::Perf),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Mpirun(command) => command.run(),
            Self::Env(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Perf(command) => command.run(),
        }
    }
}
