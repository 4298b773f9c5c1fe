//! Copying the plug-in to hosts that do not share the cache.
//!
//! A short job runs first, one shell on each host. So the copy travels however the site launches
//! (ssh, Slurm, PBS), and the user's own job needs no wrapper.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use super::command_line::{CommandLine, MCA, Opt};
use super::components::{ALIASES, LIBRARY};

/// Options that name a context's hosts.
const HOST_OPTIONS: &[&str] = &["H", "host", "hostfile", "machinefile", "rankfile", "rf"];

/// Options that bear on reaching any host.
const LAUNCH_OPTIONS: &[&str] = &[
    "allow-run-as-root",
    "am",
    "default-hostfile",
    "gmca",
    "launch-agent",
    "mca",
    "noprefix",
    "prefix",
    "timeout",
    "tune",
];

/// Variables through which mpirun learns of hosts that no option names.
const ALLOCATIONS: &[&str] = &[
    "OMPI_MCA_orte_default_dash_host",
    "OMPI_MCA_orte_default_hostfile",
    "LSB_JOBID",
    "PBS_NODEFILE",
    "PE_HOSTFILE",
    "SLURM_NODELIST",
];

/// The `statfs` types of NFS, Lustre, GPFS, BeeGFS and Ceph.
const SHARED_FILE_SYSTEMS: &[u32] = &[0x6969, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0x00c3_6400];

/// Makes `folder` hold the plug-in on every host of the job. If that fails, mpirun has said why,
/// and its exit status is returned.
pub fn copy_plugin(line: &CommandLine, folder: &Path) -> Result<Option<ExitCode>> {
    let host_sets = host_sets(line);
    if host_sets.is_empty() {
        return Ok(None);
    }
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(|byte| b"\"$\\`\n".contains(byte)),
        "mpirun would let the remote shell interpret {}; set XDG_CACHE_HOME to a folder without \
         \", $, \\ or ` in its path",
        folder.display()
    );
    if SHARED_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)) {
        return Ok(None);
    }

    for hosts in host_sets {
        let mut job = Command::new("mpirun");
        job.args(launch_options(line).chain(hosts.iter().copied()).flat_map(|option| &option.0));
        if !hosts.iter().any(|option| matches!(option.name(), "rankfile" | "rf")) {
            job.args(["--map-by", "ppr:1:node:OVERSUBSCRIBE", "--bind-to", "none"]);
        }
        // By path, mpirun would split the name at commas and take some for archives.
        job.stdin(File::open(folder.join(LIBRARY))?);
        job.args(["--stdin", "none", "--preload-files", "/dev/stdin"]);
        job.args(["/bin/sh", "-c", include_str!("receive.sh"), "tagwire"]);
        let ended =
            job.arg(folder).arg(LIBRARY).args(ALIASES).output().context("cannot run mpirun")?;
        if !ended.status.success() {
            io::stderr().write_all(&[ended.stdout, ended.stderr].concat())?;
            eprintln!(
                "tagwire: the plug-in could not be copied to every host, so the job did not start"
            );
            return Ok(Some(ExitCode::from(ended.status.code().unwrap_or(1) as u8)));
        }
    }
    Ok(None)
}

/// The distinct ways in which the contexts name hosts. An empty one means the whole allocation.
fn host_sets(line: &CommandLine) -> Vec<Vec<&Opt>> {
    let allocated = ALLOCATIONS.iter().any(|name| std::env::var_os(name).is_some())
        || line.assignments().any(|(name, _)| ALLOCATIONS.contains(&name.as_str()))
        || launch_options(line).any(|option| option.name() == "default-hostfile");
    let mut sets = Vec::new();
    for context in line.all_contexts().filter(|context| context.has_program()) {
        let hosts: Vec<_> = context.named(HOST_OPTIONS).collect();
        if (allocated || !hosts.is_empty()) && !sets.contains(&hosts) {
            sets.push(hosts);
        }
    }
    sets
}

fn launch_options(line: &CommandLine) -> impl Iterator<Item = &Opt> {
    let places_ranks = |option: &Opt| {
        option.assignment().is_some_and(|(name, _)| name.starts_with(&format!("{MCA}rmaps")))
    };
    let options = line.contexts.iter().take(1).flat_map(|context| context.named(LAUNCH_OPTIONS));
    options.filter(move |option| !places_ranks(option))
}
