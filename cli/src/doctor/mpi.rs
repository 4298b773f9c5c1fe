//! Whether `tagwire mpirun` will work.

use std::{env, io};

use anyhow::Result;

use super::report::Check;
use crate::launcher::Launcher;
use crate::mpich;
use crate::ompi::{self, Installation, builds};
use crate::plugins::cache;

const MPI: &str = "MPI";
const PLUGIN: &str = "MPI plug-in";
const IF_NEEDED: &str = "do that, if you run MPI programs";

pub fn checks() -> [Check; 2] {
    let unchecked = Check::skipped(PLUGIN, "it comes after MPI");
    let (name, plugin) = match Launcher::on_path() {
        Ok(Launcher::OpenMpi(installation)) => {
            (installation.to_string(), components(&installation))
        }
        Ok(Launcher::Mpich) => ("MPICH".into(), provider()),
        Err(why) if why.is::<io::Error>() => {
            return [
                Check::skipped(
                    MPI,
                    "mpirun is not on PATH, so MPI jobs cannot start; others need none",
                ),
                unchecked,
            ];
        }
        Err(why) => return [Check::warning(MPI, why, IF_NEEDED), unchecked],
    };
    let failed = |why| {
        Check::failed(PLUGIN, format!("{why:#}"), "do as that says, or MPI jobs will not start")
    };
    [Check::ok(MPI, name), plugin.unwrap_or_else(failed)]
}

fn components(installation: &Installation) -> Result<Check> {
    let survey = builds::survey(installation)?;
    // Under mpirun, the variables are those of a job that has started.
    if survey.build.is_ok() && env::var_os("OMPI_COMM_WORLD_SIZE").is_none() {
        ompi::check_variables()?;
    }
    Ok(match survey.build {
        // The survey may be an old one.
        Ok(build) => match builds::refusal(installation, &build.library()?)? {
            None => Check::ok(PLUGIN, format!("ompi_info loads {}", build.name())),
            Some(why) => {
                Check::failed(PLUGIN, format!("{}: {why}", build.name()), "run `tagwire build`")
            }
        },
        Err(why) if survey.can_use_libfabric => Check::warning(
            PLUGIN,
            why,
            "do that; until then jobs go through libfabric, which is slower",
        ),
        Err(why) => Check::warning(PLUGIN, why, IF_NEEDED),
    })
}

fn provider() -> Result<Check> {
    if let Err(why) = mpich::require_libfabric() {
        return Ok(Check::warning(PLUGIN, format!("{why:#}"), "use one, if you run MPI programs"));
    }
    mpich::variables(&cache::folder()?)?;
    Ok(Check::ok(PLUGIN, "this MPICH takes the libfabric provider"))
}
