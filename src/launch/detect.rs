//! Which launcher started this process.
//!
//! Launchers nest (torchrun under srun, mpirun in a pod that has torch's variables) and the outer
//! one's variables are inherited. The innermost is the one whose variables appeared last on the
//! way down from this process's ancestors.

use std::{collections::HashMap, env, fs, iter, str::FromStr};

use crate::{
    error::{Error, Result},
    settings::LAUNCH_VARIABLES,
};

// What `tagwire run` sets.
pub(super) const RANK: &str = LAUNCH_VARIABLES[0];
pub(super) const SIZE: &str = LAUNCH_VARIABLES[1];
/// `DESCRIPTOR:INODE`. The inode tells the socket from whatever else later has its number.
pub(super) const SOCKET: &str = LAUNCH_VARIABLES[2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launcher {
    Run,
    Pmix,
    Pmi,
    /// srun with neither PMI nor PMIx.
    Srun,
    Torch,
    None,
}

/// The variables that each launcher always sets. Earlier rows win ties.
const MARKS: [(Launcher, &[&str]); 6] = [
    (Launcher::Run, &[SOCKET, RANK]),
    (Launcher::Pmix, &["PMIX_NAMESPACE", "PMIX_RANK"]),
    (Launcher::Pmi, &["PMI_RANK", "PMI_SIZE"]),
    (Launcher::Pmi, &["PMI_PORT", "PMI_ID"]),
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but it is one process.
    (Launcher::Srun, &["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"]),
    (Launcher::Torch, &["RANK", "WORLD_SIZE"]),
];

type Environment = HashMap<String, String>;

pub(super) fn innermost() -> Launcher {
    let text = |name: std::ffi::OsString| name.to_string_lossy().into_owned();
    let own = env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
    choose(&own, ancestors)
}

fn choose(own: &Environment, ancestors: impl FnOnce() -> Vec<Environment>) -> Launcher {
    let is_set = |name: &&str| own.get(*name).is_some_and(|value| !value.trim().is_empty());
    let mut present: Vec<_> = MARKS.iter().filter(|(_, marks)| marks.iter().all(is_set)).collect();
    // Job scripts often restate srun's numbers as torch's variables, which do let ranks meet.
    if own.get("RANK") == own.get("SLURM_PROCID")
        && own.get("WORLD_SIZE") == own.get("SLURM_STEP_NUM_TASKS")
    {
        present.retain(|(launcher, _)| *launcher != Launcher::Srun);
    }
    let ancestors = if present.len() > 1 { ancestors() } else { Vec::new() };
    let generations = |marks: &[&str]| {
        let inherited = |from: &&Environment| marks.iter().all(|&m| from.get(m) == own.get(m));
        ancestors.iter().take_while(inherited).count()
    };
    present.iter().min_by_key(|(_, marks)| generations(marks)).map_or(Launcher::None, |row| row.0)
}

/// The environments of the parent, its parent and so on, as far as they can be read.
fn ancestors() -> Vec<Environment> {
    let parent_of = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let parse = |bytes: Vec<u8>| {
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    };
    iter::successors(Some(std::os::unix::process::parent_id()), parent_of)
        .map_while(|pid| fs::read(format!("/proc/{pid}/environ")).ok())
        .map(parse)
        .collect()
}

/// A variable's value, unless it is unset or blank.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A variable that the launcher must have set.
pub(super) fn parsed<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Result<T> {
    let text = variable(name)
        .ok_or_else(|| Error::invalid(format!("{name} must be set to join this job")))?;
    text.parse().map_err(|why| Error::invalid(format!("{name}={text} is not valid: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRUN: &str = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1";
    const PMI: &str = "PMI_RANK=1 PMI_SIZE=2";
    const PMIX: &str = "PMIX_NAMESPACE=job PMIX_RANK=3";
    const TORCH: &str = "RANK=5 WORLD_SIZE=8";

    /// The launcher of a process whose ancestors, outermost first, each added some variables.
    fn chosen(layers: &[&str]) -> Launcher {
        let mut own = Environment::new();
        let mut ancestors = Vec::new();
        for layer in layers {
            ancestors.insert(0, own.clone());
            let pairs = layer.split(' ').filter_map(|pair| pair.split_once('='));
            own.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        choose(&own, || ancestors)
    }

    #[test]
    fn the_innermost_launcher_wins_even_through_wrappers() {
        assert_eq!(chosen(&[SRUN, PMI, TORCH, ""]), Launcher::Torch);
        assert_eq!(chosen(&[TORCH, PMIX, "", ""]), Launcher::Pmix);
        assert_eq!(chosen(&[PMIX, PMI]), Launcher::Pmi);
        assert_eq!(chosen(&[TORCH, SRUN]), Launcher::Srun);
    }

    #[test]
    fn srun_counts_only_when_it_offers_nothing_better() {
        assert_eq!(chosen(&[&format!("{SRUN} {PMI}")]), Launcher::Pmi);
        assert_eq!(chosen(&[&format!("{SRUN} RANK=1 WORLD_SIZE=2")]), Launcher::Torch);
        assert_eq!(chosen(&[&format!("{SRUN} RANK=0 WORLD_SIZE=1")]), Launcher::Srun);
    }

    #[test]
    fn a_batch_script_and_blank_variables_are_no_launcher() {
        assert_eq!(chosen(&["SLURM_PROCID=0 SLURM_NTASKS=4"]), Launcher::None);
        assert_eq!(chosen(&["RANK= WORLD_SIZE="]), Launcher::None);
    }
}
