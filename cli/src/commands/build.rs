//! `tagwire build`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::digest::digest;
use crate::launcher::Launcher;
use crate::ompi::{builds, compile::compile};
use crate::plugins::unpack;

/// Build tagwire's components for the Open MPI on PATH
///
/// Each installation of Open MPI needs a build that matches its release and configuration, and
/// `tagwire mpirun` picks the one that does. Building needs Rust, a C compiler and libclang.
#[derive(clap::Args)]
pub struct Build {
    /// The source release of that Open MPI, packed or not, if its internal headers are not installed
    #[arg(long, value_name = "PATH")]
    source: Option<PathBuf>,
    /// Put the build here. All users of PREFIX/bin/tagwire get those in PREFIX/lib/tagwire/open-mpi
    /// [default: your data folder]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

impl Build {
    pub fn run(self) -> Result<ExitCode> {
        let installation = Launcher::open_mpi()?;
        let folder =
            self.dir.or_else(builds::user_folder).context("there is no home; give --dir")?;
        let library = compile(&installation, self.source.as_deref())?;
        let name = format!("{}-{}.so", installation.version, digest(installation.to_string()));
        let path = folder.join(&name);
        unpack::write_file(&library, &folder, &name)
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("Built for {installation}: {}", path.display());
        Ok(ExitCode::SUCCESS)
    }
}
