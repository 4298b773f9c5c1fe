//! Reaching each host of a job through Open MPI's mpirun, to copy the plug-in there.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::command_line::{CommandLine, Opt};
use crate::plugins::remote;
use crate::plugins::unpack::Names;

const ENV_LIST: &str = "OMPI_MCA_mca_base_env_list";
const ENV_LIST_DELIMITER: &str = "OMPI_MCA_mca_base_env_list_delimiter";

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
    "omca",
    "pmixmca",
    "prefix",
    "prtemca",
    "timeout",
    "tmpdir",
    "tune",
];

/// Variables through which mpirun learns of hosts that no option names.
const DEFAULT_HOSTS: &[&str] = &[
    "OMPI_MCA_orte_default_dash_host",
    "OMPI_MCA_orte_default_hostfile",
    "OMPI_MCA_prte_default_dash_host",
    "OMPI_MCA_prte_default_hostfile",
    "PRTE_MCA_prte_default_dash_host",
    "PRTE_MCA_prte_default_hostfile",
];

/// Makes `folder` hold the library on every host of the job.
pub fn copy_library(line: &CommandLine, folder: &Path, names: Names) -> Result<()> {
    let host_sets = host_sets(line);
    if host_sets.is_empty() {
        return Ok(());
    }
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(|byte| b"\"$\\`\n".contains(byte)),
        "mpirun would let the remote shell interpret {}; set XDG_CACHE_HOME to a folder without \
         \", $, \\ or ` in its path",
        folder.display()
    );
    host_sets.iter().try_for_each(|hosts| {
        remote::copy(folder, names, || {
            let mut job = Command::new("mpirun");
            job.args(
                launch_options(line).chain(hosts.iter().copied()).flat_map(|option| &option.0),
            );
            if !hosts.iter().any(|option| matches!(option.name(), "rankfile" | "rf")) {
                job.args(["--map-by", "ppr:1:node:OVERSUBSCRIBE", "--bind-to", "none"]);
            }
            // Unlike -x, this also overrides a list in a parameter file, which the two cannot share.
            job.env(ENV_LIST, remote::PIECES.join(";")).env(ENV_LIST_DELIMITER, ";");
            job
        })
    })
}

/// The distinct ways in which the contexts name hosts. An empty one means the whole allocation.
fn host_sets(line: &CommandLine) -> Vec<Vec<&Opt>> {
    let allocated = remote::in_allocation()
        || DEFAULT_HOSTS.iter().any(|name| std::env::var_os(name).is_some())
        || line.assignments().any(|(name, _)| DEFAULT_HOSTS.contains(&name.as_str()))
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
    let is_for_the_ranks = |option: &Opt| {
        option
            .assignment()
            .is_some_and(|(name, _)| name.contains("_MCA_rmaps") || name.starts_with(ENV_LIST))
    };
    let options = line.contexts.iter().take(1).flat_map(|context| context.named(LAUNCH_OPTIONS));
    options.filter(move |option| !is_for_the_ranks(option))
}
