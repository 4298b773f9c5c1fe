//! `tagwire perf`

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::perf::{Case, Mode, Row, Test, measure};
use crate::terminal::Progress;

/// Measure the Rust API between two ranks
///
/// Starts two ranks on this host. Under a launcher, it measures between the first rank and the last.
/// Each figure is the median of five rounds.
#[derive(clap::Args)]
pub struct Perf {
    /// What to measure [default: everything]
    #[arg(value_enum, ignore_case = true, value_delimiter = ',')]
    tests: Vec<Test>,
    /// Sizes in bytes, or with K or M [default: a range for each test]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = size)]
    sizes: Vec<usize>,
    /// Which calls to use [default: both]
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Milliseconds to spend on each figure
    #[arg(long, value_name = "MS", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    time: u32,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let bytes = shift.and_then(|shift| number.parse::<usize>().ok()?.checked_mul(1 << shift));
    bytes.filter(|&bytes| bytes <= 1 << 30).ok_or("give a size such as 8, 64K or 16M, up to 1G")
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

impl Perf {
    pub fn run(self) -> Result<ExitCode> {
        let world = tagwire::join()?;
        if world.size() == 1 {
            drop(world);
            let this = env::current_exe()?;
            let mut command = Command::new(&this);
            command.args(["run", "-n", "2"]).arg(&this).args(env::args_os().skip(1));
            return Err(command.exec()).context("cannot start the ranks");
        }
        let measures = world.rank() == 0 || world.rank() == world.size() - 1;
        let pair = world.split(usize::from(measures), 0)?;
        if measures {
            self.report(&pair)?;
        }
        world.barrier()?;
        Ok(ExitCode::SUCCESS)
    }

    fn report(&self, pair: &tagwire::Group) -> Result<()> {
        let mut out: Box<dyn Write> =
            if pair.rank() == 0 { Box::new(io::stdout()) } else { Box::new(io::sink()) };
        if !self.json {
            writeln!(out, "{}", Row::HEADING)?;
        }
        let mut rows = Vec::new();
        for &test in or_all(&self.tests) {
            for bytes in test.sizes(&self.sizes) {
                for &mode in or_all(&self.mode) {
                    let time = Duration::from_millis(self.time.into());
                    let progress = (pair.rank() == 0)
                        .then(|| Progress::show(format_args!("Measuring row {}", rows.len() + 1)));
                    let row = measure(pair, Case { test, mode, bytes }, time)?;
                    drop(progress);
                    if !self.json {
                        writeln!(out, "{row}")?;
                    }
                    rows.push(row.to_json());
                }
            }
        }
        if self.json {
            writeln!(out, "{:#}", serde_json::Value::Array(rows))?;
        }
        Ok(())
    }
}
