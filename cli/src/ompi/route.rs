//! The two ways from Open MPI to tagwire, and launching a job along one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use super::builds;
use super::command_line::CommandLine;
use super::components::{self, FILES};
use super::installation::{Installation, Series};
use super::{environment, hosts};
use crate::digest::digest;
use crate::plugins::unpack::{self, Names};
use crate::plugins::{cache, carried, other_hosts};
use crate::settings::{self, Variables};

/// A library that is unpacked and ready for an installation.
pub struct Route {
    series: Series,
    folder: PathBuf,
    names: Names,
    kind: Kind,
}

enum Kind {
    /// tagwire's components. `tagwire install` may have left others in the installation.
    Components { shadowed: bool },
    /// Open MPI's own, with the variables that make libfabric use tagwire's provider.
    Libfabric(Variables),
}

impl Route {
    /// tagwire's components if a build fits, unless the user asked for `libfabric`. The library
    /// is unpacked under `root`.
    pub fn choose(installation: &Installation, libfabric: bool, root: &Path) -> Result<Self> {
        let series = installation.series;
        if !libfabric {
            let survey = builds::survey(installation)?;
            match survey.build {
                Ok(build) => {
                    let library = build.library()?;
                    let folder = root.join(digest(&*library));
                    unpack::unpack(&library, &folder, FILES)?;
                    let shadowed =
                        survey.component_folder.is_some_and(|at| at.join(FILES.file).exists());
                    return Ok(Self {
                        series,
                        folder,
                        names: FILES,
                        kind: Kind::Components { shadowed },
                    });
                }
                Err(advice) if survey.can_use_libfabric => eprintln!(
                    "tagwire: {advice}. Until then jobs reach tagwire through libfabric, which is \
                     slower; --libfabric does so without this note"
                ),
                Err(advice) => bail!(advice),
            }
        }
        let folder = root.join(carried::DIGEST);
        let kind = Kind::Libfabric(other_hosts::libfabric(&folder)?);
        Ok(Self { series, folder, names: other_hosts::PROVIDER, kind })
    }

    /// The variables that force tagwire on any job.
    pub fn variables(&self) -> Result<Variables> {
        self.force(&mut CommandLine::default())
    }

    /// The `mpirun` that runs the job over tagwire, whose hosts are ready for it.
    pub fn prepare(
        installation: &Installation,
        libfabric: bool,
        arguments: Vec<OsString>,
    ) -> Result<Command> {
        let mut line = CommandLine::parse(arguments);
        let mut forwarded = settings::checked(line.assignments())?;
        let route = Self::choose(installation, libfabric, &cache::root()?)?;
        let mut variables = route.force(&mut line)?;
        hosts::copy_library(&line, &route.folder, route.names)?;
        if let Kind::Libfabric(provider) = route.kind {
            forwarded.extend(provider);
        }
        variables.extend(environment::forward(&mut line, forwarded.keys(), route.series)?);
        let mut mpirun = Command::new("mpirun");
        mpirun.args(line.into_arguments()).envs(variables);
        Ok(mpirun)
    }

    fn force(&self, line: &mut CommandLine) -> Result<Variables> {
        let (selection, mut variables) = match &self.kind {
            Kind::Components { shadowed } => {
                (components::OWN, environment::search(line, &self.folder, *shadowed)?)
            }
            Kind::Libfabric(provider) => {
                (components::through_libfabric(self.series), provider.clone())
            }
        };
        variables.extend(environment::select(line, &selection)?);
        Ok(variables)
    }
}
