//! Internal headers for an installation that has none, from the source release that it was made of.
//!
//! Some are written by `configure`, so that runs, with the installation's own choice of the options
//! that change a layout. Nothing of Open MPI is compiled.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::installation::{Description, Installation, Series, stamp};
use crate::digest::digest;

/// What `ompi_info` calls each such option, and what `configure` does.
const LAYOUT_OPTIONS: &[(&str, &str)] = &[
    ("option:debug", "debug"),
    ("option:mem-debug", "mem-debug"),
    ("option:mem-profile", "mem-profile"),
    ("option:sparse:groups", "sparse-groups"),
    ("options:heterogeneous", "heterogeneous"),
];

/// Parts that take long to configure, and give no header that the components need.
const LEFT_OUT: &[&str] = &[
    "--disable-dependency-tracking",
    "--disable-io-romio",
    "--disable-mpi-fortran",
    "--disable-oshmem",
    "--enable-mca-no-build=btl,coll,fbtl,fcoll,fs,io,mtl,op,osc,pml,sharedfp,smsc,topo,vprotocol",
];

/// The include folders, made under `work` from `release`, an archive or an unpacked folder.
pub fn from_source(
    installation: &Installation,
    release: &Path,
    work: &Path,
) -> Result<Vec<PathBuf>> {
    let release = release.canonicalize().with_context(|| release.display().to_string())?;
    let description = installation.describe(None)?;
    let options = options(installation.series, &description);
    let work = work
        .join(format!("openmpi-{}", digest((stamp(&release), &options, &installation.version))));
    let (configured, ready) = (work.join("configured"), work.join("ready"));
    let source = if release.is_dir() { release.clone() } else { work.join("source") };
    if !ready.exists() {
        _ = fs::remove_dir_all(&work);
        fs::create_dir_all(&configured)?;
        let log = work.join("log");
        if source != release {
            fs::create_dir(&source)?;
            let mut tar = Command::new("tar");
            run(
                tar.args(["--strip-components=1", "-xf"]).arg(&release).current_dir(&source),
                &log,
            )?;
        }
        require_release(&source, installation).with_context(|| release.display().to_string())?;
        eprintln!(
            "tagwire: configuring Open MPI's source for its headers, which takes a minute or two"
        );
        let mut configure = Command::new(source.join("configure"));
        run(configure.args(options).current_dir(&configured), &log)?;
        // The bundled libevent writes one of its headers only when it is made.
        for folder in libevent_folders(&configured) {
            run(
                Command::new("make").arg("include/event2/event-config.h").current_dir(folder),
                &log,
            )?;
        }
        File::create(ready)?;
    }
    include_folders(&configured)
}

fn options(series: Series, description: &Description) -> Vec<String> {
    let is_on = |key| description.get(key).is_some_and(|value| value.starts_with("yes"));
    let switch = |name, on| format!("--{}-{name}", if on { "enable" } else { "disable" });
    let mut options: Vec<_> = LEFT_OUT.iter().map(|&option| option.into()).collect();
    options.extend(LAYOUT_OPTIONS.iter().map(|&(key, name)| switch(name, is_on(key))));
    let line = description.get("config:cli").unwrap_or_default();
    options.push(switch("peruse", line.contains("--enable-peruse")));
    if series == Series::V5_0 {
        let tolerance = if is_on("options:ft_mpi_support") { "ulfm" } else { "no" };
        options.push(format!("--with-ft={tolerance}"));
        options.extend(["--without-prrte".into(), "--disable-sphinx".into()]);
    }
    options
}

fn require_release(source: &Path, installation: &Installation) -> Result<()> {
    let text = fs::read_to_string(source.join("VERSION")).unwrap_or_default();
    let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("?");
    let found = ["major=", "minor=", "release="].map(field).join(".");
    let wanted = installation.version.split(|c: char| c.is_ascii_alphabetic()).next();
    ensure!(
        source.join("configure").exists() && !found.contains('?'),
        "this is not a release of Open MPI; get openmpi-{}.tar.bz2 from www.open-mpi.org",
        installation.version
    );
    ensure!(wanted == Some(&found), "this is Open MPI {found}, not the source of {installation}");
    Ok(())
}

fn libevent_folders(configured: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(configured.join("3rd-party")).into_iter().flatten().flatten();
    let bundled =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"libevent"));
    let folders = bundled.map(|entry| entry.path());
    let in_4_1 = configured.join("opal/mca/event/libevent2022/libevent");
    folders.chain([in_4_1]).filter(|folder| folder.join("Makefile").exists()).collect()
}

/// Those that Open MPI's own build would use.
fn include_folders(configured: &Path) -> Result<Vec<PathBuf>> {
    let folder = configured.join("ompi");
    let mut make = Command::new("make");
    make.args(["--silent", "--eval", "flags: ; @echo $(DEFAULT_INCLUDES) $(CPPFLAGS)", "flags"]);
    let answer = make.current_dir(&folder).output().context("cannot run make")?;
    ensure!(answer.status.success(), "make: {}", String::from_utf8_lossy(&answer.stderr));
    let flags = String::from_utf8(answer.stdout)?;
    let named = flags
        .split_whitespace()
        .filter_map(|flag| flag.strip_prefix("-I").or(flag.strip_prefix("-iquote")));
    Ok(named.map(|path| folder.join(path)).collect())
}

fn run(command: &mut Command, log: &Path) -> Result<()> {
    let (file, program) = (File::create(log)?, command.get_program().display().to_string());
    let status = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).status();
    let status = status.with_context(|| format!("cannot run {program}"))?;
    let output = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    let last = output.lines().last().unwrap_or_default();
    ensure!(status.success(), "{program} failed: {last} (all of it is in {})", log.display());
    Ok(())
}
