//! `fi_cntr`.

use std::{
    ffi::c_int,
    panic::{AssertUnwindSafe, catch_unwind},
};

use tagwire::Unit;

use crate::{
    abi::{CntrAttr, Context},
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, Out, absent, table, timeout},
    objects::{Bell, Counter, ERRORS, Objects, SUCCESSES},
    wait,
};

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
        let index = domain.domain().with(|all| all.counters.insert(Counter::new(unit)));
        let calls =
            table![read::<SUCCESSES>, read::<ERRORS>, add, set, await_value, add_errors, set_errors];
        Handle::new(fi::CLASS_CNTR, context, &[table![close, absent, wait::control, absent], calls])
            .within(domain.domain(), index)
            .with_bell(bell)
            .deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close_within(handle, |all, index| {
            Errno::BUSY.unless(!all.counters[index].is_bound())?;
            all.counters.remove(index);
            Ok(())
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
