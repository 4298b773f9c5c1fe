//! What a poll does, and how often.

use std::mem;

use super::{
    Verbs,
    link::{Link, Sequel},
    packet::{self, Prefix},
    queues::{BATCH, RECEIVE},
    setup::lost,
    stage::Stage,
    sys::{self, Wc},
};
use crate::{
    error::{Error, Result},
    provider::{
        contract::{LinkIndex, Sink},
        sockets::Event,
    },
};

/// Polls between two looks at the sockets, which cost a system call, while a link is being made
/// and otherwise.
const WHEN_CONNECTING: u32 = 8;
const WHEN_SETTLED: u32 = 1024;

impl Verbs {
    #[inline(never)]
    pub(super) fn work(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        self.round += 1;
        let mut happened = false;
        if thorough || self.quiet_polls == 0 {
            happened |= self.ask_switchboard(sink) | self.heed_manager();
            self.quiet_polls = if self.is_connecting() { WHEN_CONNECTING } else { WHEN_SETTLED };
        }
        self.quiet_polls -= 1;
        // What a peer sent before it hung up is in a completion queue by now.
        let ended = self.broken.len();
        for route in 0..self.rails.len() {
            let rail = &mut self.rails[route];
            if thorough {
                rail.completions.quieten();
            } else if rail.links.is_empty() && rail.remains.is_empty() {
                continue;
            }
            happened |= self.read_rail(route, sink, ended > 0);
        }
        if ended > 0 {
            self.bury(ended, sink);
        }
        self.post_held() | happened | (ended > 0)
    }

    fn ask_switchboard(&mut self, sink: &mut impl Sink) -> bool {
        let mut events = mem::take(&mut self.events);
        self.board.poll_admitting(&mut events, |address, ahead| sink.admits(address, ahead));
        let happened = !events.is_empty();
        for event in events.drain(..) {
            match event {
                Event::Up { link: index, dialed, address } => {
                    if dialed.is_none() {
                        let stage = Stage::Exchanging { mine: None, arrived: Vec::new() };
                        self.add(index, Link::new(stage, address, None));
                    }
                    let outcome = self.begin(index);
                    self.check(index, outcome);
                }
                Event::Failed { link: index, slot, why } => {
                    self.leave_setup(index, Stage::Down);
                    sink.down(index, slot, why);
                }
                Event::Ready { link: index } => {
                    let link = self.links.of(index);
                    if link.broken.is_none() && !matches!(link.stage, Stage::Down) {
                        let outcome = self.read_socket(index);
                        self.check(index, outcome);
                    }
                }
            }
        }
        self.events = events;
        happened
    }

    /// Deals with a batch of completions, or with `all`. That ends, as no credit is granted here.
    #[inline]
    fn read_rail(&mut self, route: usize, sink: &mut impl Sink, all: bool) -> bool {
        let mut polled = mem::take(&mut self.rails[route].polled);
        let mut happened = false;
        loop {
            let earlier = polled.len();
            self.rails[route].completions.poll(&mut polled);
            let emptied = polled.len() - earlier < BATCH;
            for completion in polled.drain(..) {
                happened = true;
                self.on_completion(route, &completion, sink);
            }
            let rail = &mut self.rails[route];
            if let Err(cause) = rail.restock() {
                let why = lost(format!("{} has failed: {cause}", rail.port.name()));
                for index in rail.links.values().copied().collect::<Vec<_>>() {
                    self.check(index, Err(why.clone()));
                }
            } else if emptied && !rail.remains.is_empty() {
                rail.clear_remains();
            }
            if emptied || !all {
                break;
            }
        }
        self.rails[route].polled = polled;
        happened
    }

    #[inline]
    fn on_completion(&mut self, route: usize, completion: &Wc, sink: &mut impl Sink) {
        let rail = &mut self.rails[route];
        let received = completion.wr_id & RECEIVE != 0;
        if let Some(&index) = rail.links.get(&completion.qp_num) {
            let link = self.links.of(index);
            if completion.status != sys::WC_SUCCESS {
                let advice = match completion.status {
                    sys::WC_RETRY_EXC_ERR => " (it has exited, or the fabric does not lead there)",
                    _ => "",
                };
                let why = lost(format!("{}{advice}", rail.port.device.explain(completion)));
                self.check(index, Err(why));
            } else if received {
                let outcome = self.on_packet(route, index, completion, sink);
                self.check(index, outcome);
            } else {
                while let Some(sequel) = link.complete(completion.wr_id) {
                    match sequel {
                        Sequel::Free(buffer) => rail.outgoing.give(buffer),
                        Sequel::Report(token) => sink.transferred(index, token),
                    }
                }
            }
        }
        if received {
            self.rails[route].emptied.push(completion.wr_id as u32);
        }
    }

    #[inline]
    fn on_packet(
        &mut self,
        route: usize,
        index: LinkIndex,
        completion: &Wc,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match self.links.of(index).stage {
            Stage::Up => {}
            Stage::Greeting => self.come_up(index, sink)?,
            _ => return Ok(()),
        }
        let (link, rail) = (self.links.of(index), &mut self.rails[route]);
        let slot = link.slot.expect("it is up");
        let malformed = || lost("it broke the protocol with a malformed packet");
        let bytes = rail.incoming.bytes(completion.wr_id as u32);
        let bytes = bytes.get(..completion.byte_len as usize).ok_or_else(malformed)?;
        let (prefix, mut frames) = bytes.split_at_checked(packet::EMPTY).ok_or_else(malformed)?;
        let prefix: Prefix = bytemuck::pod_read_unaligned(prefix);
        while !frames.is_empty() {
            let (header, body) = packet::read_frame(&mut frames).ok_or_else(malformed)?;
            sink.frame(index, slot, &header, body);
        }
        link.account(rail, prefix);
        self.list(index);
        Ok(())
    }

    #[cold]
    fn come_up(&mut self, index: LinkIndex, sink: &mut impl Sink) -> Result<()> {
        if self.links.of(index).slot.is_none() {
            self.greet(index)?;
        }
        self.leave_setup(index, Stage::Up);
        let link = self.links.of(index);
        link.slot = Some(sink.up(index, link.slot, &link.peer));
        Ok(())
    }

    /// Marks the link as broken if `outcome` is a failure.
    #[inline]
    pub(super) fn check(&mut self, index: LinkIndex, outcome: Result<()>) {
        if let Err(why) = outcome
            && let link @ Link { broken: None, .. } = self.links.of(index)
        {
            link.broken = Some(why);
            self.broken.push(index);
        }
    }

    /// Reports the first `count` broken links.
    #[cold]
    fn bury(&mut self, count: usize, sink: &mut impl Sink) {
        for index in self.broken.drain(..count).collect::<Vec<_>>() {
            let link = self.links.of(index);
            let cause = link.broken.as_ref().expect("it is broken");
            let port = link.rail.map(|route| format!(" on {}", self.rails[route].port.name()));
            let host = self.board.socket(index).peer_addr().ok().and_then(|at| at.as_socket());
            let host = host.map(|at| format!(" at host {} port {}", at.ip(), at.port()));
            let (host, port) = (host.unwrap_or_default(), port.unwrap_or_default());
            let why: Error =
                lost(format!("the verbs link{port} to the peer{host} failed: {cause}"));
            match link.slot {
                Some(slot) => {
                    self.leave_setup(index, Stage::Down);
                    sink.down(index, slot, why);
                }
                None => {
                    tracing::info!("{why}");
                    self.remove(index);
                }
            }
        }
    }

    /// Posts what the links hold, as far as they have room. Says whether any had.
    #[inline]
    pub(super) fn post_held(&mut self) -> bool {
        let (mut posted, mut next) = (false, 0);
        while let Some(&index) = self.holding.get(next) {
            posted |= self.post(index);
            let link = self.links.of(index);
            link.holding = link.has_work() && link.broken.is_none();
            if link.holding {
                next += 1;
            } else {
                self.holding.swap_remove(next);
            }
        }
        posted
    }

    #[inline]
    pub(super) fn post(&mut self, index: LinkIndex) -> bool {
        let link = self.links.of(index);
        let (Some(route), None) = (link.rail, &link.broken) else { return false };
        link.post(&mut self.rails[route]).unwrap_or_else(|cause| {
            self.check(index, Err(lost(format!("the device refused work: {cause}"))));
            true
        })
    }
}
