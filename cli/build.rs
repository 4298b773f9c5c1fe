//! Builds the Open MPI plug-in, for the command to carry.
//!
//! Stable cargo cannot depend on a cdylib as an artifact, and builds build-dependencies without
//! LTO, so this runs a second cargo with a target directory of its own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const PACKAGE: &str = "tagwire-ompi-plugin";
const LIBRARY: &str = "libtagwire_ompi";

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    let library = match obstacle() {
        None => build(&out)?,
        Some(reason) => {
            println!("cargo::rustc-env=PLUGIN_OBSTACLE={reason}");
            Vec::new()
        }
    };
    println!("cargo::rustc-env=PLUGIN_DIGEST={}", digest(&library));
    fs::write(out.join("plugin.so"), library)
}

fn digest(contents: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// Why the plug-in is left out, if it is.
fn obstacle() -> Option<&'static str> {
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    if env::var_os("CLIPPY_ARGS").is_some() {
        return Some("it was only linted");
    }
    let ask = |question| {
        let answer = Command::new("mpicc").arg(question).output().ok()?;
        String::from_utf8(answer.stdout).ok()
    };
    let version = ask("--showme:version").unwrap_or_default();
    let folders = ask("--showme:incdirs").unwrap_or_default();
    let has_header = |folder| Path::new(folder).join("ompi/mca/mtl/mtl.h").exists();
    let reason = if !version.contains("Open MPI 4.1.") {
        "Open MPI 4.1's mpicc was not on PATH"
    } else if !folders.split_whitespace().any(has_header) {
        "Open MPI's internal headers (--with-devel-headers) were missing"
    } else {
        return None;
    };
    println!("cargo::warning=`tagwire mpirun` is left out: {reason}");
    // A file that never exists, so that the next build looks again.
    println!("cargo::rerun-if-changed=open-mpi-headers");
    Some(reason)
}

fn build(out: &Path) -> io::Result<Vec<u8>> {
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let workspace = package.parent().expect("the package is inside the workspace");
    let (profile, triple) = (variable("PROFILE"), variable("TARGET"));
    // OUT_DIR is renamed whenever the command's dependencies change. Its grandparent is not.
    let mut target = out.ancestors().nth(2).expect("OUT_DIR is nested").join(PACKAGE);
    if !target.starts_with(workspace) {
        // It may serve several checkouts, and cargo never sees a change in those of `install --git`.
        target.push(digest(workspace));
    }

    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(workspace).args(["build", "--lib", "--package", PACKAGE]);
    cargo.arg("--target-dir").arg(&target).env("CARGO_BUILD_BUILD_DIR", &target);
    cargo.args(["--target", &triple]).args((profile == "release").then_some("--release"));
    if !cargo.stdout(io::stderr()).status()?.success() {
        return Err(io::Error::other(format!("{PACKAGE} did not build: see above")));
    }

    let library = target.join(triple).join(profile).join(LIBRARY);
    watch(&fs::read_to_string(library.with_extension("d"))?, workspace, &target);
    fs::read(library.with_extension("so"))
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
