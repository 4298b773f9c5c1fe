//! The checklist of `tagwire doctor`, in the order in which things depend on each other.

mod host;
mod job;
mod mpi;
mod rdma;
mod report;
mod trial;

use anyhow::Result;
use tagwire::Settings;
use tagwire::launch::Launch;

use self::report::{Check, Findings, Report};
use self::trial::is_named;
use crate::settings::correction;
use crate::terminal::Progress;

/// Runs every check. Of a job's ranks, only the first gets the report.
pub fn examine() -> Result<Option<Report>> {
    let launch = Launch::detect()?;
    let settings = Settings::from_env().and_then(|mut settings| {
        // Every trial would print a line.
        settings.set("TAGWIRE_STATS", "0").map(|()| settings)
    });
    let mut checks = Vec::new();
    let mut working = Vec::new();
    match &settings {
        Ok(settings) => {
            checks.push(match settings.unknown().first() {
                None => Check::ok("settings", "valid"),
                Some(name) => {
                    Check::warning("settings", format!("{name} is not a setting"), correction(name))
                }
            });
            let survey = tagwire::rdma_survey(settings);
            checks.extend(rdma::checks(&survey, is_named("verbs") || is_named("verbs-ud")));
            checks.push(host::locked_memory(survey.hardware));
            checks.extend([host::descriptors(), host::cross_memory_attach()]);
            checks.extend(mpi::checks());
            checks.push(host::subnets());
            for provider in tagwire::providers(settings)? {
                let _progress = Progress::show(format_args!("Trying {}", provider.name));
                let check = trial::on_this_host(settings, &provider);
                working.extend(check.passed().then_some(provider));
                checks.push(check);
            }
            checks.push(trial::as_a_job_would(settings));
        }
        Err(why) => checks.push(Check::failed("settings", why, "correct or unset that variable")),
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mine = Findings { host, checks };
    if launch.size() == 1 {
        return Ok(Some(Report(vec![mine])));
    }
    job::examine(launch, settings.ok(), &working, mine)
}
