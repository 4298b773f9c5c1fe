//! Times the safe API between the two ranks of a group.

mod messages;
mod one_sided;
mod row;

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};
use tagwire::Group;

pub use row::Row;

const ROUNDS: u32 = 5;
/// How long the waiting rank waits in one operation of the idle test.
const IDLE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Test {
    /// Half a round trip
    Latency,
    /// Messages one way, with several in flight
    Bandwidth,
    /// Messages one way, a call at a time
    Rate,
    /// A put, until it is visible
    Put,
    /// A get
    Get,
    /// A fetching sum of 64-bit integers
    FetchAdd,
    /// A sum of 32-bit floats, until it is visible
    Accumulate,
    /// Waiting for a message; see the CPU column
    Idle,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// Blocking calls, and scopes
    Blocking,
    /// Futures
    Async,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub test: Test,
    pub mode: Mode,
    pub bytes: usize,
}

impl Test {
    /// The sizes to measure when `chosen` were asked for. Atomics need whole elements.
    pub fn sizes(self, chosen: &[usize]) -> Vec<usize> {
        let (usual, unit): (&[usize], usize) = match self {
            Self::Latency | Self::Put | Self::Get => (&[8, 1 << 10, 16 << 10, 256 << 10], 1),
            Self::Bandwidth => (&[4 << 10, 64 << 10, 1 << 20, 16 << 20], 1),
            Self::Rate => (&[8, 256], 1),
            Self::FetchAdd => (&[8, 1 << 10], 8),
            Self::Accumulate => (&[8, 1 << 10, 256 << 10], 4),
            Self::Idle => return vec![0],
        };
        let sizes = if chosen.is_empty() { usual } else { chosen };
        sizes.iter().map(|bytes| bytes.next_multiple_of(unit)).collect()
    }
}

/// Does this rank's part in some number of operations. Rank 0's lasts until all have ended.
type Work<'a> = Box<dyn FnMut(u64) -> Result<()> + 'a>;

/// The row is meaningful on rank 0, which keeps the time.
pub fn measure(pair: &Group, case: Case, time: Duration) -> Result<Row> {
    let mut work = match case.test {
        Test::Latency => messages::latency(pair, case),
        Test::Bandwidth => messages::bandwidth(pair, case),
        Test::Rate => messages::rate(pair, case),
        Test::Idle => messages::idle(pair, case),
        Test::Put | Test::Get => one_sided::copies(pair, case)?,
        Test::FetchAdd => one_sided::fetch_add(pair, case)?,
        Test::Accumulate => one_sided::accumulate(pair, case)?,
    };
    let mut rounds = Vec::new();
    let mut count = 1;
    let before = pair.stats();
    loop {
        // Rank 0 says how many operations the next round has; none ends the case.
        let mut next = [if rounds.len() < ROUNDS as usize { count } else { 0 }];
        if pair.rank() == 0 {
            pair.send(1, messages::CONTROL, &next)?;
        } else {
            pair.recv(0, messages::CONTROL, &mut next)?;
        }
        pair.barrier()?;
        if next == [0] {
            break;
        }
        let (start, cpu) = (Instant::now(), cpu_time());
        work(next[0])?;
        let (spent, cpu) = (start.elapsed(), cpu_time() - cpu);
        if pair.rank() == 0 && spent < time / (2 * ROUNDS) {
            // Too short to count, or only a slow start was counted.
            rounds.clear();
            count *= 2;
        } else if pair.rank() == 0 {
            rounds.push((spent.as_secs_f64() / count as f64, cpu.div_duration_f64(spent)));
        }
    }
    let median = |of: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<_> = rounds.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().unwrap_or_default()
    };
    let one_way = if case.test == Test::Latency { 0.5 } else { 1.0 };
    let sent = |all: &[tagwire::Traffic], name| {
        all.iter().find(|t| t.provider == name).map_or(0, |t| t.messages)
    };
    let busiest = pair.stats().into_iter().max_by_key(|t| t.messages - sent(&before, t.provider));
    let provider = busiest.map_or("", |traffic| traffic.provider);
    Ok(Row { case, provider, seconds: one_way * median(|r| r.0), cpu: median(|r| r.1) })
}

/// Of all the process's threads.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
