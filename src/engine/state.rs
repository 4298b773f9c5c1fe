//! The engine's data. Each sibling module adds the methods for one part of the protocol.

use std::hint::cold_path;

use hashbrown::{HashMap, HashSet};
use slab::Slab;

use super::{
    budget::Census,
    contact::{Contacts, Tally},
    credit::Pool,
    loans::Rdma,
    records::{Flush, Inbound, Message, MultiRecv, Outbound, Recv},
    regions::Regions,
    reports::Reports,
    sizes::Sizes,
    staging::Staging,
    table::Table,
};
use crate::{
    error::ErrorKind,
    frame::{Body, Header},
    matching::{Envelope, Posted, Unexpected},
    provider::{
        Link, Providers,
        contract::{Slot, WayBack},
    },
    tag::Format,
};

/// The matcher for one tag format.
#[derive(Default)]
pub struct Queues {
    pub posted: Posted<Recv>,
    pub unexpected: Unexpected<Message>,
}

/// Everything but the providers, so that a provider can call into it while being polled.
#[derive(Default)]
pub struct State {
    pub id: u64,
    pub table: Table,
    pub contacts: Contacts,
    pub queues: [Queues; 4],
    pub claimed: Slab<(Format, Envelope, Message)>,
    pub multi: Slab<MultiRecv>,
    pub outbound: Slab<Outbound>,
    pub inbound: Slab<Inbound>,
    /// Inbound transfers that still expect bytes, by sender and the sender's id for them.
    pub arriving: HashMap<(Slot, u32), u32>,
    /// Inbound transfers holding bytes that only the caller may unpack.
    pub deferred: Vec<u32>,
    pub flushes: Vec<Flush>,
    /// One-sided operations pending with any peer.
    pub one_sided: usize,
    /// Failures of one-sided operations that no flush has reported.
    pub unflushed_failures: HashMap<Slot, ErrorKind>,
    /// What hang reports call peers.
    pub labels: HashMap<Slot, Box<str>>,
    pub regions: Regions,
    pub rdma: Rdma,
    pub reports: Reports,
    pub pool: Pool,
    pub staging: Staging,
    pub sizes: Sizes,
    /// Peers that have frames to push or a routing decision to make.
    pub agenda: Vec<Slot>,
    /// Links to close once no provider is being polled.
    pub cut_links: Vec<Link>,
    pub census: Census,
    /// The slot that upkeep looks at next.
    pub swept: usize,
    /// The peers whose messages were looked for in vain since the last tick.
    pub sought: HashSet<Slot>,
    /// What ended sessions and earlier links carried, by provider.
    pub tallies: Vec<Tally>,
    /// The messages and one-sided requests that each provider has brought.
    pub received: [u64; 8],
    /// Numbers operations in posting order.
    pub serial: u64,
    pub last_session: u32,
    pub scratch: Vec<u8>,
    /// The provider that is being polled.
    pub polling: u8,
    /// The last frame took the last posted receive of its format, or ended the last operation.
    pub sated: bool,
    /// Work may have appeared that cannot wait for the application's next call.
    pub stirred: bool,
    /// The progress thread is driving the engine.
    pub on_thread: bool,
    /// The progress thread has met work that only the caller may do.
    pub caller_needed: bool,
    /// A message has gone unexpected since sleepers were last told.
    pub message_held: bool,
    pub closing: bool,
}

/// The protocol engine with its providers. It does no I/O of its own and reads no clock.
pub struct Engine {
    pub(super) providers: Providers,
    pub(super) state: State,
}

impl State {
    #[inline(always)]
    pub fn queues(&mut self, format: Format) -> &mut Queues {
        &mut self.queues[format as usize]
    }

    #[inline(always)]
    pub fn count_received(&mut self, link: Link, count: usize) {
        self.received[usize::from(link.provider()) % self.received.len()] += count as u64;
    }

    #[inline(always)]
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Has the peer served at the end of the next poll.
    #[inline]
    pub fn list(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.contacts[slot].listed, true) {
            self.agenda.push(slot);
        }
        self.stirred = true;
    }

    /// Queues a frame on the peer's lane.
    pub fn enqueue(&mut self, slot: Slot, header: &Header, body: &Body<'_>) {
        self.contacts[slot].session.outlet.queue(header, body);
        self.list(slot);
    }

    /// Queues a frame that has no body.
    pub fn tell(&mut self, slot: Slot, header: &Header) {
        self.enqueue(slot, header, &Body::of(&[]));
    }

    /// Queues a frame that ends an operation of the peer's, and so must go out before closing.
    pub fn answer(&mut self, slot: Slot, header: &Header, body: &[u8]) {
        self.enqueue(slot, header, &Body::of(body));
        self.contacts[slot].session.outlet.owes = true;
    }

    /// Answers a frame that came on `link`, there and then if nothing is ahead in the lane.
    #[inline(always)]
    pub fn answer_soon(
        &mut self,
        (slot, link, back): (Slot, Link, &mut impl WayBack),
        header: Header,
        body: &[u8],
    ) {
        if !self.contacts[slot].session.outlet.express_back(link, back, header, body) {
            cold_path();
            self.answer(slot, &{ header }, body);
        }
    }
}

impl Engine {
    /// Hands a frame to the provider if the lane is clear, and returns whether it did.
    #[inline(always)]
    pub(super) fn express(&mut self, slot: Slot, header: &Header, body: &Body<'_>) -> bool {
        let outlet = &mut self.state.contacts[slot].session.outlet;
        outlet.express(&mut self.providers, header, body)
    }

    /// Sends a frame whose body is at most `MIN_BODY`, now or as soon as it can go.
    #[inline]
    pub(super) fn transmit(&mut self, slot: Slot, header: &Header, body: &Body<'_>) {
        if !self.express(slot, header, body) {
            self.state.enqueue(slot, header, body);
        }
    }
}
