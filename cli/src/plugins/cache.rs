//! The user's private folder for unpacked plug-ins.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{Access, StatVfsMountFlags};

use super::carried::DIGEST;

/// Where this build's libraries for libfabric and NCCL belong.
pub fn folder() -> Result<PathBuf> {
    Ok(root()?.join(DIGEST))
}

/// Ranks run what is under it, so nobody else can write to it.
pub fn root() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let root = match chosen {
        Some(cache) => private(&cache.join("tagwire"), user),
        // Containers and batch jobs often have no home, or one that is read-only.
        None => env::home_dir()
            .ok_or_else(|| anyhow!("no home"))
            .and_then(|home| private(&home.join(".cache/tagwire"), user))
            .or_else(|_| private(&env::temp_dir().join(format!("tagwire-{user}")), user)),
    };
    root.context("set XDG_CACHE_HOME to a folder of your own, for the plug-ins")
}

fn private(root: &Path, user: u32) -> Result<PathBuf> {
    // Checked first too, so that root leaves nothing of its own in another user's home.
    let existing = root.ancestors().find_map(|folder| folder.canonicalize().ok());
    existing.iter().try_for_each(|folder| require_trusted(folder, user))?;
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(root);
    let root =
        made.and_then(|()| root.canonicalize()).with_context(|| root.display().to_string())?;
    require_trusted(&root, user)?;

    let name = root.display();
    ensure!(fs::metadata(&root)?.mode() & 0o022 == 0, "others can write to {name}");
    // One that an earlier launch has filled will do, as on compute nodes with a read-only home.
    let filled = fs::read_dir(&root)?.next().is_some();
    let usable = filled || rustix::fs::access(&root, Access::WRITE_OK).is_ok();
    ensure!(usable, "{name} is read-only");
    let flags = rustix::fs::statvfs(&root)?.f_flag;
    ensure!(!flags.contains(StatVfsMountFlags::NOEXEC), "{name} is mounted noexec");
    Ok(root)
}

/// Whoever controls a folder above the cache can swap the cache for their own.
fn require_trusted(path: &Path, user: u32) -> Result<()> {
    const WORLD_WRITABLE: u32 = 0o002;
    const STICKY: u32 = 0o1000;
    // Not 0 inside a user namespace.
    let administrator = fs::metadata("/")?.uid();
    for folder in path.ancestors() {
        let (status, name) = (fs::metadata(folder)?, folder.display());
        ensure!([user, 0, administrator].contains(&status.uid()), "another user owns {name}");
        let open = status.mode() & (WORLD_WRITABLE | STICKY) == WORLD_WRITABLE;
        ensure!(!open, "others can write to {name}");
    }
    Ok(())
}
