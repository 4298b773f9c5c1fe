//! Taking a run of short messages from a ring, with all that they share looked up once.

use super::{
    arrival::describe,
    credit::charge,
    records::{Message, Recv},
    state::{Queues, State},
    wire,
};
use crate::{
    copy::copy_short,
    provider::{
        Link,
        contract::{Ring, Slot},
    },
    tag::Format,
};

/// The most messages of one run, so that other links get their turn.
const RUN: usize = 64;

impl State {
    /// Does with each message what [`Self::on_eager`] would, and stops at any that needs more. Also
    /// stops with the last posted receive, as the next can take its message without holding it.
    #[inline(never)]
    pub(super) fn take_run(
        &mut self,
        link: Link,
        slot: Slot,
        format: Format,
        ring: &mut impl Ring,
    ) -> usize {
        let contact = &mut self.contacts[slot];
        if contact.session.inlet.plain_link() != link || self.reports.counts_messages {
            return 0;
        }
        let (source, credit) = (contact.source, &mut contact.session.credit);
        let Queues { posted, unexpected } = &mut self.queues[format as usize];
        let entries = &mut self.reports.queue;
        let limit = RUN.min(credit.silent_refunds(charge(0)));
        let (mut taken, mut held) = (0, 0);
        while taken < limit {
            let sated = ring.offer_short(
                #[inline(always)]
                |header, body| {
                    (header.kind == wire::EAGER && header.detail[0] == format as u8)
                        .then_some(())?;
                    let (envelope, mut label) = describe(slot, header, body.len());
                    label.tag.format = format;
                    let Some(index) = posted.find(&envelope) else {
                        credit.hold(charge(0)).then_some(())?;
                        Message::hold_short(unexpected, envelope, header, body);
                        held += 1;
                        return Some(false);
                    };
                    let recv: Recv = *posted.get_mut(index)?;
                    let start = recv.plain_start(body.len())?;
                    posted.remove(index);
                    // SAFETY: a posted receive's buffer is valid, and the short message fits.
                    unsafe { copy_short(body.as_ptr(), start, body.len()) };
                    entries.push(label.entry(recv.context, source, body.len()));
                    Some(posted.is_empty())
                },
            );
            taken += usize::from(sated.is_some());
            if sated != Some(false) {
                break;
            }
        }
        credit.refund_unchecked((taken - held) * charge(0));
        contact.session.inlet.count_plainly(taken);
        contact.messages += held as u32;
        self.message_held |= held > 0;
        self.count_received(link, taken);
        taken
    }
}
