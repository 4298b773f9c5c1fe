//! Putting tagwire into MPICH, as a libfabric provider.

mod hosts;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::plugins::{cache, other_hosts};
use crate::settings::{self, Variables};

/// Unpacks the provider in `folder`, and returns the variables that force it on MPICH.
pub fn variables(folder: &Path) -> Result<Variables> {
    let mut variables = other_hosts::libfabric(folder)?;
    // MPICH keeps to its own shared memory within a host unless NOLOCAL is set.
    let forced = [("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")];
    variables.extend(forced.map(|(name, value)| (name.into(), value.into())));
    Ok(variables)
}

/// The `mpirun` that runs the job over tagwire, whose hosts are ready for it.
pub fn prepare(arguments: Vec<OsString>) -> Result<Command> {
    require_libfabric()?;
    let folder = cache::folder()?;
    let mut mpirun = Command::new("mpirun");
    for (name, value) in settings::checked([])?.into_iter().chain(variables(&folder)?) {
        // Unlike the environment, these reach the ranks in spite of -genvnone.
        let mut assignment = OsString::from(name + "=");
        assignment.push(value);
        mpirun.arg("-genv").arg(assignment);
    }
    hosts::copy_library(&arguments, &folder, other_hosts::PROVIDER)?;
    mpirun.args(arguments);
    Ok(mpirun)
}

/// An MPICH on another device would ignore the selection and run the job without tagwire.
pub fn require_libfabric() -> Result<()> {
    const ADVICE: &str =
        "tagwire needs an MPICH built with --with-device=ch4:ofi, all of it on PATH";
    let answer = Command::new("mpichversion").arg("--device").output();
    let answer = answer.with_context(|| format!("cannot run mpichversion; {ADVICE}"))?;
    let answer = String::from_utf8_lossy(&answer.stdout);
    let device = answer.trim();
    ensure!(device.contains("ch4") && device.contains("ofi"), "{device}; {ADVICE}");
    Ok(())
}
