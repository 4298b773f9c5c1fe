//! The plug-in that this command carries, and unpacking it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::components::{ALIASES, LIBRARY};

/// Names this build of the plug-in, so that several versions can be unpacked side by side.
pub const DIGEST: &str = env!("PLUGIN_DIGEST");

/// The shared library's bytes, or what to do about their absence.
pub fn library() -> Result<&'static [u8]> {
    static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));
    if let Some(reason) = option_env!("PLUGIN_OBSTACLE") {
        bail!(
            "this tagwire was built without its Open MPI plug-in, because {reason}. Add Open MPI \
             4.1's development files (Debian: apt install openmpi-bin libopenmpi-dev libclang-dev) \
             and install tagwire again"
        );
    }
    Ok(BYTES)
}

/// Makes `folder` hold the plug-in under each component's name. Launches may race to do so.
pub fn unpack(library: &[u8], folder: &Path) -> Result<()> {
    let unpack = || {
        write_library(library, folder, LIBRARY)?;
        let mut absent = ALIASES.iter().map(|name| folder.join(name)).filter(|path| !path.exists());
        absent.try_for_each(|alias| unless_beaten(symlink(LIBRARY, alias)))
    };
    unpack().with_context(|| format!("cannot unpack the Open MPI plug-in in {}", folder.display()))
}

/// Makes `folder` hold `library` as `name`.
pub fn write_library(library: &[u8], folder: &Path, name: &str) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let path = folder.join(name);
    let damaged = match fs::read(&path) {
        Ok(found) if found == library => return Ok(()),
        found => found.is_ok(),
    };
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(library)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    // A sound file is never replaced: a rank between two components would load it twice.
    let placed = if damaged { file.persist(path) } else { file.persist_noclobber(path) };
    unless_beaten(placed.map(drop).map_err(io::Error::from))
}

/// Another launch getting there first is success.
fn unless_beaten(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
