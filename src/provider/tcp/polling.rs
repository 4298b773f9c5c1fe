//! What a poll does, and how often.

use std::{io, mem, time::Instant};

use super::{Receipts, Tcp, inbox::Read, link::Link};
use crate::provider::{
    contract::{LinkIndex, Sink},
    framing::Reader,
    sockets::Event,
};

/// How many links are read on spec, which saves their messages a system call.
const HOT_LINKS: usize = 2;
/// Empty reads after which a link is no longer hot.
const HOT_MISSES: u32 = 1024;
/// Bounds one link's share of a poll.
const READS_PER_POLL: usize = 8;
/// Patrols per timeout.
const PATROLS: u32 = 8;

// Polls between two looks at the switchboard, when...
/// ... there is no link, as in a job on one host.
const WHEN_UNUSED: u32 = 1024;
/// ... no link is hot, so that polls cost nothing.
const WHEN_QUIET: u32 = 32;
/// ... every link is hot, so that it has only new ones to report.
const WHEN_ALL_HOT: u32 = 64;
/// ... hot links must not starve others.
const WHEN_BUSY: u32 = 3;

impl Tcp {
    #[inline(never)]
    pub(super) fn work(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        self.round += 1;
        let mut happened = false;
        if thorough || self.direct_polls == 0 || self.active.is_empty() {
            happened |= self.ask_switchboard(sink);
            self.direct_polls = WHEN_ALL_HOT;
        }
        happened |= self.write_held(Receipts::MayWait);
        happened |= self.read_active(sink, thorough);

        self.direct_polls -= 1;
        if self.active.len() < self.links_up || !self.holding.is_empty() || self.board.unfinished()
        {
            self.direct_polls = self.direct_polls.min(WHEN_BUSY);
        }
        self.idle_polls = if !self.active.is_empty() || !self.holding.is_empty() {
            0
        } else if self.links_up > 0 || self.board.unfinished() {
            WHEN_QUIET
        } else {
            WHEN_UNUSED
        };
        happened
    }

    fn ask_switchboard(&mut self, sink: &mut impl Sink) -> bool {
        let mut events = mem::take(&mut self.events);
        let carries = self.carries;
        self.board
            .poll_admitting(&mut events, |address, ahead| carries && sink.admits(address, ahead));
        let mut happened = false;
        for event in events.drain(..) {
            match event {
                Event::Up { link: index, dialed, address } => {
                    let slot = sink.up(index, dialed, &address);
                    let rails = self.adapters.rails(&self.interfaces, &address);
                    let link = Link::new(self.board.socket(index), slot, self.timeout, &rails);
                    if link.timeout < self.shortest_timeout {
                        (self.shortest_timeout, self.patrol) = (link.timeout, None);
                    }
                    self.links.resize_with(self.links.len().max(index as usize + 1), || None);
                    self.links[index as usize] = Some(link);
                    self.links_up += 1;
                    self.activate(index);
                    self.start_patrol();
                    happened = true;
                }
                Event::Failed { link, slot, why } => {
                    sink.down(link, slot, why);
                    happened = true;
                }
                Event::Ready { link: index } => {
                    if let Some(link) = &mut self.links[index as usize] {
                        // The engine may have frames waiting for room.
                        happened |= mem::take(&mut link.outbox.blocked);
                        self.activate(index);
                    }
                }
            }
        }
        self.events = events;
        if self.patrol.take_if(|at| *at <= Instant::now()).is_some() {
            self.look_for_silence();
        }
        happened
    }

    fn read_active(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        let mut happened = false;
        // Backwards, so that the newest stay hot and removals disturb nothing.
        let mut hot = 0;
        for at in (0..self.active.len()).rev() {
            let index = self.active[at];
            let link =
                self.links[index as usize].as_mut().expect("only links that are up are active");
            if !thorough && link.inbox.is_resting() {
                hot += 1;
                continue;
            }
            let mut reader = Reader { sink, link: index, slot: link.slot, pool: &mut self.pool };
            let mut read = Ok(Read::Full);
            link.misses += 1;
            for _ in 0..READS_PER_POLL {
                read = link.inbox.read(self.board.socket(index), &mut self.scratch, &mut reader);
                if let Ok(Read::Some | Read::Full) = read {
                    (link.misses, happened) = (0, true);
                }
                if !matches!(read, Ok(Read::Full)) || reader.sink.sated() {
                    break;
                }
            }
            let cooled = link.misses > 0 && (hot >= HOT_LINKS || link.misses > HOT_MISSES);
            if cooled || link.outbox.blocked {
                link.unmute(index, &self.board);
                self.direct_polls = self.direct_polls.min(WHEN_BUSY);
            } else if link.misses == 0 {
                link.hit(index, &self.board);
            }
            let end = match read {
                Ok(Read::Nothing) => link.broken.take(),
                Ok(_) => None,
                Err(cause) => Some(link.broken.take().unwrap_or(cause)),
            };
            if let Some(cause) = end {
                self.bury(index, &cause, sink);
                happened = true;
            } else if cooled {
                link.active = false;
                self.active.remove(at);
            } else {
                hot += 1;
            }
        }
        happened
    }

    #[cold]
    fn bury(&mut self, index: LinkIndex, cause: &io::Error, sink: &mut impl Sink) {
        if let Some(link) = self.retire(index) {
            sink.down(index, link.slot, link.obituary(cause));
        }
    }

    #[inline]
    pub(super) fn start_patrol(&mut self) {
        self.patrol.get_or_insert_with(|| Instant::now() + self.shortest_timeout / PATROLS);
    }

    #[cold]
    fn look_for_silence(&mut self) {
        for index in 0..self.links.len() as LinkIndex {
            let Some(link) = &mut self.links[index as usize] else { continue };
            let socket = self.board.socket(index);
            if link.is_drained(socket) {
                continue;
            }
            if link.watchdog.barks(socket, link.timeout) {
                self.break_link(index, io::ErrorKind::TimedOut.into());
            } else {
                self.start_patrol();
            }
        }
    }
}
