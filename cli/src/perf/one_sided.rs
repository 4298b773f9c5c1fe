//! The one-sided tests. Rank 0 works on rank 1's window, while rank 1 waits in a receive.

use std::mem::take;

use anyhow::{Result, ensure};
use futures_lite::future::block_on;
use tagwire::Group;
use tagwire::atomic::Op;

use super::messages::{check, stamp};
use super::{Case, Mode, Test, Work};

fn on_rank_0<'a>(pair: &Group, work: impl FnMut(u64) -> Result<()> + 'a) -> Work<'a> {
    // Rank 1 holds on to `work` as that keeps its window open.
    let (mut work, works) = (work, pair.rank() == 0);
    Box::new(move |count| if works { work(count) } else { Ok(()) })
}

pub fn copies(pair: &Group, case: Case) -> Result<Work<'_>> {
    let window = pair.window::<u8>(case.bytes)?;
    let mut buffer = vec![1; case.bytes];
    Ok(on_rank_0(pair, move |count| {
        stamp(&mut buffer, count);
        if case.test == Test::Get {
            window.put(1, 0, &buffer)?;
            stamp(&mut buffer, !count);
        }
        block_on(async {
            for _ in 0..count {
                match (case.test, case.mode) {
                    (Test::Put, Mode::Blocking) => window.put(1, 0, &buffer)?,
                    (Test::Put, Mode::Async) => {
                        buffer = window.put_async(1, 0, take(&mut buffer)).await?
                    }
                    (_, Mode::Blocking) => window.get(1, 0, &mut buffer)?,
                    (_, Mode::Async) => buffer = window.get_async(1, 0, take(&mut buffer)).await?,
                }
            }
            anyhow::Ok(())
        })?;
        if let (Test::Put, Some(last)) = (case.test, case.bytes.checked_sub(1)) {
            window.get(1, last, &mut buffer[last..])?;
        }
        check(&buffer, count)
    }))
}

pub fn fetch_add(pair: &Group, case: Case) -> Result<Work<'_>> {
    let len = case.bytes / size_of::<u64>();
    let window = pair.window::<u64>(len)?;
    let (ones, mut old, mut total) = (vec![1; len], vec![0; len], 0);
    Ok(on_rank_0(pair, move |count| {
        block_on(async {
            for _ in 0..count {
                match case.mode {
                    Mode::Blocking => window.fetch(1, 0, Op::Sum, &ones, &mut old)?,
                    Mode::Async => {
                        old = window.fetch_async(1, 0, Op::Sum, &ones, take(&mut old)).await?
                    }
                }
                ensure!(old.last().is_none_or(|&last| last == total), "sum {total} was wrong");
                total += 1;
            }
            Ok(())
        })
    }))
}

pub fn accumulate(pair: &Group, case: Case) -> Result<Work<'_>> {
    let len = case.bytes / size_of::<f32>();
    let window = pair.window::<f32>(len)?;
    let (ones, mut total) = (vec![1.0; len], 0u64);
    Ok(on_rank_0(pair, move |count| {
        block_on(async {
            for _ in 0..count {
                match case.mode {
                    Mode::Blocking => window.accumulate(1, 0, Op::Sum, &ones)?,
                    Mode::Async => window.accumulate_async(1, 0, Op::Sum, &ones).await?,
                }
            }
            // Adding one to a float stops having an effect here.
            total = (total + count).min(1 << f32::MANTISSA_DIGITS);
            ensure!(len == 0 || window.load(1, len - 1)? == total as f32, "the sum was wrong");
            Ok(())
        })
    }))
}
