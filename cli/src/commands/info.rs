//! `tagwire info`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tagwire::{ProviderInfo, Settings, limits};

use crate::ompi::builds::{self, Build};

/// List the providers, their limits and the settings
#[derive(clap::Args)]
pub struct Info {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const BOLD: anstyle::Style = anstyle::Style::new().bold();

/// Name, value and meaning.
const LIMITS: [(&str, u64, &str); 7] = [
    ("max_message", limits::MAX_MESSAGE as _, "bytes in a message"),
    ("max_inject", limits::MAX_INJECT as _, "bytes in an injected message"),
    ("max_segments", limits::MAX_SEGMENTS as _, "segments in a vectored buffer"),
    ("max_group", limits::MAX_GROUP as _, "highest group number"),
    ("max_peers", limits::MAX_PEERS as _, "peers of an endpoint"),
    ("max_pending", limits::MAX_PENDING as _, "operations pending at an endpoint"),
    ("max_atomic_bytes", limits::MAX_ATOMIC_BYTES as _, "bytes in an atomic operation"),
];

impl Info {
    pub fn run(self) -> Result<ExitCode> {
        let settings = Settings::from_env()?;
        settings.unknown().iter().for_each(|name| crate::settings::warn_of(name));
        let providers = tagwire::providers(&settings)?;
        let mut out = crate::terminal::stdout();
        if self.json {
            writeln!(out, "{:#}", as_json(&providers))?;
        } else {
            write_text(&mut out, &providers)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn abilities(provider: &ProviderInfo) -> Vec<String> {
    provider.abilities.iter_names().map(|(name, _)| name.to_lowercase()).collect()
}

fn write_text(out: &mut impl Write, providers: &[ProviderInfo]) -> io::Result<()> {
    writeln!(out, "tagwire {}\n\n{BOLD}Providers{BOLD:#}", env!("CARGO_PKG_VERSION"))?;
    for provider @ ProviderInfo { name, rejected, detail, .. } in providers {
        match rejected {
            None => {
                writeln!(out, "  {name:8} on   {:22} {detail}", abilities(provider).join(", "))?
            }
            Some(reason) => writeln!(out, "  {name:8} off  {reason}")?,
        }
    }
    writeln!(out, "\n{BOLD}Limits, on every provider{BOLD:#}")?;
    for (name, value, meaning) in LIMITS {
        writeln!(out, "  {name:17} {value:>20}  {meaning}")?;
    }
    writeln!(out, "\n{BOLD}Settings{BOLD:#}")?;
    for setting in Settings::TABLE {
        match std::env::var(setting.name) {
            Ok(value) => writeln!(out, "  {}={}", setting.name, value.trim())?,
            Err(_) => writeln!(out, "  {} (default: {})", setting.name, setting.default)?,
        }
        writeln!(out, "      {}\n      Values: {}", setting.meaning, setting.values)?;
    }
    writeln!(out, "\n{BOLD}Builds of the Open MPI components{BOLD:#}")?;
    let builds = builds::all();
    builds.iter().try_for_each(|build| writeln!(out, "  {}", build.name()))?;
    if builds.is_empty() {
        writeln!(out, "  none; `tagwire build` makes one")?;
    }
    Ok(())
}

fn as_json(providers: &[ProviderInfo]) -> Value {
    let providers = providers.iter().map(|provider| {
        json!({
            "name": provider.name,
            "available": provider.rejected.is_none(),
            "rejected": provider.rejected,
            "detail": provider.detail,
            "abilities": abilities(provider),
        })
    });
    let limits = LIMITS.iter().map(|&(name, value, _)| (name.to_owned(), value.into()));
    let settings = Settings::TABLE.iter().map(|setting| {
        json!({
            "name": setting.name,
            "value": std::env::var(setting.name).ok(),
            "default": setting.default,
            "values": setting.values,
            "meaning": setting.meaning,
        })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "providers": providers.collect::<Value>(),
        "limits": limits.collect::<Map<_, _>>(),
        "settings": settings.collect::<Value>(),
        "open_mpi_builds": builds::all().iter().map(Build::name).collect::<Value>(),
    })
}
