//! Making links and ending them.

use std::{ffi::OsStr, os::fd::AsFd, sync::Arc, time::Duration};

use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket};

use super::{
    Shm,
    arena::Arena,
    courier::{self, Greeting, Mailbox},
    layout::{AREA, Home, Pair, Segment},
    link::Link,
};
use crate::{
    address::Address,
    barrier::Scope,
    error::{Error, ErrorKind, Result},
    provider::{
        contract::{LinkIndex, Sink, Slot},
        sockets::{self, Event, Identity, Switchboard},
    },
};

/// A link whose peer is admitted. It is up once each side has mapped the other's ring: a send
/// completes as soon as it is in the ring, so it must not go into one that nobody will read.
pub struct Opening {
    tx: Segment<Pair>,
    theirs: Option<Theirs>,
    dialed: Option<Slot>,
    address: Address,
    mailbox: Mailbox,
}

/// What the peer's greeting brought.
struct Theirs {
    ring: Segment<Pair>,
    home: Segment<Home>,
    bell: u32,
}

impl Opening {
    /// Takes in what has come, and returns the peer's part once the link is ready.
    fn advance(&mut self, socket: &Socket) -> Result<Option<Theirs>> {
        self.mailbox.collect(socket);
        if let Some(greeting) = self.mailbox.greeting.take() {
            let Greeting { ring, home, bell } =
                greeting.map_err(|cause| sockets::failure("take a peer's ring", &cause.into()))?;
            let (ring, home) = (Segment::attach(ring.as_fd())?, Segment::attach(home.as_fd())?);
            self.theirs = Some(Theirs { ring, home, bell });
            courier::confirm(socket);
        }
        match self.theirs.take_if(|_| self.mailbox.confirmed) {
            None if self.mailbox.hung_up => Err(Error::new(
                ErrorKind::PeerLost,
                "it hung up while linking (it is closing, or out of open files or memory)",
            )),
            theirs => Ok(theirs),
        }
    }
}

/// An abstract name, which vanishes with its socket.
pub fn socket_name(of: &Address) -> SockAddr {
    SockAddr::unix(OsStr::new(&format!("\0tagwire-{:016x}", of.id()))).expect("the name is short")
}

fn lost(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PeerLost, format!("shm: {why}"))
}

impl Shm {
    pub fn new(me: Arc<Identity>, host: u64, timeout: Duration) -> Result<Self> {
        let listen = || {
            let listener = sockets::open(Domain::UNIX)?;
            listener.bind(&socket_name(&me.address))?;
            listener.listen(i32::MAX).map(|()| listener)
        };
        let listener =
            listen().map_err(|cause| sockets::failure("listen on a Unix socket", &cause))?;
        let (home, home_file) = Segment::create()?;
        Scope::Host.enrol_soon();
        Ok(Self {
            links: Vec::new(),
            watched: Vec::new(),
            countdown: 0,
            home,
            unread: 0,
            rounds: 0,
            dozing: false,
            loans: Default::default(),
            next_recall: 0,
            refused: Vec::new(),
            packed: Vec::new(),
            home_file,
            host,
            board: Switchboard::new(vec![listener], me, timeout)?,
            events: Vec::new(),
            opening: Default::default(),
        })
    }

    /// Returns whether anything happened.
    pub(super) fn see_to_sockets(&mut self, sink: &mut impl Sink) -> bool {
        let mut events = std::mem::take(&mut self.events);
        self.board.poll(&mut events);
        let happened = !events.is_empty();
        for event in events.drain(..) {
            match event {
                Event::Failed { link, slot, why } => sink.down(link, slot, why),
                Event::Up { link, dialed, address } => match self.greet(link) {
                    Ok(tx) => {
                        let (theirs, mailbox) = Default::default();
                        self.opening.insert(link, Opening { tx, theirs, dialed, address, mailbox });
                        self.advance_opening(link, sink);
                    }
                    Err(why) => self.fail_opening(link, dialed, why, sink),
                },
                Event::Ready { link } if self.opening.contains_key(&link) => {
                    self.advance_opening(link, sink)
                }
                Event::Ready { link } => self.read_socket(link, sink),
            }
        }
        self.events = events;
        happened
    }

    fn greet(&self, link: LinkIndex) -> Result<Segment<Pair>> {
        let (tx, file) = Segment::create()?;
        let (ring, home) = (file.as_fd(), self.home_file.as_fd());
        let greeting = Greeting { ring, home, bell: link };
        match courier::greet(self.board.socket(link), greeting) {
            // A hang-up is reported by reading.
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(tx),
            Err(cause) => Err(sockets::failure("pass a ring to a peer", &cause.into())),
        }
    }

    fn fail_opening(
        &mut self,
        link: LinkIndex,
        dialed: Option<Slot>,
        why: Error,
        sink: &mut impl Sink,
    ) {
        match dialed {
            Some(slot) => sink.down(link, slot, lost(why)),
            None => {
                tracing::warn!("a peer on this host could not link up: {why}");
                self.board.close(link);
            }
        }
    }

    fn advance_opening(&mut self, index: LinkIndex, sink: &mut impl Sink) {
        let opening = self.opening.get_mut(&index).expect("it is opening");
        let Some(outcome) = opening.advance(self.board.socket(index)).transpose() else { return };
        let Opening { tx, dialed, address, mailbox, .. } =
            self.opening.remove(&index).expect("it is opening");
        let theirs = match outcome {
            Ok(theirs) => theirs,
            Err(why) => return self.fail_opening(index, dialed, why, sink),
        };
        let link = Link {
            tx,
            writer: Default::default(),
            rx: theirs.ring,
            reader: Default::default(),
            peer: theirs.home,
            slot: sink.up(index, dialed, &address),
            bell: theirs.bell,
            area: Arena::new(AREA),
            lane: None,
            copier: Default::default(),
            watched: false,
            reviewed: 0,
            refused: false,
            wake_due: false,
            behind: false,
            tempo: Default::default(),
            next_in: Default::default(),
            next_out: Default::default(),
            eviction: Default::default(),
            read_at_last_body: 0,
            stuck: false,
            mailbox,
        };
        self.links.resize_with(self.links.len().max(index as usize + 1), || None);
        self.links[index as usize] = Some(Box::new(link));
        // Its doorbell may have been answered before the link was here.
        self.unread |= 1 << (index % 64);
        self.read_socket(index, sink);
    }

    fn read_socket(&mut self, index: LinkIndex, sink: &mut impl Sink) {
        let Some(Some(link)) = self.links.get_mut(index as usize) else { return };
        link.mailbox.collect(self.board.socket(index));
        if link.mailbox.hung_up {
            // A peer that has hung up writes no more, so one lap is all there can be.
            for _ in 0..super::layout::CELLS {
                if !link.is_ready() || !link.drain(index, sink, false) {
                    break;
                }
            }
            self.report_down(index, "its process exited or closed its endpoint", sink);
        }
    }

    #[cold]
    pub(super) fn report_down(&mut self, index: LinkIndex, why: &str, sink: &mut impl Sink) {
        if let Some(link) = self.take_down(index) {
            sink.down(index, link.slot, lost(why));
        }
    }

    /// Forgets a link, apart from its socket.
    pub(super) fn take_down(&mut self, index: LinkIndex) -> Option<Box<Link>> {
        let mut link = self.links.get_mut(index as usize)?.take()?;
        self.watched.retain(|&other| other != index);
        self.refused.retain(|&other| other != index);
        self.end_loan(index, &mut link);
        Some(link)
    }
}
