//! Opening an endpoint.

use std::{
    io,
    os::unix::net::UnixStream,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use rustix::process::{Resource, getrlimit};

use super::{
    Endpoint, Inner,
    attendant::{self, Alarms},
    core::{Core, Locked},
    lock::BiasedLock,
    sentry::Sentry,
};
use crate::{
    address::Address,
    engine::{Budget, Engine},
    error::{Error, Result},
    provider::{Abilities, Opened, Request},
    settings::Settings,
};

/// The choices that are made before an endpoint opens.
///
/// ```
/// use tagwire::{Abilities, Endpoint};
/// let endpoint = Endpoint::builder().name("worker").requiring(Abilities::LOCAL).build()?;
/// println!("reach me at {}", endpoint.address());
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Builder {
    settings: Option<Settings>,
    name: Option<String>,
    needs: Abilities,
    job_key: Option<Vec<u8>>,
    server: Option<Result<Address>>,
    auto_progress: bool,
    crowded: bool,
    serialized: bool,
    #[cfg(feature = "sim")]
    host: Option<crate::sim::Host>,
}

pub(super) fn wake_up_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (writer, reader) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    reader.set_nonblocking(true)?;
    Ok((writer, reader))
}

impl Builder {
    /// Uses these settings in place of the environment's.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// What to call the endpoint in its statistics and hang reports.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Makes [`Self::build`] fail, saying why each provider falls short, unless the providers in
    /// use have these abilities between them.
    pub fn requiring(self, needs: Abilities) -> Self {
        Self { needs, ..self }
    }

    /// Has the progress thread serve incoming traffic too. By default it steps in only for what
    /// this endpoint has to send, for open regions, while a caller sleeps, and once the application
    /// has made no call for a second or so.
    pub fn auto_progress(self, auto_progress: bool) -> Self {
        Self { auto_progress, ..self }
    }

    /// Deals only with endpoints that have the same key. Operations on others fail with `Access`.
    pub fn job_key(self, key: &[u8]) -> Self {
        Self { job_key: Some(key.into()), ..self }
    }

    /// Listens at a well-known `host:port`, for those who know `secret`. They get the address from
    /// [`Address::server`], and it survives a restart.
    pub fn serve(self, place: &str, secret: &[u8]) -> Self {
        Self { server: Some(Address::server(place, secret)), ..self }
    }

    /// See [`Endpoint::set_crowded`].
    pub fn crowded(self, crowded: bool) -> Self {
        Self { crowded, ..self }
    }

    /// Chooses the Domain threading model, in which the endpoint never has to tell one calling
    /// thread from another.
    ///
    /// # Safety
    /// No two calls on the endpoint, its clones, regions or counters (drops included) may overlap.
    pub unsafe fn serialized(self) -> Self {
        Self { serialized: true, ..self }
    }

    /// Puts the endpoint on a simulated network. It has no progress thread there, and advances
    /// only when polled.
    #[cfg(feature = "sim")]
    pub fn simulated(self, host: crate::sim::Host) -> Self {
        Self { host: Some(host), ..self }
    }

    /// Opens the endpoint.
    ///
    /// # Errors
    /// A bad setting, or no provider that meets the request.
    pub fn build(mut self) -> Result<Endpoint> {
        let settings = self.settings.take().map_or_else(Settings::from_env, Ok)?;
        settings.install_logger();
        let (job_key, server) = (self.job_key.take(), self.server.take().transpose()?);
        let request = Request { settings, needs: self.needs, job_key, server };
        #[cfg(feature = "sim")]
        if let Some(host) = self.host.take() {
            return Ok(self.assemble(request.simulate(host)?, &request.settings, None));
        }
        let opened = request.open()?;
        let failed = |cause| Error::system("start the progress thread", cause);
        let alarms = Arc::new(Alarms::of(&opened.providers).map_err(failed)?);
        let (prompt, prompted) = wake_up_pair().map_err(failed)?;
        let endpoint = self.assemble(opened, &request.settings, Some(prompt));
        let thread =
            attendant::spawn(endpoint.core.clone(), prompted, alarms.clone()).map_err(failed)?;
        *endpoint.inner.thread.lock() = Some((Some(thread), alarms));
        endpoint.engine(Engine::stir);
        Ok(endpoint)
    }

    fn assemble(self, opened: Opened, settings: &Settings, prompt: Option<UnixStream>) -> Endpoint {
        let Opened { address, providers, .. } = opened;
        let first_session =
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |t| t.as_nanos() as u32);
        // The other half is the application's.
        let descriptors =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 2);
        let budget = Budget { connections: settings.connections, descriptors };
        let locked = Locked {
            engine: Engine::new(
                address.id(),
                providers,
                settings.unexpected,
                budget,
                first_session,
            ),
            sleepers: Vec::new(),
            calls: 0,
            attended: false,
            auto_progress: self.auto_progress,
        };
        let process = std::process::id();
        let name = self.name.unwrap_or_else(|| format!("process {process}"));
        // Only a progress thread keeps watch.
        let sentry = prompt.as_ref().map(|_| Sentry::new(&name, address.id(), settings));
        let core = Core {
            // SAFETY: promised to `serialized`.
            locked: unsafe { BiasedLock::new(locked, self.serialized) },
            polls: 0.into(),
            activity: 0.into(),
            overdue: false.into(),
            handed_over: false.into(),
            stopping: false.into(),
            crowded: self.crowded.into(),
            prompt,
            sentry: sentry.unwrap_or_default().into(),
        };
        let core = Arc::new(core);
        let inner = Arc::new(Inner {
            core: core.clone(),
            address,
            name,
            prints_stats: settings.stats,
            signals: 0.into(),
            signalled: false.into(),
            descriptor: Default::default(),
            thread: None.into(),
            process,
        });
        Endpoint { inner, core }
    }
}
