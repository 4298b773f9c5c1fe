//! `tagwire env`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::ompi::command_line::CommandLine;
use crate::ompi::{cache, environment, plugin};
use crate::{other_hosts, settings};

/// Print the variables that make srun, or plain mpirun, use tagwire
///
/// Unpacks the plug-in first. In a job script: eval "$(tagwire env)"
#[derive(clap::Args)]
pub struct Env {
    /// Print the variables for NCCL instead
    #[arg(long)]
    nccl: bool,
    /// Print the variables for MPICH and other libfabric programs instead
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
        let folder = match self.dir {
            Some(root) => std::path::absolute(root)?.join(plugin::DIGEST),
            None => cache::folder()?,
        };
        let variables = if self.nccl {
            other_hosts::nccl(&folder)?
        } else if self.libfabric || other_hosts::mpirun_is_mpich() {
            other_hosts::libfabric(&folder)?
        } else {
            let library = plugin::library()?;
            let variables = environment::force(&mut CommandLine::default(), &folder)?;
            plugin::unpack(library, &folder)?;
            variables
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
