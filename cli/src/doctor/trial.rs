//! Real traffic over one provider at a time.

use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use futures_lite::future::{self, FutureExt};
use tagwire::{Address, Contact, Port, ProviderInfo, Settings};

use super::report::Check;

/// A message that goes at once, and one that goes by rendezvous or RDMA.
const SIZES: [usize; 2] = [8, 1 << 20];
/// Longer than the default `TAGWIRE_TIMEOUT`, whose errors say more than a timeout here can.
pub const PATIENCE: Duration = Duration::from_secs(45);

pub type Task<'a, T = ()> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// A port that has no other provider to fall back on.
pub fn open(settings: &Settings, provider: &str) -> Result<Port> {
    let mut settings = settings.clone();
    settings.set("TAGWIRE_PROVIDERS", provider)?;
    Ok(Port::open_with(settings, None)?)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(len / 251 + 1)[..len].to_vec()
}

pub fn send_to<'a>(port: &'a Port, to: &Address) -> Result<(Contact, Task<'a>)> {
    let to = port.contact(to)?;
    let task = async move {
        for len in SIZES {
            port.send_async(to, 0, pattern(len)).await.map_err(|failed| failed.error)?;
        }
        Ok(())
    };
    Ok((to, task.boxed_local()))
}

pub fn receive_from<'a>(port: &'a Port, from: &Address) -> Result<Task<'a>> {
    let from = port.contact(from)?;
    Ok(Box::pin(async move {
        for len in SIZES {
            let (_, bytes) = port.recv_async::<u8>(from, 0).await?;
            ensure!(bytes == pattern(len), "a message of {len} bytes arrived damaged");
        }
        Ok(())
    }))
}

/// Runs the tasks side by side, until all have ended or `patience` has.
pub fn finish<T>(mut tasks: Vec<Task<'_, T>>, patience: Duration) -> Vec<Result<T>> {
    let mut outcomes: Vec<_> = tasks.iter().map(|_| None).collect();
    let start = Instant::now();
    while outcomes.iter().any(Option::is_none) && start.elapsed() < patience {
        for (task, outcome) in tasks.iter_mut().zip(&mut outcomes).filter(|(_, o)| o.is_none()) {
            *outcome = future::block_on(future::poll_once(task));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    let late = || Err(anyhow!("nothing happened for {} seconds", patience.as_secs()));
    outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(late)).collect()
}

pub fn leave_out(provider: &str) -> String {
    format!(
        "correct the setting or the limit that this names, or else do without {provider} in TAGWIRE_PROVIDERS"
    )
}

/// Settings can insist on a provider that the trials have only skipped.
pub fn as_a_job_would(settings: &Settings) -> Check {
    const NAME: &str = "endpoint";
    match Port::open_with(settings.clone(), None) {
        Ok(_) => Check::ok(NAME, "one opens with these settings"),
        Err(why) => Check::failed(NAME, why, "correct or unset the setting that this names"),
    }
}

/// Sends between two endpoints of this process.
pub fn on_this_host(settings: &Settings, provider: &ProviderInfo) -> Check {
    let ProviderInfo { name, rejected, detail, .. } = provider;
    let attempt = || {
        let sender = open(settings, name)?;
        let other = (*name != "self").then(|| open(settings, name)).transpose()?;
        let receiver = other.as_ref().unwrap_or(&sender);
        let (contact, sending) = send_to(&sender, receiver.address())?;
        let receiving = receive_from(receiver, sender.address())?;
        let both = async { future::try_zip(sending, receiving).await.map(drop) };
        let outcome = finish(vec![both.boxed_local()], PATIENCE).remove(0);
        sender.forget(contact)?;
        outcome
    };
    let check = format!("provider {name}");
    match rejected {
        Some(why) if is_named(name) => Check::failed(&check, why, leave_out(name)),
        Some(why) => Check::skipped(&check, why),
        None => match attempt() {
            Ok(()) => Check::ok(&check, format!("carries messages: {detail}")),
            Err(why) => Check::failed(&check, why, leave_out(name)),
        },
    }
}

/// Whether the user has asked for this provider by name, so that its absence is a failure.
pub fn is_named(provider: &str) -> bool {
    let list = std::env::var("TAGWIRE_PROVIDERS").unwrap_or_default().to_lowercase();
    list.split(|c: char| !c.is_alphanumeric() && c != '-').any(|name| name == provider)
}
