//! Writing a library where others may be reading it, or writing it too.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};

/// What a library is called in a folder.
#[derive(Clone, Copy)]
pub struct Names {
    pub file: &'static str,
    /// Symlinks to it.
    pub aliases: &'static [&'static str],
}

/// Makes `folder` hold `library` under all its names. Launches may race to do so.
pub fn unpack(library: &[u8], folder: &Path, Names { file, aliases }: Names) -> Result<()> {
    let unpack = || {
        write_file(library, folder, file)?;
        let mut absent = aliases.iter().map(|name| folder.join(name)).filter(|path| !path.exists());
        absent.try_for_each(|alias| unless_beaten(symlink(file, alias)))
    };
    unpack().with_context(|| format!("cannot write {file} in {}", folder.display()))
}

/// Makes `folder` hold `contents` as `name`, all at once.
pub fn write_file(contents: &[u8], folder: &Path, name: &str) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let path = folder.join(name);
    let differs = match fs::read(&path) {
        Ok(found) if found == contents => return Ok(()),
        found => found.is_ok(),
    };
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    // A sound file is never replaced: a rank between two components would load it twice.
    let placed = if differs { file.persist(path) } else { file.persist_noclobber(path) };
    unless_beaten(placed.map(drop).map_err(io::Error::from))
}

/// Another launch getting there first is success.
fn unless_beaten(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
