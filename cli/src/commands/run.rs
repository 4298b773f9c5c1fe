//! `tagwire run`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::run::{self, Job};
use crate::settings;

/// Start a Rust program's ranks on this host
///
/// Rank 0 gets the standard input. When a rank fails, the others are stopped and its status is
/// this command's. No process of the job outlives the command, however that ends.
#[derive(clap::Args)]
pub struct Run {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    ranks: u16,
    /// Start each line of output with its rank
    #[arg(long)]
    prefix: bool,
    /// Let every rank run on every core [default: divide the cores among them, if there are enough]
    #[arg(long)]
    no_bind: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        settings::checked([])?;
        let Self { ranks, prefix, no_bind, command } = self;
        run::run(&Job { ranks: ranks.into(), prefix, bind: !no_bind, command })
    }
}
