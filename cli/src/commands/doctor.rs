//! `tagwire doctor`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::doctor;

/// Check this host, try each provider, and say what to do about the first failure
///
/// Under a launcher (`tagwire mpirun -n 2 --map-by node tagwire doctor`) it checks every rank's
/// host, and tries each provider from every rank to the next.
#[derive(clap::Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        // Only the first rank reports, and the others must not end the job before it has.
        let Some(report) = doctor::examine()? else { return Ok(ExitCode::SUCCESS) };
        let mut out = crate::terminal::stdout();
        if self.json {
            writeln!(out, "{:#}", report.to_json())?;
        } else {
            write!(out, "{report}")?;
        }
        Ok(if report.first_failure().is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
