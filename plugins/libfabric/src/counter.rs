//! Counters. Each sums one of tagwire's for every binding to an endpoint.

use std::{
    ffi::c_int,
    panic::{AssertUnwindSafe, catch_unwind},
};

use tagwire::{Endpoint, Events, Unit};

use crate::{
    abi::{CntrAttr, Context},
    domain::Objects,
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, Out, absent, table, timeout},
    wait::{self, Bell},
};

const SUCCESSES: usize = 0;
const ERRORS: usize = 1;

pub struct Counter {
    unit: Unit,
    /// By the index of the endpoint.
    parts: Vec<(usize, tagwire::Counter)>,
    /// What the program has added, and what endpoints had counted when they closed.
    base: [u64; 2],
    last_read: [u64; 2],
}

impl Counter {
    pub fn bind(&mut self, index: usize, endpoint: &Endpoint, flags: u64) -> Outcome {
        let table = [
            (fi::SEND, Events::SEND),
            (fi::RECV, Events::RECV),
            (fi::READ, Events::READ),
            (fi::WRITE, Events::WRITE),
            (fi::REMOTE_READ, Events::REMOTE_READ),
            (fi::REMOTE_WRITE, Events::REMOTE_WRITE),
        ];
        let events: Events =
            table.iter().filter(|(flag, _)| flags & flag != 0).map(|row| row.1).collect();
        Errno::BAD_FLAGS.unless(events.iter().count() == flags.count_ones() as usize)?;
        self.parts.push((index, endpoint.counter(events, self.unit)));
        Ok(())
    }

    pub fn unbind(&mut self, index: usize) {
        for (_, part) in self.parts.extract_if(.., |(ep, _)| *ep == index) {
            self.base[SUCCESSES] = self.base[SUCCESSES].wrapping_add(part.read());
            self.base[ERRORS] = self.base[ERRORS].wrapping_add(part.errors());
        }
    }

    fn value(&self, which: usize) -> u64 {
        let parts = self.parts.iter().map(|(_, part)| match which {
            SUCCESSES => part.read(),
            _ => part.errors(),
        });
        parts.fold(self.base[which], u64::wrapping_add)
    }

    /// A program that never reads the errors is told of each change in them once.
    pub fn is_as_last_read(&mut self) -> bool {
        let now = [SUCCESSES, ERRORS].map(|which| self.value(which));
        std::mem::replace(&mut self.last_read, now) == now
    }
}

fn look(all: &mut Objects, index: usize, which: usize) -> u64 {
    all.progress();
    let counter = &mut all.counters[index];
    counter.last_read[which] = counter.value(which);
    counter.last_read[which]
}

extern "C" fn read<const WHICH: usize>(counter: &Handle) -> u64 {
    let read = || counter.domain().with(|all| look(all, counter.index, WHICH));
    // There is no way to fail, and a value that never grew would hang the program.
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| std::process::abort())
}

fn change(handle: &Handle, which: usize, amount: impl FnOnce(&Counter) -> u64) -> Outcome {
    handle.domain().with(|all| {
        let counter = &mut all.counters[handle.index];
        counter.base[which] = counter.base[which].wrapping_add(amount(counter));
        handle.bell.iter().for_each(|bell| bell.ring());
    });
    Ok(())
}

calls! {
    pub fn open(domain: &Handle, attr: &CntrAttr, out: Out, context: Context) -> c_int {
        let units = [Unit::Completions, Unit::Bytes];
        let unit = *units.get(attr.events as usize).ok_or(Errno::NOT_IMPLEMENTED)?;
        let bell = Bell::for_object(attr.wait_obj)?;
        let counter = Counter { unit, parts: Vec::new(), base: [0; 2], last_read: [0; 2] };
        let index = domain.domain().with(|all| all.counters.insert(counter));
        let calls =
            table![read::<SUCCESSES>, read::<ERRORS>, add, set, await_value, add_errors, set_errors];
        Handle::new(fi::CLASS_CNTR, context, &[table![close, absent, wait::control, absent], calls])
            .within(domain.domain(), index)
            .with_bell(bell)
            .deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close(handle, |handle| {
            handle.domain().with(|all| {
                Errno::BUSY.unless(all.counters[handle.index].parts.is_empty())?;
                all.counters.remove(handle.index);
                Ok(())
            })
        })
    }

    fn add(counter: &Handle, amount: u64) -> c_int {
        change(counter, SUCCESSES, |_| amount)
    }

    fn add_errors(counter: &Handle, amount: u64) -> c_int {
        change(counter, ERRORS, |_| amount)
    }

    fn set(counter: &Handle, value: u64) -> c_int {
        change(counter, SUCCESSES, |now| value.wrapping_sub(now.value(SUCCESSES)))
    }

    fn set_errors(counter: &Handle, value: u64) -> c_int {
        change(counter, ERRORS, |now| value.wrapping_sub(now.value(ERRORS)))
    }

    /// Errors count as new until the program has seen them, so that none leaves it waiting.
    fn await_value(counter: &Handle, threshold: u64, limit: c_int) -> c_int {
        let answer = wait::block(counter, timeout(limit), |all| {
            if look(all, counter.index, SUCCESSES) >= threshold {
                return Some(Ok(()));
            }
            let known = all.counters[counter.index].last_read[ERRORS];
            (look(all, counter.index, ERRORS) != known).then_some(Err(Errno::ERROR_AVAILABLE))
        });
        answer?.unwrap_or(Err(Errno::TIMED_OUT))
    }
}
