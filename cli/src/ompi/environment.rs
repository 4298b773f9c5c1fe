//! The variables that force tagwire on a job, reconciled with the user's own choices.
//!
//! mpirun passes OMPI_MCA_* variables to every app context, host and spawned child.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::command_line::{CommandLine, MCA, Opt};
use super::components::{OWN, Selection};
use super::installation::{SEARCH_PATH, Series};
use crate::settings::Variables;

/// The variable that has Open MPI look for components in `folder`.
///
/// It stops at the first folder that does not exist. With its own ahead of ours, a host that lacks
/// the plug-in reports just that. But if its own holds another tagwire, ours must come first.
pub fn search(line: &mut CommandLine, folder: &Path, shadowed: bool) -> Result<Variables> {
    const SYSTEM: &str = "SYSTEM_DEFAULT";
    let mut job = Job { line, variables: Variables::new() };
    let usual = job.chosen("mca_base_component_path").filter(|path| !path.is_empty());
    let usual = usual.unwrap_or(format!("{SYSTEM}:USER_DEFAULT").into());
    job.amend(&SEARCH_PATH[MCA.len()..], |theirs| {
        let theirs = if theirs.is_empty() { &usual } else { &theirs };
        let mut folders: Vec<PathBuf> = env::split_paths(theirs).filter(|f| f != folder).collect();
        let second = !shadowed && theirs.as_bytes().starts_with(SYSTEM.as_bytes());
        folders.insert(second.into(), folder.to_owned());
        env::join_paths(folders).with_context(|| {
            format!(
                "Open MPI cannot search {}; set XDG_CACHE_HOME to another folder",
                folder.display()
            )
        })
    })?;
    Ok(job.variables)
}

/// The variables that make the selection. Options that would override them are brought into line,
/// or refused if they rule tagwire out.
pub fn select(line: &mut CommandLine, selection: &Selection) -> Result<Variables> {
    let mut job = Job { line, variables: Variables::new() };
    let carrier = selection.carrier;

    // Messages go through the MTL under cm, and through the BTL under ob1.
    let pml = job.chosen("pml").unwrap_or_default();
    let ob1 = !permits(&pml, "cm") && permits(&pml, "ob1");
    let essential = ["pml", if ob1 { "btl" } else { "mtl" }];
    for (framework, ours) in
        [("pml", if ob1 { "ob1" } else { "cm" }), ("mtl", carrier), ("btl", carrier)]
    {
        job.amend(framework, |theirs| {
            let permitted = permits(&theirs, ours);
            let ours = if ours == "cm" { selection.pml } else { ours };
            ensure!(
                permitted || !essential.contains(&framework),
                "`--mca {framework} {0}` or {MCA}{framework}={0} would run the job without \
                 tagwire. Remove it, or use plain mpirun. tagwire runs under `--mca pml cm --mca \
                 mtl {carrier}` (the default) or `--mca pml ob1 --mca btl self,{carrier}`",
                theirs.display()
            );
            // Open MPI's `self` BTL carries nothing between processes, so it is no fallback.
            let only_ours =
                theirs == *format!("self,{carrier}") || theirs == *format!("{carrier},self");
            Ok(if permitted && !only_ours { ours.into() } else { theirs })
        })?;
    }
    for &(parameter, ours) in selection.defaults {
        job.amend(parameter, |theirs| Ok(if theirs.is_empty() { ours.into() } else { theirs }))?;
    }
    Ok(job.variables)
}

/// Fails if the environment rules tagwire's components out.
pub fn check_variables() -> Result<()> {
    select(&mut CommandLine::default(), &OWN).map(drop)
}

/// Has mpirun pass the named variables on to other hosts. It refuses a mix of `-x` and
/// `mca_base_env_list`, so this follows whichever the user went for.
pub fn forward<'a>(
    line: &mut CommandLine,
    names: impl Iterator<Item = &'a String>,
    series: Series,
) -> Result<Variables> {
    let mut job = Job { line, variables: Variables::new() };
    let has_app_file = !job.line.app_file.is_empty();
    let list =
        if job.chosen("mca_base_env_list").is_some() || (has_app_file && series == Series::V5_0) {
            "mca_base_env_list"
        } else if has_app_file {
            // An app file's lines ignore the command line's -x. This is the list behind a --tune file's.
            "mca_base_env_list_internal"
        } else {
            names.for_each(|name| job.line.add_everywhere(&Opt(vec!["-x".into(), name.into()])));
            return Ok(job.variables);
        };
    let delimiter = job.chosen(&format!("{list}_delimiter")).unwrap_or(";".into());
    let names: Vec<_> = names.map(OsString::from).collect();
    if !names.is_empty() {
        job.amend(list, |theirs| Ok([names.join(&*delimiter), theirs].join(&*delimiter)))?;
    }
    Ok(job.variables)
}

/// The two places where an MCA parameter can be given.
struct Job<'a> {
    line: &'a mut CommandLine,
    variables: Variables,
}

impl Job<'_> {
    /// The user's value of a parameter. The command line overrides the environment.
    fn chosen(&self, parameter: &str) -> Option<OsString> {
        let variable = format!("{MCA}{parameter}");
        let given = self.line.assignments().find(|(name, _)| *name == variable);
        given.map(|(_, value)| value).or_else(|| env::var_os(variable))
    }

    /// Replaces each of the user's values of a parameter. Where there is none, it counts as empty.
    fn amend(&mut self, parameter: &str, new: impl Fn(OsString) -> Result<OsString>) -> Result<()> {
        let variable = format!("{MCA}{parameter}");
        let value = new(self.chosen(parameter).unwrap_or_default())?;
        for option in self.line.options_mut() {
            if let Some((_, theirs)) = option.assignment().filter(|(name, _)| *name == variable) {
                option.reassign(&variable, &new(theirs)?);
            }
        }
        self.variables.insert(variable, value);
        Ok(())
    }
}

/// Whether a selection (empty, `a,b` or `^a,b`) lets Open MPI use a component.
fn permits(selection: &OsString, component: &str) -> bool {
    let selection = selection.to_string_lossy();
    let selection = selection.trim().trim_matches('"');
    let listed = selection.trim_start_matches('^').split(',').any(|name| name.trim() == component);
    selection.is_empty() || listed != selection.starts_with('^')
}
