//! Builds the plug-in libraries, and collects their source, for the command to carry.
//!
//! Stable cargo cannot depend on a cdylib as an artifact, and builds build-dependencies without
//! LTO, so this runs a second cargo with a target directory of its own.

#[path = "src/digest.rs"]
mod digest;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use digest::digest;

/// A package, the library that it builds, and what that is called in `OUT_DIR`.
type Library = (&'static str, &'static str, &'static str);

const OPEN_MPI: Library = ("tagwire-ompi-plugin", "libtagwire_ompi", "plugin.so");
/// Apart from Open MPI's, since that one loads only where Open MPI is installed.
const OTHER_HOSTS: Library = ("tagwire-plugins", "libtagwire_plugins", "other-hosts.so");

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let workspace = package.parent().expect("the package is inside the workspace");
    let mut wanted = Vec::new();
    if env::var_os("CLIPPY_ARGS").is_none() && variable("CARGO_CFG_TARGET_OS") == "linux" {
        wanted.push(OTHER_HOSTS);
        wanted.extend(has_open_mpi_headers().then_some(OPEN_MPI));
        build(&wanted, workspace, &out)?;
    }
    let mut contents = Vec::new();
    for library @ (_, _, file) in [OPEN_MPI, OTHER_HOSTS] {
        if !wanted.contains(&library) {
            fs::write(out.join(file), [])?;
        }
        contents.push(fs::read(out.join(file))?);
    }
    println!("cargo::rustc-env=PLUGIN_DIGEST={}", digest(contents));
    collect_source(workspace, &out)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// Without them the command carries no components, and `tagwire mpirun` says how to get some.
fn has_open_mpi_headers() -> bool {
    println!("cargo::rerun-if-env-changed=MPICC");
    println!("cargo::rerun-if-env-changed=OMPI_INCLUDE");
    let ask = |question| {
        let mpicc = env::var_os("MPICC").unwrap_or("mpicc".into());
        String::from_utf8(Command::new(mpicc).arg(question).output().ok()?.stdout).ok()
    };
    let version = ask("--showme:version").unwrap_or_default();
    let folders = ask("--showme:incdirs").unwrap_or_default();
    let has_header = |folder| Path::new(folder).join("openmpi/ompi/mca/mtl/mtl.h").exists();
    let found = ["Open MPI 4.1.", "Open MPI 5.0."].iter().any(|series| version.contains(series))
        && (env::var_os("OMPI_INCLUDE").is_some() || folders.split_whitespace().any(has_header));
    if !found {
        println!(
            "cargo::warning=the Open MPI components are left out: mpicc is not that of an Open MPI 4.1 or 5.0 with internal headers"
        );
        // A file that never exists, so that the next build looks again.
        println!("cargo::rerun-if-changed=open-mpi-headers");
    }
    found
}

/// Cargo reads the whole workspace even to build one package, so all its code and manifests go.
fn collect_source(workspace: &Path, out: &Path) -> io::Result<()> {
    const IN_COMPONENTS: [&str; 6] = ["Cargo.lock", "Cargo.toml", "btl", "mtl", "ompi", "src"];
    let mut files = Vec::new();
    for path in IN_COMPONENTS {
        println!("cargo::rerun-if-changed={}", workspace.join(path).display());
        read_source(workspace, path, &mut files)?;
    }
    println!("cargo::rustc-env=SOURCE_DIGEST={}", digest(&files));
    let manifest = fs::read_to_string(workspace.join("Cargo.toml"))?;
    for entry in fs::read_dir(workspace)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        // Members and targets are named by their paths.
        let named = [format!("\"{name}\""), format!("\"{name}/")]
            .iter()
            .any(|path| manifest.contains(path));
        if named && !IN_COMPONENTS.contains(&&*name) {
            read_source(workspace, &name, &mut files)?;
        }
    }
    fs::write(out.join("source.rs"), format!("{files:?}"))
}

fn read_source(workspace: &Path, path: &str, files: &mut Vec<(String, String)>) -> io::Result<()> {
    let whole = workspace.join(path);
    if whole.is_dir() && !whole.join("CACHEDIR.TAG").exists() {
        let names = fs::read_dir(whole)?.flatten().map(|entry| entry.file_name().into_string());
        let mut names: Vec<_> = names.flatten().collect();
        names.sort();
        names
            .iter()
            .try_for_each(|name| read_source(workspace, &format!("{path}/{name}"), files))?;
    } else if [".c", ".h", ".lock", ".md", ".rs", ".toml"].iter().any(|kind| path.ends_with(kind)) {
        files.push((path.into(), fs::read_to_string(whole)?));
    }
    Ok(())
}

/// One cargo builds them all, so that they share the compiled core and link side by side.
fn build(libraries: &[Library], workspace: &Path, out: &Path) -> io::Result<()> {
    let (profile, triple) = (variable("PROFILE"), variable("TARGET"));
    // OUT_DIR is renamed whenever the command's dependencies change. Its grandparent is not.
    let mut target = out.ancestors().nth(2).expect("OUT_DIR is nested").join(OPEN_MPI.0);
    if !target.starts_with(workspace) {
        // It may serve several checkouts, and cargo never sees a change in those of `install --git`.
        target.push(digest(workspace));
    }

    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(workspace).args(["build", "--lib"]);
    cargo.args(libraries.iter().flat_map(|(package, ..)| ["--package", package]));
    cargo.arg("--target-dir").arg(&target).env("CARGO_BUILD_BUILD_DIR", &target);
    cargo.args(["--target", &triple]).args((profile == "release").then_some("--release"));
    if !cargo.stdout(io::stderr()).status()?.success() {
        return Err(io::Error::other("the plug-ins did not build: see above"));
    }

    for (_, name, file) in libraries {
        let library = target.join(&triple).join(&profile).join(name);
        watch(&fs::read_to_string(library.with_extension("d"))?, workspace, &target);
        fs::copy(library.with_extension("so"), out.join(file))?;
    }
    Ok(())
}

/// Has cargo run this again when anything that went into the plug-in changes.
fn watch(dep_info: &str, workspace: &Path, target: &Path) {
    let words = dep_info.replace("\\ ", "\0");
    let sources = words.split_whitespace().skip(1).map(|word| word.replace('\0', " "));
    let mut watched = std::collections::BTreeSet::from([workspace.join("Cargo.lock")]);
    for source in sources.map(|path| workspace.join(path)).filter(|path| !path.starts_with(target))
    {
        let folders = source.ancestors().filter(|folder| folder.starts_with(workspace));
        watched
            .extend(folders.map(|folder| folder.join("Cargo.toml")).filter(|path| path.exists()));
        watched.insert(source);
    }
    for path in watched {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    for key in ["LTO", "CODEGEN_UNITS", "OPT_LEVEL", "DEBUG", "DEBUG_ASSERTIONS", "STRIP"] {
        println!("cargo::rerun-if-env-changed=CARGO_PROFILE_RELEASE_{key}");
        println!("cargo::rerun-if-env-changed=CARGO_PROFILE_DEV_{key}");
    }
}
