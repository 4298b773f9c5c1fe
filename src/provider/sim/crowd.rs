//! Any number of make-believe peers behind one real UDP socket.

use std::{mem, sync::Arc};

use crate::{
    address::{Address, Offers},
    error::{Error, Result},
    frame::{Body, FrameQueue, Header},
    provider::{
        contract::{LinkIndex, Sink, Slot, Transport},
        reliable::{Reliable, System},
        sockets::Identity,
        tcp::Bound,
        udp::Udp,
    },
    settings::Settings,
};

/// Peers for measuring an endpoint at scale. They speak the real `udp` protocol on loopback, and
/// each sends back the short messages that it gets.
pub struct Crowd {
    bound: Bound,
    udp: Reliable<Udp>,
    echoes: Echoes,
}

#[derive(Default)]
struct Echoes {
    links: Vec<LinkIndex>,
    frames: FrameQueue,
}

fn identity(address: Address) -> Arc<Identity> {
    Arc::new(Identity { address, job_key: None })
}

impl Crowd {
    /// A crowd that has met nobody yet.
    pub fn new() -> Result<Self> {
        let mut settings = Settings::default();
        settings.set("TAGWIRE_IFACE", "127.0.0.1")?;
        let mut bound = Bound::new(&settings, None, Offers::UDP)?;
        let carrier = Udp::new(&mut bound)?;
        let host = System::new(bound.interfaces.clone(), settings.timeout)?;
        let udp = Reliable::new(carrier, host, identity(Address::random()?), settings.timeout)?;
        Ok(Self { bound, udp, echoes: Echoes::default() })
    }

    /// The address of one more peer.
    pub fn new_member(&self) -> Result<Address> {
        Ok(self.bound.advertise(Address::random()?))
    }

    /// Names the member that answers first contacts from now on. Only one at a time can.
    pub fn introduce(&mut self, member: &Address) {
        self.udp.assume(identity(member.clone()));
    }

    /// Answers what has arrived.
    pub fn poll(&mut self) {
        self.udp.poll(&mut self.echoes, true);
        let Echoes { links, mut frames } = mem::take(&mut self.echoes);
        for link in links {
            let (header, body, next) = frames.get(0).expect("each link has its frame");
            self.udp.send(link, &header, &Body::of(body));
            frames.advance(next);
        }
        self.udp.flush();
    }
}

impl Sink for Echoes {
    fn up(&mut self, link: LinkIndex, _: Option<Slot>, _: &Address) -> Slot {
        link
    }

    fn down(&mut self, _: LinkIndex, _: Slot, _: Error) {}

    fn frame(&mut self, link: LinkIndex, _: Slot, header: &Header, body: &[u8]) {
        self.links.push(link);
        self.frames.push(header, &Body::of(body));
    }

    fn landing(&mut self, _: LinkIndex, _: Slot, _: &Header, _: usize) -> Option<*mut u8> {
        None
    }

    fn landed(&mut self, _: LinkIndex, _: Slot, _: &Header, _: usize) {}

    fn sated(&mut self) -> bool {
        false
    }
}
