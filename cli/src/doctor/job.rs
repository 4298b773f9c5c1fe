//! Under a launcher: each rank sends to the next over every network provider, and tells the first
//! how that went.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_lite::future::{self, FutureExt};
use serde_json::{Map, Value, json};
use tagwire::launch::Launch;
use tagwire::{Abilities, Address, Port, ProviderInfo, Settings};

use super::report::{Check, Findings, Report};
use super::trial::{self, PATIENCE};

/// Ranks may spend this long on their own checks before they meet.
const MEETING: Duration = Duration::from_secs(300);
/// Names the port that has every provider, and carries the results.
const RESULTS: &str = "results";
const NETWORK: &str = "check that the hosts share a network (TAGWIRE_IFACE) and that firewalls \
                       let TAGWIRE_PORTS through";

struct Card {
    findings: Findings,
    addresses: Value,
}

impl Card {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut card: Value = serde_json::from_slice(bytes).ok()?;
        let (host, checks) =
            (card["host"].as_str()?.into(), Check::all_from_json(&card["checks"])?);
        Some(Self { findings: Findings { host, checks }, addresses: card["addresses"].take() })
    }

    fn address(&self, port: &str) -> Option<Address> {
        self.addresses[port].as_str()?.parse().ok()
    }
}

fn to_json(checks: &[Check]) -> Value {
    checks.iter().map(Check::to_json).collect()
}

pub fn examine(
    launch: Launch,
    settings: Option<Settings>,
    working: &[ProviderInfo],
    mine: Findings,
) -> Result<Option<Report>> {
    let remote = working.iter().filter(|provider| provider.abilities.contains(Abilities::REMOTE));
    let open = |provider: &ProviderInfo| trial::open(settings.as_ref()?, provider.name).ok();
    let ports: Vec<_> = remote.filter_map(|one| Some((one.name, open(one)?))).collect();
    let results = settings.and_then(|settings| Port::open_with(settings, None).ok());

    let all =
        ports.iter().map(|(name, port)| (*name, port)).chain(results.iter().map(|p| (RESULTS, p)));
    let addresses: Map<_, _> =
        all.map(|(name, port)| (name.into(), port.address().to_string().into())).collect();
    let card =
        json!({ "host": mine.host, "checks": to_json(&mine.checks), "addresses": addresses });
    let rank = launch.rank();
    let roster = launch.exchange(card.to_string().as_bytes(), MEETING)?;
    let cards: Option<Vec<_>> = roster.values().iter().map(|card| Card::parse(card)).collect();
    let cards = cards.context("every rank must run `doctor` of the same tagwire")?;

    let checks = send_around(&ports, &cards, rank)?;
    if rank == 0 {
        return Ok(Some(gather(results.as_ref(), cards, checks)));
    }
    if let (Some(port), Some(first)) = (&results, cards[0].address(RESULTS)) {
        let (first, text) = (port.contact(&first)?, to_json(&checks).to_string().into_bytes());
        let sending = async { port.send_async(first, 0, text).await.map_err(|f| f.error.into()) };
        if trial::finish(vec![sending.boxed_local()], PATIENCE)[0].is_err() {
            port.forget(first)?;
            checks
                .iter()
                .filter(|check| !check.passed())
                .for_each(|c| anstream::eprint!("rank {rank}: {c}"));
        }
    }
    Ok(None)
}

fn send_around(ports: &[(&str, Port)], cards: &[Card], rank: usize) -> Result<Vec<Check>> {
    let (next, previous) = ((rank + 1) % cards.len(), (rank + cards.len() - 1) % cards.len());
    let there = format!("rank {next} on {}", cards[next].findings.host);
    let (mut checks, mut sent, mut tasks) = (Vec::new(), Vec::new(), Vec::new());
    let mut receives = Vec::new();
    for (name, port) in ports {
        let check = format!("{name} between ranks");
        if let Some(from) = cards[previous].address(name) {
            receives.push((check.clone(), trial::receive_from(port, &from)?));
        }
        let Some(to) = cards[next].address(name) else {
            let advice = "see that rank's checks, or expect a slower provider between the two";
            checks.push(Check::warning(&check, format!("{there} does not have it"), advice));
            continue;
        };
        let (contact, task) = trial::send_to(port, &to)?;
        sent.push((check, name, port, contact));
        tasks.push(task);
    }
    let (expected, receives): (Vec<_>, Vec<_>) = receives.into_iter().unzip();
    tasks.extend(receives);
    let mut outcomes = trial::finish(tasks, PATIENCE).into_iter();
    for ((check, name, port, contact), outcome) in sent.into_iter().zip(&mut outcomes) {
        checks.push(match outcome {
            Ok(()) => Check::ok(&check, format!("carries messages to {there}")),
            Err(why) => {
                port.forget(contact)?;
                let advice = format!("{NETWORK}; or leave {name} out of TAGWIRE_PROVIDERS");
                Check::failed(&check, format!("to {there}: {why}"), advice)
            }
        });
    }
    let missed = expected.iter().zip(outcomes).filter_map(|(check, outcome)| {
        Some(Check::failed(check, format!("from rank {previous}: {}", outcome.err()?), NETWORK))
    });
    checks.extend(missed);
    Ok(checks)
}

fn gather(results: Option<&Port>, cards: Vec<Card>, mine: Vec<Check>) -> Report {
    let hear = |card: &Card| -> trial::Task<'_, _> {
        let (Some(port), Some(from)) = (results, card.address(RESULTS)) else {
            return future::ready(Ok(Vec::new())).boxed_local();
        };
        Box::pin(async move {
            let (_, text) = port.recv_async::<u8>(port.contact(&from)?, 0).await?;
            Check::all_from_json(&serde_json::from_slice(&text)?).context("its results are damaged")
        })
    };
    let theirs = trial::finish(cards[1..].iter().map(hear).collect(), 2 * PATIENCE);
    let ranks = cards.into_iter().zip([Ok(mine)].into_iter().chain(theirs));
    let complete = |(Card { mut findings, .. }, heard): (Card, Result<Vec<Check>>)| {
        let unheard = |why| vec![Check::failed("report to rank 0", why, NETWORK)];
        findings.checks.extend(heard.unwrap_or_else(unheard));
        findings
    };
    Report(ranks.map(complete).collect())
}
