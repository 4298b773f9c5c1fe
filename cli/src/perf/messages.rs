//! The two-sided tests. Each message's first and last bytes are written anew, and checked.

use std::mem::take;
use std::thread;

use anyhow::{Result, ensure};
use futures_lite::future::block_on;
use tagwire::Group;

use super::{Case, IDLE, Mode, Work};

const DATA: u64 = 0;
pub const CONTROL: u64 = 1;

/// Whole words where they fit, as a program's numbers are.
pub fn stamp(buffer: &mut [u8], number: u64) {
    let word = [number as u8; 8];
    if let Some(last) = buffer.len().checked_sub(word.len()) {
        buffer[..word.len()].copy_from_slice(&word);
        buffer[last..].copy_from_slice(&word);
    } else if let Some(last) = buffer.len().checked_sub(1) {
        (buffer[0], buffer[last]) = (number as u8, number as u8);
    }
}

pub fn check(buffer: &[u8], number: u64) -> Result<()> {
    let right = |byte: Option<&u8>| byte.is_none_or(|&byte| byte == number as u8);
    ensure!(right(buffer.first()) && right(buffer.last()), "operation {number} had the wrong data");
    Ok(())
}

/// One rank's end of the pair, with its buffer.
struct End<'a> {
    pair: &'a Group,
    other: usize,
    buffer: Vec<u8>,
}

impl<'a> End<'a> {
    fn new(pair: &'a Group, case: Case) -> Self {
        Self { pair, other: 1 - pair.rank(), buffer: vec![1; case.bytes] }
    }

    #[inline(always)]
    fn step(&mut self, sends: bool, number: u64) -> Result<()> {
        if sends {
            stamp(&mut self.buffer, number);
            return Ok(self.pair.send(self.other, DATA, &self.buffer)?);
        }
        self.pair.recv(self.other, DATA, &mut self.buffer)?;
        check(&self.buffer, number)
    }

    async fn steps_async(&mut self, count: u64, sends: impl Fn(u64) -> bool) -> Result<()> {
        let mut buffer = take(&mut self.buffer);
        for number in 0..count {
            if sends(number) {
                stamp(&mut buffer, number);
                buffer = self.pair.send_async(self.other, DATA, buffer).await?;
            } else {
                buffer = self.pair.recv_async(self.other, DATA, buffer).await?.1;
                check(&buffer, number)?;
            }
        }
        self.buffer = buffer;
        Ok(())
    }

    /// Takes `count` steps, sending in those that `sends` picks.
    fn steps(&mut self, mode: Mode, count: u64, sends: impl Fn(u64) -> bool) -> Result<()> {
        match mode {
            Mode::Blocking => (0..count).try_for_each(|number| self.step(sends(number), number)),
            Mode::Async => block_on(self.steps_async(count, sends)),
        }
    }
}

pub fn latency(pair: &Group, case: Case) -> Work<'_> {
    let (mut end, rank) = (End::new(pair, case), pair.rank() as u64);
    Box::new(move |count| end.steps(case.mode, 2 * count, |number| number % 2 == rank))
}

pub fn rate(pair: &Group, case: Case) -> Work<'_> {
    let (mut end, sends) = (End::new(pair, case), pair.rank() == 0);
    Box::new(move |count| {
        end.steps(case.mode, count, |_| sends)?;
        Ok(pair.barrier()?)
    })
}

pub fn idle(pair: &Group, case: Case) -> Work<'_> {
    let (mut end, sends) = (End::new(pair, case), pair.rank() == 1);
    Box::new(move |count| {
        (0..count).try_for_each(|_| {
            if sends {
                thread::sleep(IDLE);
            }
            end.steps(case.mode, 1, |_| sends)
        })
    })
}

pub fn bandwidth(pair: &Group, case: Case) -> Work<'_> {
    let in_flight = ((4 << 20) / case.bytes.max(1)).clamp(2, 64);
    let mut buffers = vec![vec![1; case.bytes]; in_flight];
    Box::new(move |count| {
        for first in (0..count).step_by(in_flight) {
            let batch = &mut buffers[..in_flight.min((count - first) as usize)];
            if pair.rank() == 0 {
                batch.iter_mut().zip(first..).for_each(|(buffer, number)| stamp(buffer, number));
            }
            match case.mode {
                Mode::Blocking => batch_in_scope(pair, batch)?,
                Mode::Async => block_on(batch_of_futures(pair, batch))?,
            }
            batch.iter().zip(first..).try_for_each(|(buffer, number)| check(buffer, number))?;
        }
        Ok(pair.barrier()?)
    })
}

fn batch_in_scope(pair: &Group, batch: &mut [Vec<u8>]) -> tagwire::Result<()> {
    pair.scope(|scope| {
        batch.iter_mut().try_for_each(|buffer| match pair.rank() {
            0 => pair.start_send(scope, 1, DATA, buffer).map(drop),
            _ => pair.start_recv(scope, 0, DATA, buffer).map(drop),
        })
    })
}

async fn batch_of_futures(pair: &Group, batch: &mut [Vec<u8>]) -> tagwire::Result<()> {
    if pair.rank() == 0 {
        let sends: Vec<_> = batch.iter_mut().map(|b| pair.send_async(1, DATA, take(b))).collect();
        for (send, buffer) in sends.into_iter().zip(batch) {
            *buffer = send.await?;
        }
    } else {
        let recvs: Vec<_> = batch.iter_mut().map(|b| pair.recv_async(0, DATA, take(b))).collect();
        for (recv, buffer) in recvs.into_iter().zip(batch) {
            *buffer = recv.await?.1;
        }
    }
    Ok(())
}
