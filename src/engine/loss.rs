//! The end of a session with a peer: failing what is pending and keeping what has arrived.

use hashbrown::HashSet;

use super::{
    contact::{Sought, Tie},
    records::{Destination, Message, Payload},
    state::State,
    wire,
};
use crate::{error::ErrorKind, provider::contract::Slot, tag::Format};

impl State {
    pub fn has_pending(&self, slot: Slot) -> bool {
        let session = &self.contacts[slot].session;
        session.opened > 0
            || !session.held.is_empty()
            || self
                .queues
                .iter()
                .any(|queues| queues.posted.iter().any(|(_, pattern, _)| pattern.source == slot))
            || self.inbound.iter().any(|(_, transfer)| {
                transfer.slot == slot && matches!(transfer.to, Destination::Recv { .. })
            })
    }

    /// Gives up the links and dials that `doomed` picks.
    pub fn cut_ties(&mut self, slot: Slot, doomed: impl Fn(&Tie) -> bool) {
        let session = &mut self.contacts[slot].session;
        session.routing.ties.retain(|tie| {
            if doomed(tie) {
                self.cut_links.push(tie.link);
                self.census.remove(tie.link);
                session.inlet.forget(tie.link);
                if tie.striped && tie.link != session.outlet.link() {
                    session.outlet.lose_stripes();
                    session.routing.changed = true;
                }
            }
            !doomed(tie)
        });
    }

    /// Fails all that is pending with the peer. Its remaining links go to a fresh session.
    pub fn end_session(&mut self, slot: Slot, error: ErrorKind) {
        tracing::debug!(slot, ?error, why = ?self.contacts[slot].trouble, "session ends");
        self.end_loans(slot);
        self.fail_operations(slot, error);
        self.keep_whole_messages(slot, error);
        self.fail_transfers(slot, error);
        self.regions.forget_peer(slot);
        self.bank_tally(slot);
        if self.contacts[slot].sought == Sought::Yes && error != ErrorKind::Cancelled {
            self.contacts[slot].sought = Sought::InVain(error);
            // It is news to a sleeping prober.
            self.message_held = true;
        }

        let mut session = self.new_session();
        let old = &mut self.contacts[slot].session;
        old.credit.close(&mut self.pool);
        session.routing.ties = std::mem::take(&mut old.routing.ties);
        session.routing.provider = old.routing.provider;
        session.latest_peer_number = old.latest_peer_number;
        session.routing.changed = !session.routing.ties.is_empty();
        *old = session;
        self.list(slot);
        self.release_if_unused(slot);
    }

    /// Forgets a stranger, unless an entry has yet to name it.
    pub fn release_if_unused(&mut self, slot: Slot) {
        if !self.deferred.iter().any(|&index| self.inbound[index as usize].slot == slot) {
            self.contacts.release_if_unused(slot, &mut self.pool);
        }
    }

    /// Credits the traffic so far to the provider that carried it.
    pub fn bank_tally(&mut self, slot: Slot) {
        let session = &mut self.contacts[slot].session;
        if session.outlet.started() {
            self.tallies[usize::from(session.routing.provider)] +=
                std::mem::take(&mut session.tally);
        }
    }

    fn fail_operations(&mut self, slot: Slot, error: ErrorKind) {
        let session = &self.contacts[slot].session;
        if session.opened > 0 || !session.held.is_empty() || !session.bulk.is_empty() {
            let theirs = self.outbound.iter().filter(|(_, operation)| operation.slot == slot);
            for id in theirs.map(|(id, _)| id as u32).collect::<Vec<_>>() {
                self.finish(id, Some(error));
            }
        }
        if self.contacts[slot].peer.is_none() {
            return;
        }
        for format in Format::ALL {
            let theirs =
                self.queues(format).posted.iter().filter(|(_, pattern, _)| pattern.source == slot);
            for index in theirs.map(|(index, ..)| index).collect::<Vec<_>>() {
                self.withdraw(format, index, error);
            }
        }
    }

    /// A message that arrived whole stays receivable. One that did not was never sent, as far as
    /// matching goes, unless a later one would then pass for it: it stays to fail its receive.
    fn keep_whole_messages(&mut self, slot: Slot, error: ErrorKind) {
        if self.contacts[slot].messages == 0 {
            return;
        }
        let Self { queues, claimed, inbound, pool, contacts, .. } = self;
        let mut detach = |message: &mut Message| {
            if !std::mem::replace(&mut message.pooled, true) {
                pool.take(message.charge as usize);
            }
            let transfer = match message.payload {
                Payload::Streaming(index) => Some(&mut inbound[index as usize]),
                Payload::Announced(_) => None,
                Payload::Lost(_) => return false,
                _ => return true,
            };
            let whole = transfer.and_then(|transfer| match &mut transfer.to {
                Destination::Staging(bytes) if bytes.len() == message.len => {
                    Some(std::mem::take(bytes))
                }
                _ => None,
            });
            let kept = whole.is_some();
            message.payload = whole.map_or(Payload::Lost(error), Payload::Staged);
            kept
        };
        for (_, (_, _, message)) in
            claimed.iter_mut().filter(|(_, (_, envelope, _))| envelope.source == slot)
        {
            detach(message);
        }
        let mut freed = 0;
        for unexpected in queues.iter_mut().map(|queues| &mut queues.unexpected) {
            let theirs = unexpected.iter().filter(|(_, envelope, _)| envelope.source == slot);
            let theirs: Vec<_> = theirs.map(|(index, it, _)| (index, it.group)).collect();
            let mut followed = HashSet::new();
            for (index, group) in theirs.into_iter().rev() {
                if detach(unexpected.get_mut(index).expect("just listed")) {
                    followed.insert(group);
                } else if !followed.contains(&group) {
                    freed += unexpected.remove(index).1.charge as usize;
                    contacts[slot].messages -= 1;
                }
            }
        }
        pool.give(freed);
    }

    fn fail_transfers(&mut self, slot: Slot, error: ErrorKind) {
        let theirs = self.inbound.iter().filter(|(_, transfer)| transfer.slot == slot);
        for index in theirs.map(|(index, _)| index).collect::<Vec<_>>() {
            let transfer = &mut self.inbound[index];
            self.arriving.remove(&(slot, transfer.id));
            // It waits only for the caller's thread to unpack it.
            let undelivered =
                transfer.complete() && matches!(transfer.to, Destination::Recv { .. });
            if undelivered && error != ErrorKind::Cancelled {
                transfer.flags &= !(wire::ON_DELIVERY | wire::ON_MATCH);
                continue;
            }
            self.deferred.retain(|&deferred| deferred as usize != index);
            if let Destination::Recv { recv, label, .. } = self.inbound.remove(index).to {
                self.report_recv(&recv, self.failed_entry(&recv, &label, error));
            }
        }
    }
}
