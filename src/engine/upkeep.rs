//! What the engine does about twice a second, as it has no clock to do it by.

use super::state::Engine;
use crate::provider::{Class, contract::Slot};

/// How many senders that were never inserted are checked on at each tick.
const STRANGERS: usize = 16;

impl Engine {
    /// About half a second, or more, has passed.
    #[cold]
    pub fn tick(&mut self) {
        if self.state.census.of(Class::Datagram) > 0 {
            self.check_on_peers();
        }
    }

    /// Nothing reports the death of a peer that is reached by datagrams, so ask after those that
    /// are waited for. Strangers get a turn too, or the dead ones would stay for ever.
    fn check_on_peers(&mut self) {
        let state = &mut self.state;
        let count = state.contacts.len();
        let swept = (state.swept..state.swept + STRANGERS).map(|at| (at % count) as Slot);
        state.swept = (state.swept + STRANGERS) % count;
        let receives = state.queues.iter().flat_map(|queues| queues.posted.iter());
        let awaited = (receives.map(|(_, pattern, _)| pattern.source))
            .chain(state.outbound.iter().map(|(_, operation)| operation.slot))
            .chain(state.inbound.iter().map(|(_, transfer)| transfer.slot))
            .chain(swept.filter(|&slot| state.contacts[slot].peer.is_none()));
        let mut last = Slot::MAX;
        for slot in awaited.filter(|&slot| (slot as usize) < count) {
            if std::mem::replace(&mut last, slot) != slot {
                let ties = state.contacts[slot].session.routing.ties.iter();
                ties.filter(|tie| tie.up).for_each(|tie| self.providers.expect(tie.link));
            }
        }
    }
}
