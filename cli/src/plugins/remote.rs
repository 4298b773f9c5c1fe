//! What copying a library to a job's other hosts involves under any launcher.
//!
//! A short job runs first, one shell on each host. So the copy travels however the site launches
//! (ssh, Slurm, PBS), and the user's own job needs no wrapper.

use std::env;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The start of that shell's script.
pub const PRELUDE: &str = include_str!("prelude.sh");

/// Variables through which a launcher learns of hosts from a scheduler.
const ALLOCATIONS: &[&str] = &["LSB_JOBID", "PBS_NODEFILE", "PE_HOSTFILE", "SLURM_NODELIST"];

/// The `statfs` types of NFS, Lustre, GPFS, BeeGFS and Ceph.
const SHARED_FILE_SYSTEMS: &[u32] = &[0x6969, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0x00c3_6400];

pub fn in_allocation() -> bool {
    ALLOCATIONS.iter().any(|name| env::var_os(name).is_some())
}

/// Whether every host can be taken to see `folder` already.
pub fn is_shared(folder: &Path) -> Result<bool> {
    Ok(SHARED_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)))
}

/// Runs one such job, and returns what it printed. If it fails, that goes to the user.
pub fn run(job: &mut Command) -> Result<Vec<u8>> {
    let ended = job.output().context("cannot run mpirun")?;
    if !ended.status.success() {
        io::stderr().write_all(&[&*ended.stdout, &*ended.stderr].concat())?;
    }
    ensure!(
        ended.status.success(),
        "the plug-in could not be copied to every host, so the job did not start"
    );
    Ok(ended.stdout)
}
