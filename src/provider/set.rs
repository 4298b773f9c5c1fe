//! An endpoint's providers, behind one enum so that the per-message calls inline.

use std::{
    fmt, iter,
    os::fd::{BorrowedFd, OwnedFd},
    time::Duration,
};

#[cfg(target_os = "linux")]
use super::shm::Shm;
#[cfg(feature = "sim")]
use super::sim::{Sim, SimCarrier};
#[cfg(all(feature = "verbs", target_os = "linux"))]
use super::verbs::{Datagrams, Verbs};
use super::{
    contract::{
        Body, Costs, Descriptors, Direction, LinkIndex, Purpose, Registration, Remote, Sink, Slot,
        Transport,
    },
    loopback::Loopback,
    ofi::Ofi,
    reliable::Reliable,
    tcp::Tcp,
    udp::Udp,
};
use crate::{
    address::Address,
    buffer::Buffer,
    frame::{Header, MIN_BODY},
    settings::ProviderName,
};

/// Routing has a bit for each.
const MAX_ROUTES: usize = 16;
const ROUNDS_PER_UNUSED: u32 = 8;

// Boxing would cost a load on every call, and an endpoint has only a few.
#[allow(clippy::large_enum_variant)]
#[repr(u8)]
pub(crate) enum Provider {
    Loopback(Loopback),
    #[cfg(target_os = "linux")]
    Shm(Shm),
    #[cfg(all(feature = "verbs", target_os = "linux"))]
    Verbs(Verbs),
    #[cfg(all(feature = "verbs", target_os = "linux"))]
    VerbsUd(Reliable<Datagrams>),
    Ofi(Ofi),
    Tcp(Tcp),
    Udp(Reliable<Udp>),
    #[cfg(feature = "sim")]
    Sim(Sim),
    #[cfg(feature = "sim")]
    SimDatagrams(Box<Reliable<SimCarrier, SimCarrier>>),
}

#[cfg(all(feature = "verbs", target_os = "linux"))]
impl From<Verbs> for Provider {
    fn from(verbs: Verbs) -> Self {
        Self::Verbs(verbs)
    }
}

#[cfg(all(feature = "verbs", target_os = "linux"))]
impl From<Reliable<Datagrams>> for Provider {
    fn from(datagrams: Reliable<Datagrams>) -> Self {
        Self::VerbsUd(datagrams)
    }
}

/// What opening a provider gives in a build without it.
impl From<!> for Provider {
    fn from(absent: !) -> Self {
        absent
    }
}

macro_rules! dispatch {
    ($provider:expr, $inner:ident => $call:expr) => {
        match $provider {
            #[cfg(target_os = "linux")]
            Provider::Shm($inner) => $call,
            Provider::Loopback($inner) => $call,
            Provider::Tcp($inner) => $call,
            #[cfg(all(feature = "verbs", target_os = "linux"))]
            Provider::Verbs($inner) => $call,
            #[cfg(all(feature = "verbs", target_os = "linux"))]
            Provider::VerbsUd($inner) => $call,
            Provider::Udp($inner) => $call,
            Provider::Ofi($inner) => $call,
            #[cfg(feature = "sim")]
            Provider::Sim($inner) => $call,
            #[cfg(feature = "sim")]
            Provider::SimDatagrams($inner) => $call,
        }
    };
}

/// What a provider's links take, which decides when routing uses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Within the host, and always the best choice.
    Local,
    /// Each link takes a descriptor or much memory.
    Connected,
    /// Links take next to nothing.
    Datagram,
}

impl Provider {
    fn class(&self) -> Class {
        match self {
            Self::Loopback(_) => Class::Local,
            #[cfg(target_os = "linux")]
            Self::Shm(_) => Class::Local,
            #[cfg(all(feature = "verbs", target_os = "linux"))]
            Self::VerbsUd(_) => Class::Datagram,
            Self::Udp(_) => Class::Datagram,
            #[cfg(feature = "sim")]
            Self::SimDatagrams(_) => Class::Datagram,
            _ => Class::Connected,
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Loopback(_) => ProviderName::Loopback.as_str(),
            #[cfg(target_os = "linux")]
            Self::Shm(_) => ProviderName::Shm.as_str(),
            #[cfg(all(feature = "verbs", target_os = "linux"))]
            Self::Verbs(_) => ProviderName::Verbs.as_str(),
            #[cfg(all(feature = "verbs", target_os = "linux"))]
            Self::VerbsUd(_) => ProviderName::VerbsUd.as_str(),
            Self::Ofi(_) => ProviderName::Ofi.as_str(),
            Self::Tcp(_) => ProviderName::Tcp.as_str(),
            Self::Udp(_) => ProviderName::Udp.as_str(),
            #[cfg(feature = "sim")]
            Self::Sim(_) | Self::SimDatagrams(_) => "sim",
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink, thorough: bool) -> bool {
        dispatch!(self, p => p.poll(sink, thorough))
    }

    #[inline(always)]
    pub fn unfinished(&self) -> bool {
        dispatch!(self, p => p.unfinished())
    }

    fn routes(&self, to: &Address) -> usize {
        dispatch!(self, p => p.routes(to))
    }

    #[inline(never)]
    fn send(&mut self, link: LinkIndex, header: &Header, body: &Body<'_>) -> bool {
        dispatch!(self, p => p.send(link, header, body))
    }
}

/// A link of any provider, or none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Link(u64);

impl Link {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn new(provider: u8, index: LinkIndex) -> Self {
        Self((u64::from(provider) + 1) << 32 | u64::from(index))
    }

    #[inline(always)]
    pub fn is_some(self) -> bool {
        self != Self::NONE
    }

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    #[inline(always)]
    pub fn provider(self) -> u8 {
        ((self.0 >> 32) as u8).wrapping_sub(1)
    }

    /// What the links of one provider have in common.
    #[inline(always)]
    fn family(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    fn index(self) -> LinkIndex {
        self.0 as LinkIndex
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.provider(), self.index())
    }
}

/// The providers in use, best first. The methods are [`Transport`]'s, for any of them.
pub(crate) struct Providers {
    open: Vec<Provider>,
    /// These outlast closing.
    names: Vec<&'static str>,
    /// Whether a provider has come to hold work that needs further polls.
    pub stirred: bool,
    /// A bit for each provider that has ever dialed, or had anything happen.
    used: u32,
    rounds: u32,
    /// Where shared memory is among them, and the same as its links have it. Finding it then need
    /// not wait for a link to be looked up.
    local: (usize, u32),
}

impl Providers {
    pub fn new(open: Vec<Provider>) -> Self {
        let local = open.iter().position(|it| it.name() == ProviderName::Shm.as_str()).unwrap_or(0);
        Self {
            local: (local, Link::new(local as u8, 0).family()),
            names: open.iter().map(Provider::name).collect(),
            open,
            stirred: false,
            used: 0,
            rounds: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn classes(&self) -> Vec<Class> {
        self.open.iter().map(Provider::class).collect()
    }

    pub fn name(&self, provider: u8) -> &'static str {
        self.names[usize::from(provider)]
    }

    /// Calls `poll` for each provider that is due, and returns whether anything happened to any.
    /// Those that have never been used are due only now and then, unless `thorough`.
    #[inline(always)]
    pub fn poll(
        &mut self,
        thorough: bool,
        mut poll: impl FnMut(u8, &mut Provider) -> bool,
    ) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        let all = thorough || self.rounds.is_multiple_of(ROUNDS_PER_UNUSED);
        let (mut due, mut happened) = (if all { u32::MAX } else { self.used }, false);
        while let Some(provider) = self.open.get_mut(due.trailing_zeros() as usize) {
            if poll(due.trailing_zeros() as u8, provider) {
                (self.used, happened) = (self.used | 1 << due.trailing_zeros(), true);
            }
            due &= due - 1;
        }
        happened
    }

    #[inline(always)]
    fn of(&mut self, link: Link) -> &mut Provider {
        &mut self.open[usize::from(link.provider())]
    }

    /// The provider of each route to `to`. This is the order that numbers them.
    pub fn routes(&self, to: &Address) -> impl Iterator<Item = u8> {
        let providers = self.open.iter().zip(0..);
        providers
            .flat_map(|(provider, at)| iter::repeat_n(at, provider.routes(to)))
            .take(MAX_ROUTES)
    }

    pub fn rails(&self, provider: u8, to: &Address) -> u8 {
        dispatch!(&self.open[usize::from(provider)], p => p.rails(to))
    }

    /// The provider and the rail of a link that is up, if it is on one.
    pub fn rail(&self, link: Link) -> Option<(u8, u8)> {
        let rail = dispatch!(&self.open[usize::from(link.provider())], p => p.rail(link.index()));
        rail.map(|rail| (link.provider(), rail))
    }

    /// The longest body that every link to `to` can carry.
    pub fn longest(&self, to: &Address) -> usize {
        let longest = |at| dispatch!(&self.open[usize::from(at)], p => p.longest());
        self.routes(to).map(longest).min().unwrap_or(MIN_BODY)
    }

    pub fn dial(&mut self, to: &Address, mut route: usize, slot: Slot) -> Link {
        self.stirred = true;
        for (provider, index) in self.open.iter_mut().zip(0..) {
            let Some(later) = route.checked_sub(provider.routes(to)) else {
                self.used |= 1 << index;
                return Link::new(index, dispatch!(provider, p => p.dial(to, route, slot)));
            };
            route = later;
        }
        unreachable!("the route is below `routes`")
    }

    pub fn close(&mut self, link: Link) {
        dispatch!(self.of(link), p => p.close(link.index()));
    }

    pub fn costs(&mut self, link: Link) -> Costs {
        dispatch!(self.of(link), p => p.costs(link.index()))
    }

    #[inline]
    pub fn piece(&mut self, link: Link, transfer: &Buffer, left: usize) -> usize {
        dispatch!(self.of(link), p => p.piece(link.index(), transfer, left))
    }

    #[inline(always)]
    fn local(&mut self, link: Link) -> Option<&mut Provider> {
        self.open.get_mut(self.local.0).filter(|_| link.family() == self.local.1)
    }

    /// Sends if `link` is one of shared memory, which is never left with work to finish.
    #[inline(always)]
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn send_locally(&mut self, link: Link, header: Header, bytes: &[u8]) -> bool {
        match self.local(link) {
            #[cfg(target_os = "linux")]
            Some(Provider::Shm(shm)) => shm.send_bytes(link.index(), header, bytes),
            _ => false,
        }
    }

    /// Offers the next frame on `link`, if that is one of shared memory, to `take`. The frame stays
    /// where it is unless `take` returns something.
    #[inline(always)]
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn offer_locally<const LONGEST: usize, R>(
        &mut self,
        link: Link,
        lingers: impl FnOnce() -> bool,
        take: impl FnOnce(&Header, &[u8]) -> Option<R>,
    ) -> Option<R> {
        match self.local(link) {
            #[cfg(target_os = "linux")]
            Some(Provider::Shm(shm)) => shm.offer::<LONGEST, R>(link.index(), lingers, take),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn send(&mut self, link: Link, header: &Header, body: &Body<'_>) -> bool {
        let provider = &mut self.open[usize::from(link.provider())];
        // Only shared memory is quick enough for a call to matter.
        #[cfg(target_os = "linux")]
        if let Provider::Shm(shm) = provider {
            return shm.send(link.index(), header, body);
        }
        let taken = provider.send(link.index(), header, body);
        self.stirred |= provider.unfinished();
        taken
    }

    #[inline]
    pub fn flush(&mut self) {
        self.open.iter_mut().for_each(|provider| dispatch!(provider, p => p.flush()));
    }

    pub fn unfinished(&self) -> bool {
        self.open.iter().any(Provider::unfinished)
    }

    pub fn expect(&mut self, link: Link) {
        let provider = &mut self.open[usize::from(link.provider())];
        dispatch!(provider, p => p.expect(link.index()));
        self.stirred |= provider.unfinished();
    }

    pub fn drained(&mut self) -> bool {
        self.open.iter_mut().all(|provider| dispatch!(provider, p => p.drained()))
    }

    pub fn doze(&mut self) -> Option<Duration> {
        self.open.iter_mut().filter_map(|provider| dispatch!(provider, p => p.doze())).min()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = Descriptors<'_>> {
        self.open.iter().filter_map(|provider| dispatch!(provider, p => p.descriptors()))
    }

    pub fn has_rdma(&mut self, link: Link) -> bool {
        dispatch!(self.of(link), p => p.has_rdma(link.index()))
    }

    /// # Safety
    /// As for [`Transport::register`].
    pub unsafe fn register(
        &mut self,
        link: Link,
        start: *mut u8,
        len: usize,
        purpose: Purpose,
    ) -> Option<Registration> {
        let provider = self.open.get_mut(usize::from(link.provider()))?;
        // SAFETY: the caller's promise.
        unsafe { dispatch!(provider, p => p.register(link.index(), start, len, purpose)) }
    }

    pub fn transfer(
        &mut self,
        link: Link,
        direction: Direction,
        local: &Registration,
        remote: Remote,
        token: u32,
    ) -> bool {
        dispatch!(self.of(link), p => p.transfer(link.index(), direction, local, remote, token))
    }

    pub fn share(&mut self, link: Link, file: BorrowedFd<'_>) -> bool {
        dispatch!(self.of(link), p => p.share(link.index(), file))
    }

    pub fn take_shared(&mut self, link: Link) -> Option<OwnedFd> {
        dispatch!(self.of(link), p => p.take_shared(link.index()))
    }

    pub fn shut_down(&mut self) {
        self.open.clear();
    }
}
