//! The `verbs` provider: a reliable connection per link, made on demand, on InfiniBand, RoCE or
//! iWARP. Each port is a route.
//!
//! A link starts as a socket, which admits the peer and carries the queue pairs' addresses. It
//! then stays open and silent, so that the peer's kernel reports the peer's death.

mod arena;
mod datagram;
mod device;
mod link;
mod manager;
mod packet;
mod polling;
mod port;
mod queues;
mod rail;
mod setup;
mod stage;
mod sys;

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use rustix::event::epoll;

pub(crate) use self::datagram::Datagrams;
use self::{
    device::{MemoryRegion, failure},
    link::{Link, Work},
    manager::Manager,
    rail::Rail,
    stage::Stage,
};
use super::{
    contract::{
        Body, Costs, Descriptors, Direction, LinkIndex, Purpose, Registration, Remote, Sink, Slot,
        Transport,
    },
    slowness::warn_of_slowness,
    sockets::{Event, Identity, Switchboard},
    survey::RdmaSurvey,
    tcp::{Bound, Interfaces},
};
use crate::{
    address::{Address, Offers},
    buffer::Buffer,
    error::{ErrorKind, Result},
    frame::Header,
    settings::Settings,
};

const COSTS: Costs = Costs { frame: packet::BODY, eager: 64 << 10 };
/// A burst is posted whenever this many packets are full.
const BURST: usize = 4;

/// The ports and the listener, which exist before the address that names them.
pub(crate) struct Ports {
    rails: Vec<Rail>,
    bound: Bound,
}

impl Ports {
    pub fn open(settings: &Settings) -> Result<Self> {
        let rails = open_each(settings, Rail::open)?;
        Ok(Self { rails, bound: Bound::new(settings, None, Offers::empty())? })
    }

    pub fn advertise(&self, address: Address) -> Address {
        self.bound.name_ips(address).with_verbs(self.bound.port)
    }

    /// The provider, and what it uses in words.
    pub fn serve(self, me: Arc<Identity>, settings: &Settings) -> Result<(Verbs, String)> {
        let ports: Vec<_> = self.rails.iter().map(|rail| rail.port.describe()).collect();
        Ok((Verbs::new(self, me, settings)?, ports.join(", ")))
    }
}

/// Opens the ports that are ready. It is an error if none can be.
fn open_each<T>(settings: &Settings, open: impl Fn(port::Port) -> Result<T>) -> Result<Vec<T>> {
    let (mut opened, mut trouble) = (Vec::new(), None);
    for port in port::ready(settings)? {
        match open(port) {
            Ok(port) => opened.push(port),
            Err(why) => trouble = trouble.or(Some(why)),
        }
    }
    // A provider that was asked for by name fails the endpoint, which says it all.
    if let Some(why) = trouble.as_ref().filter(|why| why.kind() == ErrorKind::System)
        && (settings.providers.is_none() || !opened.is_empty())
    {
        warn_of_slowness(why);
    }
    match trouble {
        Some(why) if opened.is_empty() => Err(why),
        _ => Ok(opened),
    }
}

pub(super) fn survey(settings: &Settings) -> RdmaSurvey {
    let reports = |ports: Vec<port::Port>| ports.iter().map(port::Port::report).collect();
    RdmaSurvey {
        built: true,
        hardware: device::any_present(),
        library: sys::Ibverbs::get().map(drop).map_err(device::unusable),
        ports: port::find(settings).map(reports),
    }
}

/// One descriptor that is readable while any of `descriptors` is.
fn any_of(descriptors: impl IntoIterator<Item = impl AsFd>) -> Result<OwnedFd> {
    let watch = || -> io::Result<_> {
        let all = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for descriptor in descriptors {
            epoll::add(&all, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(all)
    };
    watch().map_err(|cause| failure("watch the RDMA devices", &cause))
}

/// By the switchboard's index.
#[derive(Default)]
struct Links(Vec<Option<Link>>);

impl Links {
    #[inline]
    fn of(&mut self, index: LinkIndex) -> &mut Link {
        self.0[index as usize].as_mut().expect("the link is not closed")
    }

    fn find(&self, test: impl Fn(&Link) -> bool) -> Option<LinkIndex> {
        self.0.iter().position(|link| link.as_ref().is_some_and(&test)).map(|at| at as LinkIndex)
    }
}

// Fields are dropped in order: links before their rails, and sockets last, since a hang-up tells
// the peer that nothing more will come.
pub(crate) struct Verbs {
    links: Links,
    rails: Vec<Rail>,
    manager: Option<Arc<Manager>>,
    board: Switchboard,
    /// Links in any stage, and those of them that are neither up nor down.
    count: usize,
    connecting: usize,
    /// Polls left until the next that looks at the sockets.
    quiet_polls: u32,
    round: u64,
    /// Links with work to post, and perhaps some that have just posted it.
    holding: Vec<LinkIndex>,
    /// Links that have yet to be reported down.
    broken: Vec<LinkIndex>,
    events: Vec<Event>,
    traffic: OwnedFd,
    interfaces: Interfaces,
}

impl Verbs {
    fn new(Ports { rails, bound }: Ports, me: Arc<Identity>, settings: &Settings) -> Result<Self> {
        let board = Switchboard::new(bound.listeners, me, settings.timeout)?;
        let managed = rails.iter().any(|rail| rail.port.device.managed);
        let manager = managed.then(Manager::new).transpose();
        let manager = manager.map_err(|cause| failure("start librdmacm", &cause))?;
        let channels = rails.iter().map(|rail| rail.completions.descriptor());
        let channels = channels.chain(manager.iter().map(|manager| manager.descriptor()));
        Ok(Self {
            traffic: any_of(channels.chain([board.descriptors().traffic]))?,
            links: Links::default(),
            rails,
            manager,
            board,
            count: 0,
            connecting: 0,
            quiet_polls: 0,
            round: 1,
            holding: Vec::new(),
            broken: Vec::new(),
            events: Vec::new(),
            interfaces: bound.interfaces,
        })
    }

    fn add(&mut self, index: LinkIndex, link: Link) {
        let links = &mut self.links.0;
        links.resize_with(links.len().max(index as usize + 1), || None);
        links[index as usize] = Some(link);
        self.count += 1;
        self.connecting += 1;
    }

    fn leave_setup(&mut self, index: LinkIndex, stage: Stage) {
        let before = std::mem::replace(&mut self.links.of(index).stage, stage);
        self.connecting -= usize::from(!matches!(before, Stage::Up | Stage::Down));
    }

    fn remove(&mut self, index: LinkIndex) {
        self.leave_setup(index, Stage::Down);
        self.count -= 1;
        self.holding.retain(|&other| other != index);
        self.broken.retain(|&other| other != index);
        if let Some(link @ Link { rail: Some(route), .. }) = self.links.0[index as usize].take() {
            link.end(&mut self.rails[route]);
        }
        self.board.close(index);
    }

    #[inline]
    fn is_connecting(&self) -> bool {
        self.connecting > 0 || self.board.unfinished()
    }

    /// Has the link's work, if it has any, posted by the next flush or poll.
    #[inline]
    fn list(&mut self, index: LinkIndex) {
        let link = self.links.of(index);
        if link.has_work() && !std::mem::replace(&mut link.holding, true) {
            self.holding.push(index);
        }
    }

    #[inline]
    fn usable(&mut self, index: LinkIndex) -> Option<(&mut Link, &mut Rail)> {
        let link =
            self.links.0.get_mut(index as usize)?.as_mut().filter(|link| link.is_usable())?;
        let rail = &mut self.rails[link.rail?];
        Some((link, rail))
    }
}

impl Transport for Verbs {
    fn routes(&self, to: &Address) -> usize {
        to.verbs_port().map_or(0, |_| self.rails.len())
    }

    fn dial(&mut self, to: &Address, route: usize, slot: Slot) -> LinkIndex {
        let places = self.interfaces.candidates(to, to.verbs_port());
        let index = self.board.dial(places.into_iter().map(Into::into).collect(), to, slot);
        self.add(index, Link::new(Stage::Dialing(route), to.clone(), Some(slot)));
        self.quiet_polls = 0;
        index
    }

    fn close(&mut self, link: LinkIndex) {
        self.remove(link);
    }

    fn costs(&self, _link: LinkIndex) -> Costs {
        COSTS
    }

    fn longest(&self) -> usize {
        packet::BODY
    }

    fn piece(&mut self, _link: LinkIndex, _transfer: &Buffer, _left: usize) -> usize {
        packet::BODY
    }

    fn send(&mut self, index: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        let round = self.round;
        let Some((link, rail)) = self.usable(index) else { return false };
        if !link.hold(rail, header, body) {
            return false;
        }
        // The first frame of a round leaves at once. Later ones share packets and a doorbell.
        let lone = !body.is_followed() && std::mem::replace(&mut link.round, round) != round;
        if lone || link.queue.len() > BURST {
            self.post(index);
        }
        self.list(index);
        true
    }

    fn flush(&mut self) {
        self.round += 1;
        self.post_held();
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        if self.count == 0 && self.quiet_polls > 0 && !thorough {
            self.quiet_polls -= 1;
            return false;
        }
        self.work(sink, thorough)
    }

    #[inline]
    fn unfinished(&self) -> bool {
        !self.holding.is_empty() || !self.broken.is_empty() || self.is_connecting()
    }

    fn drained(&mut self) -> bool {
        let mut drained = true;
        for index in 0..self.links.0.len() as LinkIndex {
            if self.usable(index).is_some_and(|(link, rail)| !link.is_drained(rail)) {
                drained = false;
                self.list(index);
            }
        }
        self.flush();
        drained
    }

    fn doze(&mut self) -> Option<Duration> {
        let mut busy = self.post_held() || !self.broken.is_empty();
        for rail in &mut self.rails {
            rail.completions.arm();
            rail.completions.poll(&mut rail.polled);
            busy |= !rail.polled.is_empty();
        }
        if busy { Some(Duration::ZERO) } else { self.board.doze() }
    }

    fn descriptors(&self) -> Option<Descriptors<'_>> {
        Some(Descriptors { traffic: self.traffic.as_fd(), ..self.board.descriptors() })
    }

    fn has_rdma(&mut self, link: LinkIndex) -> bool {
        self.usable(link).is_some_and(|(_, rail)| rail.port.device.survives_fork())
    }

    unsafe fn register(
        &mut self,
        link: LinkIndex,
        start: *mut u8,
        len: usize,
        purpose: Purpose,
    ) -> Option<Registration> {
        let (_, rail) = self.usable(link).filter(|(_, rail)| rail.port.device.survives_fork())?;
        let device = &rail.port.device;
        let access = match purpose {
            Purpose::Remote(Direction::Read) => sys::ACCESS_REMOTE_READ,
            Purpose::Remote(Direction::Write) => sys::ACCESS_LOCAL_WRITE | sys::ACCESS_REMOTE_WRITE,
            Purpose::Local(Direction::Read) => device.read_sink_access(),
            Purpose::Local(Direction::Write) => 0,
        };
        // SAFETY: the caller's promise.
        let region = unsafe { MemoryRegion::new(device, start, len, access) }
            .inspect_err(|cause| match cause.raw_os_error() {
                Some(libc::ENOMEM) => {
                    warn_of_slowness(&failure("register a buffer for RDMA", cause))
                }
                _ => tracing::debug!("cannot register a buffer for RDMA: {cause}"),
            })
            .ok()?;
        let key = if matches!(purpose, Purpose::Remote(_)) { region.rkey } else { region.lkey };
        let name = Remote { domain: rail.domain, address: start.addr() as u64, key: key.into() };
        Some(Registration { name, len, _pin: Box::new(region) })
    }

    fn transfer(
        &mut self,
        index: LinkIndex,
        direction: Direction,
        local: &Registration,
        remote: Remote,
        token: u32,
    ) -> bool {
        let Some((link, rail)) = self.usable(index) else { return false };
        let (true, Ok(length)) = (remote.domain == link.landmark.domain, local.len.try_into())
        else {
            return false;
        };
        let local = sys::Sge { addr: local.name.address, length, lkey: local.name.key as u32 };
        let work = |opcode, token| Work::Rdma { opcode, local, remote, token };
        match direction {
            Direction::Read => link.queue.push_back(work(sys::WR_RDMA_READ, Some(token))),
            Direction::Write => {
                // A write's own completion does not say that its bytes are in the peer's memory.
                link.queue.push_back(work(sys::WR_RDMA_WRITE, None));
                link.confirm(rail, Some(token));
            }
        }
        self.list(index);
        true
    }
}
