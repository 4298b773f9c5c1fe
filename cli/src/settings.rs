//! The settings that a launcher passes on to its ranks.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

use anyhow::Result;
use tagwire::Settings;

/// Environment variables, by name.
pub type Variables = BTreeMap<String, OsString>;

/// The `TAGWIRE_*` variables of the environment. They, and those among `overrides`, are checked
/// here so that a mistake is reported once and not by every rank.
pub fn checked(overrides: impl IntoIterator<Item = (String, OsString)>) -> Result<Variables> {
    let ours = |(name, _): &(String, OsString)| {
        name.starts_with("TAGWIRE_") && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    };
    let inherited =
        env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let inherited: Variables = inherited.filter(ours).collect();

    let mut settings = Settings::default();
    for (name, value) in inherited.clone().into_iter().chain(overrides.into_iter().filter(ours)) {
        if Settings::TABLE.iter().any(|setting| setting.name == name) {
            settings.set(&name, &value.to_string_lossy())?;
        } else {
            warn_of(&name);
        }
    }
    Ok(inherited)
}

pub fn warn_of(unknown: &str) {
    eprintln!("tagwire: warning: {unknown} is not a setting; {}", correction(unknown));
}

/// What to do about a variable that is not a setting.
pub fn correction(unknown: &str) -> String {
    const MOST_TYPOS: usize = 3;
    let distances =
        Settings::TABLE.iter().map(|it| (strsim::osa_distance(unknown, it.name), it.name));
    match distances.min().filter(|&(typos, _)| typos <= MOST_TYPOS) {
        Some((_, name)) => format!("rename it {name}, if that was meant"),
        None => "pick one of those that `tagwire info` lists".into(),
    }
}
