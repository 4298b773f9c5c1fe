//! What the checks found, as text and as JSON.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Ok,
    /// It does not apply here, or an earlier check is in its way.
    Skipped,
    /// Jobs will run, but perhaps slowly or not at scale.
    Warning,
    Failed,
}

impl Status {
    const ALL: [Self; 4] = [Self::Ok, Self::Skipped, Self::Warning, Self::Failed];

    /// Streams that are not terminals strip it.
    fn style(self) -> Style {
        match self {
            Self::Ok => AnsiColor::Green.on_default(),
            Self::Skipped => Style::new().dimmed(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Failed => AnsiColor::Red.on_default().bold(),
        }
    }

    fn name(self) -> &'static str {
        ["ok", "skipped", "warning", "failed"][self as usize]
    }
}

pub struct Check {
    name: String,
    status: Status,
    detail: String,
    advice: Option<String>,
}

impl Check {
    pub fn ok(name: &str, detail: impl Display) -> Self {
        Self { name: name.into(), status: Status::Ok, detail: detail.to_string(), advice: None }
    }

    pub fn skipped(name: &str, why: impl Display) -> Self {
        Self { status: Status::Skipped, ..Self::ok(name, why) }
    }

    pub fn warning(name: &str, detail: impl Display, advice: impl Display) -> Self {
        Self { status: Status::Warning, advice: Some(advice.to_string()), ..Self::ok(name, detail) }
    }

    pub fn failed(name: &str, detail: impl Display, advice: impl Display) -> Self {
        Self { status: Status::Failed, ..Self::warning(name, detail, advice) }
    }

    pub fn passed(&self) -> bool {
        self.status == Status::Ok
    }

    pub fn to_json(&self) -> Value {
        let Self { name, status, detail, advice } = self;
        json!({ "name": name, "status": status.name(), "detail": detail, "advice": advice })
    }

    pub fn all_from_json(list: &Value) -> Option<Vec<Self>> {
        let one = |check: &Value| {
            let text = |key| check[key].as_str().map(String::from);
            let status = Status::ALL.into_iter().find(|status| check["status"] == status.name())?;
            let (name, detail) = (text("name")?, text("detail")?);
            Some(Self { name, status, detail, advice: text("advice") })
        };
        list.as_array()?.iter().map(one).collect()
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = self.status.style();
        writeln!(f, "{style}{:8}{style:#} {:24} {}", self.status.name(), self.name, self.detail)?;
        match (self.status, &self.advice) {
            (Status::Warning, Some(advice)) => writeln!(f, "{:33} To fix it, {advice}.", ""),
            _ => Ok(()),
        }
    }
}

/// One rank's checks.
pub struct Findings {
    pub host: String,
    pub checks: Vec<Check>,
}

/// By rank.
pub struct Report(pub Vec<Findings>);

impl Report {
    /// The failure that is earliest in the checklist, with its rank: later ones tend to follow from it.
    pub fn first_failure(&self) -> Option<(usize, &Check)> {
        let failures = self.0.iter().enumerate().filter_map(|(rank, findings)| {
            let step = findings.checks.iter().position(|check| check.status == Status::Failed)?;
            Some((step, rank))
        });
        failures.min().map(|(step, rank)| (rank, &self.0[rank].checks[step]))
    }

    pub fn to_json(&self) -> Value {
        let ranks = self.0.iter().enumerate().map(|(rank, Findings { host, checks })| {
            let checks: Value = checks.iter().map(Check::to_json).collect();
            json!({ "rank": rank, "host": host, "checks": checks })
        });
        let failure = self.first_failure().map(|(rank, check)| {
            json!({ "rank": rank, "host": self.0[rank].host, "check": check.to_json() })
        });
        json!({ "ok": failure.is_none(), "first_failure": failure, "ranks": ranks.collect::<Value>() })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (rank, Findings { host, checks }) in self.0.iter().enumerate() {
            let notable = |check: &&Check| rank == 0 || check.advice.is_some();
            if self.0.len() > 1 && checks.iter().any(|check| notable(&check)) {
                writeln!(f, "Rank {rank}, on {host}")?;
            }
            checks.iter().filter(notable).try_for_each(|check| check.fmt(f))?;
        }
        let Some((rank, Check { name, detail, advice, .. })) = self.first_failure() else {
            return match self.0.len() {
                1 => writeln!(f, "\nNothing failed."),
                ranks => writeln!(f, "\nNothing failed on any of {ranks} ranks."),
            };
        };
        writeln!(f, "\nThe first failure is on {}, at \"{name}\": {detail}", self.0[rank].host)?;
        writeln!(f, "What to do: {}.", advice.as_deref().unwrap_or_default())
    }
}
