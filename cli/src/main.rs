//! The `tagwire` command.

mod commands;
mod doctor;
mod ompi;
mod other_hosts;
mod perf;
mod run;
mod settings;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Tagged messaging and one-sided communication for MPI programs.
#[derive(Parser)]
#[command(name = "tagwire", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("tagwire: {error:#}");
        }
        ExitCode::FAILURE
    })
}
