//! Runs a job within the test's process.

use std::future::Future;
use std::panic::resume_unwind;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tagwire::{ErrorKind, Group, Result, Settings};

/// More bytes than any provider sends before the receive is posted.
pub const LARGE: usize = 3 << 20;

pub fn settings(provider: &str) -> Settings {
    let mut settings = Settings::default();
    settings.set("TAGWIRE_PROVIDERS", provider).unwrap();
    settings.set("TAGWIRE_IFACE", "lo").unwrap();
    settings
}

/// Runs `test` for each provider, under a deadline.
pub fn on_each_provider(test: impl Fn(&'static str) -> Result<()> + Send + Sync + 'static) {
    let test = Arc::new(test);
    for provider in ["shm", "tcp"] {
        let (test, (running, ended)) = (test.clone(), mpsc::channel::<()>());
        let thread = thread::spawn(move || (test(provider), running).0);
        let waited = ended.recv_timeout(Duration::from_secs(120));
        assert_ne!(waited, Err(mpsc::RecvTimeoutError::Timeout), "it hangs over {provider}");
        let outcome = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        outcome.unwrap_or_else(|error| panic!("over {provider}: {error:?}"));
    }
}

/// Runs `rank` on `size` ranks, for each provider.
pub fn job(size: usize, rank: impl Fn(Group) -> Result<()> + Send + Sync + 'static) {
    on_each_provider(move |provider| {
        let (cards, all_in) = (Mutex::new(vec![Vec::new(); size]), Barrier::new(size));
        let run = |number: usize| {
            let world = tagwire::join_by(settings(provider), number, |card| {
                cards.lock().unwrap()[number] = card.to_vec();
                all_in.wait();
                Ok(cards.lock().unwrap().clone())
            })?;
            world.barrier()?;
            let used: Vec<_> = world.stats().into_iter().filter(|t| t.messages > 0).collect();
            assert!(size == 1 || used.iter().map(|traffic| traffic.provider).eq([provider]));
            rank(world)
        };
        thread::scope(|scope| {
            for number in 0..size {
                scope.spawn(move || {
                    run(number).unwrap_or_else(|e| panic!("{provider}, rank {number}: {e:?}"))
                });
            }
        });
        Ok(())
    });
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|index| (index + seed) as u8).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

#[track_caller]
pub fn kind<T, E: Into<tagwire::Error>>(outcome: Result<T, E>) -> ErrorKind {
    outcome.err().expect("it should fail").into().kind()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    smol::future::block_on(future)
}
