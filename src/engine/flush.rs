//! Flushes. Every one-sided operation is answered, so a flush only has to count.

use super::{
    records::Flush,
    state::{Engine, State},
};
use crate::{
    completion::{Completion, Kind, Source},
    error::{ErrorKind, Result},
    operation::{Options, Peer, Posted},
    provider::contract::Slot,
};

impl State {
    #[inline(always)]
    pub fn one_sided_ended(&mut self, slot: Slot, serial: u64, error: Option<ErrorKind>) {
        self.one_sided -= 1;
        self.contacts[slot].session.one_sided -= 1;
        if error.is_some() || !self.flushes.is_empty() {
            self.count_towards_flushes(slot, serial, error);
        }
    }

    #[inline(never)]
    fn count_towards_flushes(&mut self, slot: Slot, serial: u64, error: Option<ErrorKind>) {
        let mut covered = false;
        let mut flushes = std::mem::take(&mut self.flushes);
        flushes.retain_mut(|flush| {
            if serial < flush.serial && flush.slot.is_none_or(|covered| covered == slot) {
                covered = true;
                flush.left -= 1;
                flush.error = flush.error.or(error);
            }
            if flush.left == 0 {
                self.reports.report(self.flush_entry(flush), flush.flags);
            }
            flush.left > 0
        });
        self.flushes = flushes;
        if let (Some(error), false) = (error, covered) {
            self.unflushed_failures.entry(slot).or_insert(error);
        }
    }

    fn flush_entry(&self, flush: &Flush) -> Completion {
        let source = flush.slot.map_or(Source::None, |slot| self.contacts[slot].source);
        Completion { error: flush.error, ..Completion::new(Kind::Flush, flush.context, source, 0) }
    }
}

impl Engine {
    pub fn flush(&mut self, peer: Option<Peer>, options: Options) -> Result<Posted> {
        let state = &mut self.state;
        state.check_open()?;
        let slot = peer.map(|peer| state.slot_of(peer)).transpose()?;
        let failures = &mut state.unflushed_failures;
        let (left, error) = match slot {
            Some(slot) => (state.contacts[slot].session.one_sided as usize, failures.remove(&slot)),
            None => (
                state.one_sided,
                failures.drain().min_by_key(|&(slot, _)| slot).map(|(_, error)| error),
            ),
        };
        let Options { context, flags, .. } = options;
        let flush = Flush { slot, serial: state.next_serial(), left, error, context, flags };
        let entry = state.flush_entry(&flush);
        match (left, error) {
            (0, None) => return Ok(state.reports.report_at_once(entry, flags)),
            (0, Some(_)) => state.reports.report(entry, flags),
            _ => state.flushes.push(flush),
        }
        Ok(Posted::Pending)
    }
}
