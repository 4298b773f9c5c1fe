//! Copying a library to the hosts of a job that do not share the cache.
//!
//! A short job runs first, one shell on each host. So the copy travels however the site launches
//! (ssh, Slurm, PBS), and the user's own job needs no wrapper. If a host lacks the library, a few
//! more bring it in their environment: of the launchers, only Open MPI 4.1's carries a file or a
//! long input to every host.

use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::unpack::Names;
use crate::digest::digest;

/// The variables that the launcher must pass on. Linux takes 128 KiB in each, and usually 2 MiB in all.
pub const PIECES: [&str; 8] =
    ["PIECE_0", "PIECE_1", "PIECE_2", "PIECE_3", "PIECE_4", "PIECE_5", "PIECE_6", "PIECE_7"];
/// A multiple of 3, so that pieces join up in base64.
const PIECE: usize = 96_000;

/// Variables through which a launcher learns of hosts from a scheduler.
const ALLOCATIONS: &[&str] = &["LSB_JOBID", "PBS_NODEFILE", "PE_HOSTFILE", "SLURM_NODELIST"];

/// The `statfs` types of NFS, Lustre, GPFS, BeeGFS and Ceph.
const SHARED_FILE_SYSTEMS: &[u32] = &[0x6969, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0x00c3_6400];

pub fn in_allocation() -> bool {
    ALLOCATIONS.iter().any(|name| env::var_os(name).is_some())
}

/// Makes `folder` hold the library on every host. `mpirun` starts a program once on each.
pub fn copy(folder: &Path, names: Names, mpirun: impl Fn() -> Command) -> Result<()> {
    if SHARED_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)) {
        return Ok(());
    }
    let library = fs::read(folder.join(names.file))?;
    let sum = hex::encode(Sha256::digest(&library));
    let launch = digest((process::id(), SystemTime::now()));
    let is_missing_after = |bytes: &[u8]| -> Result<bool> {
        let mut job = mpirun();
        job.args(["/bin/sh", "-c", include_str!("receive.sh"), "tagwire"]).arg(folder);
        job.args([names.file, &sum, &launch]).args(names.aliases).stdin(Stdio::null());
        let mut pieces = bytes.chunks(PIECE);
        for name in PIECES {
            // Open MPI 5.0 takes a value with = in it for an assignment.
            job.env(
                name,
                BASE64_STANDARD.encode(pieces.next().unwrap_or_default()).replace('=', "."),
            );
        }
        let ended = job.output().context("cannot run mpirun")?;
        if !ended.status.success() {
            io::stderr().write_all(&[&*ended.stdout, &*ended.stderr].concat())?;
        }
        ensure!(
            ended.status.success(),
            "the plug-in could not be copied to every host, so the job did not start"
        );
        Ok(String::from_utf8_lossy(&ended.stdout).contains("missing"))
    };
    let mut missing = is_missing_after(&[])?;
    for bytes in library.chunks(PIECE * PIECES.len()) {
        missing = missing && is_missing_after(bytes)?;
    }
    ensure!(
        !missing,
        "{} did not reach every host; set XDG_CACHE_HOME to a shared folder",
        names.file
    );
    Ok(())
}
