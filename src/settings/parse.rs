//! Readers for the kinds of value that settings take. The text is trimmed and in lower case.

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    time::Duration,
};

use super::{Advertised, ProviderName};
use crate::limits::MAX_NCCL_THREADS;

/// The items of a list, set apart by commas or spaces.
pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

pub(super) fn providers(text: &str) -> Option<Option<Vec<ProviderName>>> {
    if text == "all" {
        return Some(None);
    }
    let named = |item| ProviderName::ALL.iter().copied().find(|name| name.as_str() == item);
    let list: Vec<_> = items(text).map(named).collect::<Option<_>>()?;
    (!list.is_empty()).then_some(Some(list))
}

/// No names stand for all.
pub(super) fn names(text: &str) -> Option<Vec<String>> {
    let plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let names = items(text).filter(|_| text != "all");
    names.map(|name| plain(name).then(|| name.into())).collect()
}

/// A name as `fi_info` prints it, with any layers. tagwire's own would run over itself.
pub(super) fn libfabric_provider(text: &str) -> Option<Option<String>> {
    let plain = |layer: &str| layer.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let fine = text.split(';').all(|layer| plain(layer) && !["", "tagwire"].contains(&layer));
    fine.then(|| (text != "auto").then(|| text.into()))
}

pub(super) fn ports(text: &str) -> Option<Option<RangeInclusive<u16>>> {
    if text == "any" {
        return Some(None);
    }
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last).then_some(Some(first..=last))
}

pub(super) fn advertised(text: &str) -> Option<Option<Advertised>> {
    if text == "own" {
        return Some(None);
    }
    let (ip, port): (IpAddr, _) = match text.parse::<SocketAddr>() {
        Ok(place) => (place.ip(), Some(place.port())),
        Err(_) => (text.trim_matches(['[', ']']).parse().ok()?, None),
    };
    (!ip.is_unspecified() && port != Some(0))
        .then_some(Some(Advertised { ip: ip.to_canonical(), port }))
}

pub(super) fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

fn quantity(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    Some((number.trim().parse().ok()?, unit))
}

pub(super) fn size(text: &str) -> Option<usize> {
    let (number, unit) = quantity(text)?;
    let power = match unit {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        _ => return None,
    };
    let bytes = number * 1024f64.powi(power);
    (0.0..isize::MAX as f64).contains(&bytes).then_some(bytes as usize)
}

pub(super) fn time(text: &str) -> Option<Duration> {
    let (number, unit) = quantity(text)?;
    let seconds = match unit {
        "ms" => number / 1000.0,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => number,
        "m" | "min" | "mins" | "minute" | "minutes" => number * 60.0,
        "h" | "hour" | "hours" => number * 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(seconds).ok()
}

pub(super) fn quiet_time(text: &str) -> Option<Option<Duration>> {
    match text {
        "never" | "none" | "off" | "0" => Some(None),
        _ => time(text).filter(|time| time.as_secs() >= 1).map(Some),
    }
}

pub(super) fn signal(text: &str) -> Option<Option<libc::c_int>> {
    match text.strip_prefix("sig").unwrap_or(text) {
        "usr1" => Some(Some(libc::SIGUSR1)),
        "usr2" => Some(Some(libc::SIGUSR2)),
        "quit" => Some(Some(libc::SIGQUIT)),
        "none" | "off" | "0" => Some(None),
        _ => None,
    }
}

pub(super) fn nccl_threads(text: &str) -> Option<Option<usize>> {
    match text {
        "auto" => Some(None),
        _ => text.parse().ok().filter(|&threads| threads <= MAX_NCCL_THREADS).map(Some),
    }
}
