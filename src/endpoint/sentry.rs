//! When to print a hang report. It is asked twice a second, and never on a message's path.

use std::time::{Duration, Instant};

use super::signals::Listener;
use crate::{engine::Engine, settings::Settings};

#[derive(Default)]
pub struct Sentry {
    name: String,
    id: u64,
    listener: Option<Listener>,
    patience: Option<Duration>,
    /// The engine's count when it last changed.
    motion: u64,
    /// When that was; `None` once the lull has been reported.
    still_since: Option<Instant>,
}

impl Sentry {
    pub fn new(name: &str, id: u64, settings: &Settings) -> Self {
        Self {
            name: name.into(),
            id,
            listener: settings.report_signal.map(Listener::new),
            patience: settings.report_after,
            motion: 0,
            still_since: Some(Instant::now()),
        }
    }

    pub fn stand_down(&mut self) {
        *self = Self::default();
    }

    /// Whether it needs a look at the engine.
    pub fn is_alert(&self) -> bool {
        self.patience.is_some() || self.listener.as_ref().is_some_and(Listener::has_news)
    }

    /// The report, if one is due.
    pub fn report(&mut self, engine: &Engine) -> Option<String> {
        let occasion = match self.listener.as_mut().is_some_and(Listener::take_news) {
            true => "asked for by a signal".into(),
            false => format!("nothing sent or received for {:?}", self.new_lull(engine.motion())?),
        };
        let mut lines = engine.pending();
        if lines.is_empty() {
            lines.push("no receive is posted, no message is held and no send is pending".into());
        }
        let Self { name, id, .. } = self;
        let head = format!("tagwire {name}: hang report of endpoint {id:016x}, {occasion}\n");
        Some(lines.iter().fold(head, |all, line| all + &format!("tagwire {name}:   {line}\n")))
    }

    fn new_lull(&mut self, motion: u64) -> Option<Duration> {
        let patience = self.patience?;
        if std::mem::replace(&mut self.motion, motion) != motion {
            self.still_since = Some(Instant::now());
        }
        self.still_since.take_if(|since| since.elapsed() >= patience).map(|_| patience)
    }
}
