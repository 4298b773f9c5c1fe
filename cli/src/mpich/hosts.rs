//! Copying the provider to hosts that do not share the cache.
//!
//! Hydra cannot preload a file, and gives its input to one rank only. So the library travels as
//! the arguments of a few short jobs, which happens once for each host.

use std::ffi::OsString;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::digest::digest;
use crate::plugins::remote;

const HOST_OPTIONS: &str = "f host hostfile hostlist hosts machine machinefile";
const LAUNCH_OPTIONS: &str = "bootstrap bootstrap-exec iface launcher launcher-exec localhost rmk";
/// The other options that take a value.
const VALUED: &str = "bind-to binding ckpoint-interval configfile demux envlist errfile \
    errfile-pattern genvlist gpus-per-proc map-by membind n nameserver np order-nodes outfile \
    outfile-pattern pmi-args ppn prepend-pattern profile retries topolib usize wdir";

/// Linux takes 128 KiB in one argument, and usually 2 MiB in all.
const PIECE: usize = 90_000;
const PIECES_PER_JOB: usize = 8;

/// Makes `folder` hold the library `name` on every host of the job.
pub fn copy_library(arguments: &[OsString], folder: &Path, name: &str) -> Result<()> {
    let options = options(arguments);
    let named = |list| options.iter().filter(move |option| is_among(option, list));
    let elsewhere = named(HOST_OPTIONS).next().is_some()
        || env::var_os("HYDRA_HOST_FILE").is_some()
        || remote::in_allocation();
    if !elsewhere || remote::is_shared(folder)? {
        return Ok(());
    }

    let library = fs::read(folder.join(name))?;
    let launch = digest((process::id(), SystemTime::now()));
    let script = [remote::PRELUDE, include_str!("receive.sh")].concat();
    let is_missing_after = |bytes: &[u8]| -> Result<bool> {
        let mut job = Command::new("mpirun");
        job.args(named(HOST_OPTIONS).chain(named(LAUNCH_OPTIONS)).copied().flatten());
        job.args(["-ppn", "1", "/bin/sh", "-c", &script, "tagwire"]).stdin(Stdio::null());
        job.arg(folder).args([name, &library.len().to_string(), &launch]);
        job.args(bytes.chunks(PIECE).map(|piece| BASE64_STANDARD.encode(piece)));
        Ok(String::from_utf8_lossy(&remote::run(&mut job)?).contains("missing"))
    };
    let mut missing = is_missing_after(&[])?;
    for bytes in library.chunks(PIECE * PIECES_PER_JOB) {
        missing = missing && is_missing_after(bytes)?;
    }
    ensure!(!missing, "{name} did not reach every host; set XDG_CACHE_HOME to a shared folder");
    Ok(())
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
