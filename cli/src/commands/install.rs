//! `tagwire install` and `tagwire uninstall`

use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};

use crate::launcher::Launcher;
use crate::ompi::builds;
use crate::ompi::components::FILES;
use crate::plugins::unpack;

/// Put the components where plain mpirun finds them
///
/// In your own folder, ~/.openmpi/components, they carry all your jobs unless you select another
/// transport. Under a prefix they stay off until a job selects them with `--mca mtl tagwire`.
#[derive(clap::Args)]
pub struct Install {
    /// Install for all users, under the prefix of the Open MPI on PATH or another
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<PathBuf>,
}

/// Remove what `tagwire install` put in place
#[derive(clap::Args)]
pub struct Uninstall {
    /// The prefix that was given to `tagwire install`
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<PathBuf>,
}

impl Install {
    pub fn run(self) -> Result<ExitCode> {
        let installation = Launcher::open_mpi()?;
        let survey = builds::survey(&installation)?;
        let library = survey.build.map_err(|advice| anyhow!(advice))?.library()?;
        let own = survey.component_folder;
        let folder = destination(self.prefix.as_deref(), own.as_deref())?;
        unpack::unpack(&library, &folder, FILES)?;

        println!("Installed the components for {installation}, in {}", folder.display());
        if self.prefix.is_none() {
            println!("Your jobs now use tagwire, on every host that sees that folder.");
            return Ok(ExitCode::SUCCESS);
        }
        println!("They are off until a job selects them:\n  export OMPI_MCA_mtl=tagwire");
        if own.as_ref() != Some(&folder) {
            let folder = folder.display().to_string().replace('\'', r"'\''");
            println!("  export {}='SYSTEM_DEFAULT:{folder}'", crate::ompi::SEARCH_PATH);
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Uninstall {
    pub fn run(self) -> Result<ExitCode> {
        // It must work after that Open MPI has gone.
        let described =
            self.prefix.as_ref().and_then(|_| Launcher::open_mpi().ok()?.describe(None).ok());
        let own = described.and_then(|description| description.component_folder());
        let folder = destination(self.prefix.as_deref(), own.as_deref())?;
        let mut removed = false;
        for path in FILES.aliases.iter().chain([&FILES.file]).map(|name| folder.join(name)) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                outcome => outcome.with_context(|| format!("cannot remove {}", path.display()))?,
            }
            removed = true;
        }
        let outcome = if removed { "Removed the components from" } else { "No components are in" };
        println!("{outcome} {}", folder.display());
        Ok(ExitCode::SUCCESS)
    }
}

/// `own` is where the Open MPI on `PATH` keeps its components, which varies under its prefix.
fn destination(prefix: Option<&Path>, own: Option<&Path>) -> Result<PathBuf> {
    let Some(prefix) = prefix else {
        return Ok(env::home_dir()
            .context("there is no home; give --prefix")?
            .join(".openmpi/components"));
    };
    let real = |path: &Path| path.canonicalize().or_else(|_| path::absolute(path));
    let prefix = real(prefix)?;
    let own = own.filter(|own| real(own).is_ok_and(|own| own.starts_with(&prefix)));
    Ok(own.map_or_else(|| prefix.join("lib/openmpi"), Path::to_owned))
}
