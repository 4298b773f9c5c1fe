//! Reaching each host of a job through Hydra, to copy the provider there.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::plugins::remote;
use crate::plugins::unpack::Names;

const HOST_OPTIONS: &str = "f host hostfile hostlist hosts machine machinefile";
const LAUNCH_OPTIONS: &str = "bootstrap bootstrap-exec iface launcher launcher-exec localhost rmk";
/// The other options that take a value.
const VALUED: &str = "bind-to binding ckpoint-interval configfile demux envlist errfile \
    errfile-pattern genvlist gpus-per-proc map-by membind n nameserver np order-nodes outfile \
    outfile-pattern pmi-args ppn prepend-pattern profile retries topolib usize wdir";

/// Makes `folder` hold the library on every host of the job.
pub fn copy_library(arguments: &[OsString], folder: &Path, names: Names) -> Result<()> {
    let options = options(arguments);
    let named = |list| options.iter().filter(move |option| is_among(option, list));
    let elsewhere = named(HOST_OPTIONS).next().is_some()
        || env::var_os("HYDRA_HOST_FILE").is_some()
        || remote::in_allocation();
    if !elsewhere {
        return Ok(());
    }
    remote::copy(folder, names, || {
        let mut job = Command::new("mpirun");
        job.args(named(HOST_OPTIONS).chain(named(LAUNCH_OPTIONS)).copied().flatten());
        job.args(["-ppn", "1", "-genvall"]);
        job
    })
}

/// The options before the first program, each with its values.
fn options(mut words: &[OsString]) -> Vec<&[OsString]> {
    let mut options = Vec::new();
    while words.first().is_some_and(|word| word.as_encoded_bytes().starts_with(b"-")) {
        let has_value =
            |at: usize| words.get(at).is_some_and(|w| w.as_encoded_bytes().contains(&b'='));
        let values = if has_value(0) {
            0
        } else if is_among(words, "env genv") {
            if has_value(1) { 1 } else { 2 }
        } else {
            [HOST_OPTIONS, LAUNCH_OPTIONS, VALUED].iter().any(|list| is_among(words, list)).into()
        };
        let (option, rest) = words.split_at(words.len().min(1 + values));
        options.push(option);
        words = rest;
    }
    options
}

/// Hydra takes one dash or two, and `-name=value`.
fn is_among(option: &[OsString], list: &str) -> bool {
    let word = option[0].to_string_lossy();
    let name = word.trim_start_matches('-').split('=').next();
    list.split(' ').any(|listed| name == Some(listed))
}
