//! The carrier under `verbs-ud`: one unreliable-datagram queue pair, on the preferred port.

use std::{collections::VecDeque, fmt, io, mem, os::fd::BorrowedFd};

use hashbrown::HashMap;

use super::{
    arena::{Arena, BufferIndex},
    device::{PathHandle, failure, unusable},
    port::{Fabric, Port, ip_of},
    queues::{Completions, Parts, QueuePair, RECEIVE},
    sys::{self, Gid, QpAttr, SendWr, Sge, Wc},
    warn_of_slowness,
};
use crate::{
    address::{Address, FabricPort},
    copy::copy_slice,
    error::Result,
    provider::reliable::{Carrier, MIN_DATAGRAM, Reliable},
    settings::Settings,
};

const SENDS: usize = 128;
const RECEIVES: usize = 256;
/// One send in this many asks for a completion, which then stands for all before it.
const SIGNAL_EVERY: u64 = 16;
/// Every datagram is received behind this many bytes of routing header.
const HEADER: usize = 40;
/// Keeps out other programs' datagrams.
const QUEUE_KEY: u32 = 0x7461_6777;
/// Anyone on the fabric can send from a new place, so only this many paths are kept.
const PATHS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(crate) struct Place {
    port: FabricPort,
    pair: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            FabricPort { lid: 0, gid } => write!(f, "host {}", ip_of(gid)),
            FabricPort { lid, .. } => write!(f, "LID {lid}"),
        }?;
        write!(f, " queue pair {}", self.pair)
    }
}

// Fields are dropped in order, the queue pair before all that it uses.
pub(crate) struct Datagrams {
    pair: QueuePair,
    completions: Completions,
    paths: HashMap<FabricPort, PathHandle>,
    incoming: Arena,
    outgoing: Arena,
    port: Port,
    /// Sends that wait for a flush.
    chain: Vec<(SendWr, Sge)>,
    /// The buffers of all sends that have not completed, oldest first.
    unfinished: VecDeque<BufferIndex>,
    /// Sends are numbered from 1.
    completed: u64,
    /// Receives that were polled and not yet handed over.
    arrived: Vec<Wc>,
    emptied: Vec<BufferIndex>,
}

impl Datagrams {
    pub fn open(settings: &Settings) -> Result<Self> {
        let suits = |port: &Port| port.fabric != Fabric::IWarp && port.mtu_bytes() >= MIN_DATAGRAM;
        let port = super::port::ready(settings)?.into_iter().find(suits);
        let port =
            port.ok_or_else(|| unusable("it needs InfiniBand or RoCE with an MTU of 1024"))?;
        let name = port.name();
        let opened = Self::on(port).map_err(|cause| failure(&format!("set up {name}"), &cause));
        if let (Err(why), None) = (&opened, &settings.providers) {
            warn_of_slowness(why);
        }
        opened
    }

    fn on(port: Port) -> io::Result<Self> {
        let (device, mtu) = (&port.device, port.mtu_bytes());
        let completions = Completions::new(device, SENDS + RECEIVES)?;
        let (kind, sends, receives) = (sys::QPT_UD, SENDS, RECEIVES);
        let parts = Parts { kind, completions: &completions, shared: None, sends, receives };
        let mut this = Self {
            pair: QueuePair::new(&parts)?,
            completions,
            paths: HashMap::new(),
            incoming: Arena::new(device, HEADER + mtu, sys::ACCESS_LOCAL_WRITE)?,
            outgoing: Arena::new(device, mtu, 0)?,
            chain: Vec::new(),
            unfinished: VecDeque::new(),
            completed: 0,
            arrived: Vec::new(),
            emptied: Vec::new(),
            port,
        };
        this.enter(sys::QPS_INIT, sys::QP_PKEY_INDEX | sys::QP_PORT | sys::QP_QKEY)?;
        let buffers =
            (0..RECEIVES).map(|_| this.incoming.take()).collect::<io::Result<Vec<_>>>()?;
        this.pair.post_receives(&this.incoming, &buffers)?;
        this.enter(sys::QPS_RTR, 0)?;
        this.enter(sys::QPS_RTS, sys::QP_SQ_PSN)?;
        Ok(this)
    }

    fn enter(&mut self, qp_state: u32, fields: i32) -> io::Result<()> {
        let port_num = self.port.number;
        self.pair
            .modify(QpAttr { qp_state, port_num, qkey: QUEUE_KEY, ..QpAttr::default() }, fields)
    }

    pub fn advertise(&self, address: Address) -> Address {
        address.with_verbs_ud(self.name_port(self.port.lid, self.port.gid), self.pair.number)
    }

    /// The provider that `wrap` makes of it, and what it uses in words.
    pub fn serve(
        self,
        wrap: impl FnOnce(Self) -> Result<Reliable<Self>>,
    ) -> Result<(Reliable<Self>, String)> {
        let detail = self.port.describe();
        Ok((wrap(self)?, detail))
    }

    /// Leaves out what this fabric does not route by, so that each port has one name.
    fn name_port(&self, lid: u16, gid: Gid) -> FabricPort {
        FabricPort {
            lid: if self.port.fabric == Fabric::InfiniBand { lid } else { 0 },
            gid: if self.port.global { gid } else { Gid::default() },
        }
    }

    fn sender(&mut self, completion: &Wc) -> Place {
        let ipv4 = self.port.routable && ip_of(self.port.gid).is_ipv4();
        let header = &self.incoming.bytes(completion.wr_id as u32)[..HEADER];
        let mut gid = self.port.gid;
        // RoCE v2 over IPv4 puts the IP header at the end.
        match ipv4 {
            true => gid[12..].copy_from_slice(&header[32..36]),
            false => gid.copy_from_slice(&header[8..24]),
        }
        Place { port: self.name_port(completion.slid, gid), pair: completion.src_qp }
    }

    /// The device's handle for the way to a port, if there is a way.
    fn path(&mut self, to: FabricPort) -> Option<u64> {
        if let Some(path) = self.paths.get(&to) {
            return Some(path.number());
        }
        if self.paths.len() >= PATHS && self.unfinished.is_empty() {
            self.paths.clear();
        }
        let way = (self.paths.len() < PATHS).then(|| self.port.path_to(to.lid, to.gid, false))?;
        let path = PathHandle::new(&self.port.device, way)
            .inspect_err(|cause| tracing::debug!("no path from {}: {cause}", self.port.name()))
            .ok()?;
        Some(self.paths.entry(to).or_insert(path).number())
    }

    fn finish_sends(&mut self, last: u64) {
        while self.completed < last
            && let Some(buffer) = self.unfinished.pop_front()
        {
            self.outgoing.give(buffer);
            self.completed += 1;
        }
    }

    /// Polls once, and keeps what was received. Returns whether anything had completed.
    fn reap(&mut self) -> bool {
        let mut arrived = mem::take(&mut self.arrived);
        let earlier = arrived.len();
        self.completions.poll(&mut arrived);
        let found = arrived.len() > earlier;
        for send in arrived.extract_if(earlier.., |completion| completion.wr_id & RECEIVE == 0) {
            self.finish_sends(send.wr_id);
            if send.status != sys::WC_SUCCESS {
                // A failed send stops the send queue until it is started again.
                let _ = self.enter(sys::QPS_RTS, 0);
            }
        }
        self.arrived = arrived;
        found
    }

    /// Polls until something has been received or nothing is left.
    fn has_arrivals(&mut self) -> bool {
        while self.arrived.is_empty() && self.reap() {}
        !self.arrived.is_empty()
    }
}

impl Carrier for Datagrams {
    type Place = Place;

    const NAME: &'static str = "verbs-ud";

    fn reaches(&self, to: &Address) -> bool {
        let infiniband = self.port.fabric == Fabric::InfiniBand;
        to.verbs_ud().is_some_and(|(port, _)| (port.lid != 0) == infiniband)
    }

    fn places(&mut self, to: &Address) -> Vec<Place> {
        let place = |(port, pair): (FabricPort, u32)| Place {
            port: self.name_port(port.lid, port.gid),
            pair,
        };
        to.verbs_ud().map(place).into_iter().collect()
    }

    fn longest(&mut self, _place: Place) -> usize {
        self.port.mtu_bytes()
    }

    fn capacity(&self) -> usize {
        RECEIVES * self.port.mtu_bytes()
    }

    fn send(&mut self, to: Place, head: &[u8], rest: &[u8]) -> bool {
        if self.unfinished.len() == SENDS {
            self.flush();
            while self.unfinished.len() == SENDS && self.reap() {}
        }
        let Some(Ok(buffer)) = (self.unfinished.len() < SENDS).then(|| self.outgoing.take()) else {
            return false;
        };
        let len = head.len() + rest.len();
        let (Some(path), true) = (self.path(to.port), len <= self.port.mtu_bytes()) else {
            self.outgoing.give(buffer);
            return true;
        };
        let (front, back) = self.outgoing.bytes(buffer)[..len].split_at_mut(head.len());
        front.copy_from_slice(head);
        copy_slice(rest, back);
        self.unfinished.push_back(buffer);
        let wr_id = self.completed + self.unfinished.len() as u64;
        let signalled = wr_id.is_multiple_of(SIGNAL_EVERY);
        let request = SendWr {
            wr_id,
            opcode: sys::WR_SEND,
            send_flags: if len <= self.pair.inline { sys::SEND_INLINE } else { 0 }
                | if signalled { sys::SEND_SIGNALED } else { 0 },
            remote_addr: path,
            rkey: to.pair,
            remote_qkey: QUEUE_KEY,
            ..SendWr::default()
        };
        self.chain.push((request, self.outgoing.sge(buffer, len)));
        true
    }

    fn flush(&mut self) -> bool {
        // SAFETY: the memory is the arena's, and paths are dropped only while nothing is being sent.
        if let Err(cause) = unsafe { self.pair.post(&mut self.chain) } {
            tracing::warn!("{} refused datagrams: {cause}", self.port.name());
        }
        self.chain.clear();
        true
    }

    fn receive(&mut self, thorough: bool, mut each: impl FnMut(Place, &[u8])) -> bool {
        // A send's completion uses up the wake-up too, and must not leave a sleeper deaf.
        let woken = thorough && self.completions.quieten();
        if !self.has_arrivals() && (!woken || self.arm()) {
            return false;
        }
        let mut arrived = mem::take(&mut self.arrived);
        for completion in arrived.drain(..).filter(|arrival| arrival.status != sys::WC_WR_FLUSH_ERR)
        {
            let (from, buffer) = (self.sender(&completion), completion.wr_id as u32);
            let datagram = self.incoming.bytes(buffer).get(HEADER..completion.byte_len as usize);
            if let (Some(datagram), sys::WC_SUCCESS) = (datagram, completion.status) {
                each(from, datagram);
            }
            self.emptied.push(buffer);
        }
        self.arrived = arrived;
        if let Err(cause) = self.pair.post_receives(&self.incoming, &self.emptied) {
            tracing::warn!("{} refused receive buffers: {cause}", self.port.name());
        }
        self.emptied.clear();
        true
    }

    fn arm(&mut self) -> bool {
        self.completions.arm();
        !self.has_arrivals()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.completions.descriptor()]
    }
}
