//! Building the components for one installation, from the source that the command carries.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::installation::Installation;
use super::{builds, headers};
use crate::plugins::{cache, carried};

const NEEDS: &str = concat!(
    "building needs Rust ",
    env!("CARGO_PKG_RUST_VERSION"),
    " or later, a C compiler and libclang (Debian: apt install build-essential libclang-dev)"
);

/// Returns a library that the installation has accepted. Its headers come from `release`, if given.
pub fn compile(installation: &Installation, release: Option<&Path>) -> Result<Vec<u8>> {
    let work = cache::root()?.join("build");
    fs::create_dir_all(&work)?;
    let turn = File::create(work.join("lock"))?;
    turn.lock()?;

    // Before the minutes that `configure` takes.
    Command::new("cargo")
        .arg("--version")
        .output()
        .with_context(|| format!("cannot run cargo; {NEEDS}"))?;
    let mut cargo = Command::new("cargo");
    cargo.env("MPICC", installation.program("mpicc")).env_remove("OMPI_INCLUDE");
    match release {
        Some(release) => {
            let folders = headers::from_source(installation, release, &work)?;
            cargo.env("OMPI_INCLUDE", env::join_paths(folders)?);
        }
        None => ensure!(
            installation.describe(None)?.has_headers(),
            "{installation} has no internal headers; {}",
            installation.how_to_get_headers()
        ),
    }

    // Written afresh, so that cargo also reads the installation's headers afresh.
    let (source, target) = (work.join("source"), work.join("target"));
    _ = fs::remove_dir_all(&source);
    for (path, text) in carried::SOURCE {
        let path = source.join(path);
        fs::create_dir_all(path.parent().expect("it is inside the source"))?;
        fs::write(path, text)?;
    }
    cargo.args(["build", "--release", "--locked", "--package", "tagwire-ompi-plugin"]);
    cargo.arg("--target-dir").arg(&target).env_remove("CARGO_BUILD_TARGET").current_dir(source);
    ensure!(cargo.status()?.success(), "the components did not build; {NEEDS}");

    let library = fs::read(target.join("release/libtagwire_ompi.so"))?;
    if let Some(why) = builds::refusal(installation, &library)? {
        bail!(
            "{installation} refuses the new build: {why}. Its own headers, which `configure --with-devel-headers` installs, would fit"
        );
    }
    Ok(library)
}
