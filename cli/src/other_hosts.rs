//! Putting tagwire into hosts other than Open MPI. One library serves them, under several names.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::ompi::{cache, plugin};
use crate::settings::{self, Variables};

/// Unpacks the NCCL plug-in in `folder`, and returns the variables that force it on NCCL.
pub fn nccl(folder: &Path) -> Result<Variables> {
    let library = unpack(folder, "libnccl-net-tagwire.so")?;
    // Without NCCL_NET, a plug-in that does not load is passed over in silence.
    Ok([("NCCL_NET_PLUGIN".into(), library.into()), ("NCCL_NET".into(), "tagwire".into())].into())
}

/// The same for the libfabric provider, and for MPICH on top of it.
pub fn libfabric(folder: &Path) -> Result<Variables> {
    unpack(folder, "libtagwire-fi.so")?;
    let theirs = env::var_os("FI_PROVIDER_PATH").unwrap_or_default();
    let theirs = env::split_paths(&theirs).filter(|it| it != folder && it != Path::new(""));
    // Theirs stay first, since a leading @ or + there says how the whole list is read.
    let path = env::join_paths(theirs.chain([folder.to_owned()])).with_context(|| {
        format!(
            "libfabric cannot search {}; set XDG_CACHE_HOME to another folder",
            folder.display()
        )
    })?;
    // MPICH keeps to its own shared memory within a host unless NOLOCAL is set.
    let forced =
        [("FI_PROVIDER", "tagwire"), ("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")];
    let forced = forced.into_iter().map(|(name, value)| (name.into(), value.into()));
    Ok(forced.chain([("FI_PROVIDER_PATH".into(), path)]).collect())
}

/// Whether the `mpirun` on PATH is Hydra, MPICH's launcher.
pub fn mpirun_is_mpich() -> bool {
    let answer = Command::new("mpirun").arg("--version").output();
    answer.is_ok_and(|answer| answer.stdout.starts_with(b"HYDRA"))
}

/// Becomes MPICH's `mpirun`.
pub fn run_mpich(arguments: Vec<OsString>) -> Result<ExitCode> {
    require_libfabric()?;
    let mut mpirun = Command::new("mpirun");
    for (name, value) in settings::checked([])?.into_iter().chain(libfabric(&cache::folder()?)?) {
        // Unlike the environment, these reach the ranks in spite of -genvnone.
        let mut assignment = OsString::from(name + "=");
        assignment.push(value);
        mpirun.arg("-genv").arg(assignment);
    }
    Err(mpirun.args(arguments).exec()).context("cannot run mpirun")
}

/// An MPICH on another device would ignore the selection and run the job without tagwire.
fn require_libfabric() -> Result<()> {
    const ADVICE: &str =
        "tagwire needs an MPICH built with --with-device=ch4:ofi, all of it on PATH";
    let answer = Command::new("mpichversion").arg("--device").output();
    let answer = answer.with_context(|| format!("cannot run mpichversion; {ADVICE}"))?;
    let answer = String::from_utf8_lossy(&answer.stdout);
    let device = answer.trim();
    ensure!(device.contains("ch4") && device.contains("ofi"), "{device}; {ADVICE}");
    Ok(())
}

fn unpack(folder: &Path, name: &str) -> Result<PathBuf> {
    static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/other-hosts.so"));
    ensure!(!LIBRARY.is_empty(), "{name} is built only for Linux");
    plugin::write_library(LIBRARY, folder, name)
        .with_context(|| format!("cannot unpack {name} in {}", folder.display()))?;
    Ok(folder.join(name))
}
