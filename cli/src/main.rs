//! The `tagwire` command.

mod commands;
mod digest;
mod doctor;
mod launcher;
mod mpich;
mod ompi;
mod perf;
mod plugins;
mod run;
mod settings;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::Command::parse().run().unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("tagwire: {error:#}");
        }
        ExitCode::FAILURE
    })
}
