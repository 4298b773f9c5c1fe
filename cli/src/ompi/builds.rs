//! Choosing the build of the components that fits an installation.
//!
//! A build checks its host's release and layouts when it is loaded, so the choice is made by
//! having `ompi_info` load each in turn. It is remembered until the host or a build changes.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::components::FILES;
use super::installation::{Installation, stamp};
use crate::digest::digest;
use crate::plugins::{cache, carried, unpack};

pub enum Build {
    /// The one inside this command.
    Carried,
    File(PathBuf),
}

impl Build {
    pub fn library(&self) -> Result<Cow<'static, [u8]>> {
        Ok(match self {
            Self::Carried => carried::OPEN_MPI.into(),
            Self::File(path) => fs::read(path).with_context(|| self.name())?.into(),
        })
    }

    pub fn name(&self) -> String {
        match self {
            Self::Carried => "the build inside this command".into(),
            Self::File(path) => path.display().to_string(),
        }
    }

    fn stamp(&self) -> String {
        match self {
            Self::Carried => carried::DIGEST.into(),
            Self::File(path) => stamp(path),
        }
    }
}

/// What an installation can do with tagwire.
pub struct Survey {
    /// The build that fits, or why none does and what to do about it.
    pub build: Result<Build, String>,
    /// Whether it has its own components for libfabric. Known only if no build fits.
    pub can_use_libfabric: bool,
    pub component_folder: Option<PathBuf>,
}

/// Where `tagwire build` keeps this version's builds.
pub fn user_folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = chosen.or_else(|| Some(env::home_dir()?.join(".local/share")))?;
    Some(data.join("tagwire/open-mpi").join(carried::SOURCE_DIGEST))
}

/// Every build, the preferred first.
pub fn all() -> Vec<Build> {
    let beside = env::current_exe().ok().and_then(|exe| Some(exe.parent()?.parent()?.to_owned()));
    let mut builds = Vec::new();
    for folder in user_folder().into_iter().chain(beside.map(|at| at.join("lib/tagwire/open-mpi")))
    {
        let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = files.filter(|it| it.extension() == Some("so".as_ref())).collect();
        files.sort();
        builds.extend(files.into_iter().map(Build::File));
    }
    builds.extend((!carried::OPEN_MPI.is_empty()).then_some(Build::Carried));
    builds
}

pub fn survey(installation: &Installation) -> Result<Survey> {
    let mut builds = all();
    let stamps: Vec<_> = builds.iter().map(Build::stamp).collect();
    let name = digest((carried::DIGEST, installation.identity(), stamps));
    let folder = cache::root()?.join("surveys");
    let remembered = fs::read(folder.join(&name)).ok();
    let facts = match remembered.and_then(|text| serde_json::from_slice(&text).ok()) {
        Some(facts) => facts,
        None => {
            let facts = examine(installation, &builds)?;
            // A read-only cache costs only time.
            _ = unpack::write_file(facts.to_string().as_bytes(), &folder, &name);
            facts
        }
    };
    let chosen = facts["build"].as_u64().map(|at| at as usize).filter(|&at| at < builds.len());
    Ok(Survey {
        build: chosen.map(|at| builds.swap_remove(at)).ok_or_else(|| advice(installation, &facts)),
        can_use_libfabric: facts["has_ofi"] == true,
        component_folder: facts["component_folder"].as_str().map(PathBuf::from),
    })
}

fn examine(installation: &Installation, builds: &[Build]) -> Result<Value> {
    let (mut chosen, mut refusals) = (None, Vec::new());
    for (at, build) in builds.iter().enumerate() {
        let Some(why) = refusal(installation, &build.library()?).with_context(|| build.name())?
        else {
            chosen = Some(at);
            break;
        };
        refusals.push(format!("{}: {why}", build.name()));
    }
    // Loading its own components is slow, and can be spared if a build fits.
    let no_components = cache::root()?;
    let own = installation.describe(chosen.map(|_| &*no_components))?;
    Ok(json!({
        "build": chosen,
        "refusals": refusals,
        "has_ofi": own.has_component("mtl", "ofi"),
        "has_headers": own.has_headers(),
        "component_folder": own.component_folder().as_deref().and_then(Path::to_str),
    }))
}

/// Why the installation does not take this library, if it does not.
pub fn refusal(installation: &Installation, library: &[u8]) -> Result<Option<String>> {
    let folder = cache::root()?.join(digest(library));
    unpack::unpack(library, &folder, FILES)?;
    let description = installation.describe(Some(&folder))?;
    if description.has_component("mtl", "tagwire") {
        return Ok(None);
    }
    let complaints = &description.complaints;
    let ours =
        complaints.split_once(" is not used: ").and_then(|(_, rest)| rest.split(". ").next());
    let theirs = complaints.lines().find(|line| line.contains("tagwire"));
    Ok(Some(ours.or(theirs).unwrap_or("ompi_info does not load it").into()))
}

fn advice(installation: &Installation, facts: &Value) -> String {
    let refusals = facts["refusals"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let refusals: String = refusals.map(|refusal| format!(" ({refusal})")).collect();
    let remedy = if facts["has_headers"] == true {
        "Run `tagwire build`".into()
    } else {
        format!("It has no internal headers: {}", installation.how_to_get_headers())
    };
    format!("no build of tagwire's components fits {installation}{refusals}. {remedy}")
}
