//! `tagwire env`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::launcher::Launcher;
use crate::ompi::Route;
use crate::plugins::{cache, carried, other_hosts};
use crate::{mpich, settings};

/// Print the variables that make srun, or plain mpirun, use tagwire
///
/// Unpacks the plug-in first. In a job script: eval "$(tagwire env)"
#[derive(clap::Args)]
pub struct Env {
    /// Print the variables for NCCL instead
    #[arg(long)]
    nccl: bool,
    /// Print the variables for libfabric programs, and MPIs on top of it, instead
    #[arg(long, conflicts_with = "nccl")]
    libfabric: bool,
    /// The language to print
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Sh)]
    format: Format,
    /// Unpack the plug-in under this folder, which every host and user of it must see
    /// [default: your private cache]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// sh, bash and zsh
    Sh,
    /// A Tcl modulefile
    Tcl,
    /// An Lmod modulefile
    Lua,
}

impl Env {
    pub fn run(self) -> Result<ExitCode> {
        let settings = settings::checked([])?;
        let root = match self.dir {
            Some(root) => std::path::absolute(root)?,
            None => cache::root()?,
        };
        let folder = root.join(carried::DIGEST);
        let variables = if self.nccl {
            other_hosts::nccl(&folder)?
        } else {
            match Launcher::on_path() {
                Ok(Launcher::OpenMpi(host)) if self.libfabric => {
                    // The job may be any libfabric program, whatever MPI is on PATH.
                    let route = Route::choose(&host, true, &root)?;
                    route.variables()?.into_iter().chain(mpich::variables(&folder)?).collect()
                }
                Ok(Launcher::OpenMpi(host)) => Route::choose(&host, false, &root)?.variables()?,
                Err(error) if !self.libfabric => return Err(error),
                _ => mpich::variables(&folder)?,
            }
        };

        let mut lines = String::new();
        for (name, value) in variables.iter().chain(&settings) {
            let value =
                value.to_str().with_context(|| format!("{name} is not UTF-8: {value:?}"))?;
            lines += &self.format.line(name, value);
        }
        io::stdout().write_all(lines.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Format {
    fn line(self, name: &str, value: &str) -> String {
        match self {
            Self::Sh => format!("export {name}='{}'\n", value.replace('\'', r"'\''")),
            Self::Tcl => format!("setenv {name} \"{}\"\n", escape(value, "\\\"$[]{}")),
            Self::Lua => format!("setenv(\"{name}\", \"{}\")\n", escape(value, "\\\"")),
        }
    }
}

fn escape(text: &str, special: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '\n' => r"\n".to_owned(),
        '\r' => r"\r".to_owned(),
        _ if special.contains(letter) => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    escaped.collect()
}
