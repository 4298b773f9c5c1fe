//! One installed Open MPI, and what its tools say about it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};

use crate::digest::digest;

#[derive(Clone, Copy, PartialEq)]
pub enum Series {
    V4_1,
    V5_0,
}

pub struct Installation {
    pub version: String,
    pub series: Series,
    /// Where its `mpirun` really is.
    programs: PathBuf,
}

/// The output of `ompi_info --parsable`.
pub struct Description {
    lines: String,
    pub complaints: String,
}

impl Installation {
    /// That of the `mpirun` on `PATH`, which gave this version. `None` for another series.
    pub fn on_path(version: &str) -> Option<Self> {
        let series = match version.get(..4)? {
            "4.1." => Series::V4_1,
            "5.0." => Series::V5_0,
            _ => return None,
        };
        let programs = find("mpirun")?.canonicalize().ok()?.parent()?.to_owned();
        Some(Self { version: version.into(), series, programs })
    }

    /// One of its programs. `PATH` comes second, as it may lead to another installation's.
    pub fn program(&self, name: &str) -> PathBuf {
        // Debian's plain names follow the system's choice of MPI.
        let own = [format!("{name}.openmpi"), name.into()].map(|name| self.programs.join(name));
        own.into_iter().find(|path| path.exists()).or_else(|| find(name)).unwrap_or(name.into())
    }

    /// Changes when it is replaced, or made to load other libraries.
    pub fn identity(&self) -> String {
        let steering = ["LD_LIBRARY_PATH", "OPAL_PREFIX"].map(env::var_os);
        digest((&self.version, stamp(&self.program("ompi_info")), steering))
    }

    pub fn how_to_get_headers(&self) -> String {
        format!(
            "add them (Debian: apt install libopenmpi-dev libclang-dev) and run `tagwire build`, \
             or run `tagwire build --source openmpi-{}.tar.bz2`",
            self.version
        )
    }

    /// Asks `ompi_info`, which loads the components in `folder`, or else the installation's own.
    pub fn describe(&self, folder: Option<&Path>) -> Result<Description> {
        let mut info = Command::new(self.program("ompi_info"));
        info.args(["--parsable", "--all"]).env("OMPI_MCA_mca_base_component_show_load_errors", "1");
        info.env(SEARCH_PATH, folder.unwrap_or(Path::new("SYSTEM_DEFAULT")));
        let answer =
            info.output().with_context(|| format!("cannot run the ompi_info of {self}"))?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        ensure!(
            answer.status.success(),
            "the ompi_info of {self} failed: {}",
            text(&answer.stderr)
        );
        Ok(Description { lines: text(&answer.stdout), complaints: text(&answer.stderr) })
    }
}

/// The long name of `mca_base_component_path`, which wins over the short one. Open MPI 5.0 hands
/// the short one to PMIx too, which then finds none of its own components.
pub const SEARCH_PATH: &str = "OMPI_MCA_opal_mca_base_component_path";

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Open MPI {} in {}", self.version, self.programs.display())
    }
}

impl Description {
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.lines.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.map(|value| value.trim_matches('"'))
    }

    pub fn has_component(&self, framework: &str, name: &str) -> bool {
        self.get(&format!("mca:{framework}:{name}:version")).is_some()
    }

    pub fn has_headers(&self) -> bool {
        let folder = self.get("path:pkgincludedir");
        folder.is_some_and(|folder| Path::new(folder).join("ompi/mca/mtl/mtl.h").exists())
    }

    /// Where the installation keeps its own components.
    pub fn component_folder(&self) -> Option<PathBuf> {
        self.get("path:pkglibdir").map(PathBuf::from)
    }
}

/// Changes when the file does.
pub fn stamp(path: &Path) -> String {
    let status = fs::metadata(path).ok().map(|status| (status.len(), status.modified().ok()));
    digest((path, status))
}

fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|path| path.is_file())
}
