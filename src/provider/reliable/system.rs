//! The real [`Host`].

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    time::{Duration, Instant},
};

use mio::{Events, Interest, Poll, Token, unix::SourceFd};

use super::{
    Carrier,
    host::{Host, Micros, Testimony},
    witness::Witnesses,
};
use crate::{
    address::Address,
    error::Result,
    provider::{contract::LinkIndex, sockets, tcp::Interfaces},
};

pub(crate) struct System {
    start: Instant,
    poll: Poll,
    events: Events,
    watched: bool,
    witnesses: Witnesses,
}

impl System {
    pub fn new(interfaces: Interfaces, timeout: Duration) -> Result<Self> {
        Ok(Self {
            start: Instant::now(),
            poll: Poll::new().map_err(|cause| sockets::failure("watch for datagrams", &cause))?,
            events: Events::with_capacity(16),
            watched: false,
            witnesses: Witnesses::new(interfaces, timeout),
        })
    }
}

impl Host for System {
    fn now(&self) -> Micros {
        let elapsed = self.start.elapsed();
        elapsed.as_secs() * 1_000_000 + Micros::from(elapsed.subsec_micros())
    }

    fn inquire(&mut self, link: LinkIndex, peer: &Address) -> Testimony {
        self.witnesses.inquire(link, peer)
    }

    fn dismiss(&mut self, link: LinkIndex) {
        self.witnesses.dismiss(link);
    }

    fn watch(&mut self, carrier: &impl Carrier, watched: bool) {
        if std::mem::replace(&mut self.watched, watched) == watched {
            return;
        }
        for descriptor in carrier.descriptors() {
            let (registry, source) = (self.poll.registry(), &mut SourceFd(&descriptor.as_raw_fd()));
            let outcome = match watched {
                true => registry.register(source, Token(0), Interest::READABLE),
                false => registry.deregister(source),
            };
            if let Err(cause) = outcome {
                tracing::error!("cannot watch for datagrams: {cause}");
            }
        }
    }

    fn is_stirred(&mut self) -> bool {
        self.poll.poll(&mut self.events, Some(Duration::ZERO)).is_err() || !self.events.is_empty()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poll.registry().as_fd())
    }
}
