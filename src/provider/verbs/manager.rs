//! Connections made by librdmacm, which iWARP needs.
//!
//! The queue pairs are not the library's: its device contexts last as long as the process, and do
//! not work in a forked child.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::BorrowedFd,
    ptr::{self, NonNull},
    sync::Arc,
};

use socket2::SockAddr;

use super::{
    queues::QueuePair,
    sys::{self, Rdmacm, made, status},
};

const RESOLVE_MS: i32 = 5000;

/// Proves that a connection comes from the peer that was admitted on the socket.
pub(super) type Ticket = [u8; 16];

/// Where the events of a provider's connections arrive.
pub(super) struct Manager {
    api: &'static Rdmacm,
    channel: NonNull<sys::EventChannel>,
}

// SAFETY: librdmacm may be called from any thread, and nothing here changes.
unsafe impl Send for Manager {}
// SAFETY: as above.
unsafe impl Sync for Manager {}

pub(super) enum Event {
    /// A peer wants to connect. Dropping the id refuses it.
    Request(Id, Ticket),
    /// Something happened to the id with this [`Id::key`].
    Step(usize, Step),
}

pub(super) enum Step {
    AddressResolved,
    RouteResolved,
    Accepted,
    Established,
    Irrelevant,
    Ended(String),
}

impl Manager {
    pub fn new() -> io::Result<Arc<Self>> {
        let api = Rdmacm::get().map_err(io::Error::other)?;
        // SAFETY: it takes no arguments.
        let this = Self { api, channel: made(unsafe { (api.rdma_create_event_channel)() })? };
        rustix::io::ioctl_fionbio(this.descriptor(), true)?;
        Ok(Arc::new(this))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns it.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }

    fn id(self: &Arc<Self>) -> io::Result<Id> {
        let mut id = ptr::null_mut();
        // SAFETY: the channel exists.
        status(unsafe {
            (self.api.rdma_create_id)(self.channel.as_ptr(), &mut id, 0, sys::PS_TCP)
        })?;
        Ok(Id { manager: self.clone(), id })
    }

    /// Listens at `ip`, and returns the port.
    pub fn listen(self: &Arc<Self>, ip: IpAddr) -> io::Result<(Id, u16)> {
        let (listener, place) = (self.id()?, SockAddr::from(SocketAddr::new(ip, 0)));
        // SAFETY: the id exists, and the address is whole.
        let port = unsafe {
            status((self.api.rdma_bind_addr)(listener.id, place.as_ptr().cast()))?;
            status((self.api.rdma_listen)(listener.id, 0))?;
            (self.api.rdma_get_src_port)(listener.id)
        };
        Ok((listener, u16::from_be(port)))
    }

    /// Starts to look for `to`.
    pub fn resolve(self: &Arc<Self>, from: IpAddr, to: SocketAddr) -> io::Result<Id> {
        let (id, from, to) =
            (self.id()?, SockAddr::from(SocketAddr::new(from, 0)), SockAddr::from(to));
        let (from, to) = (from.as_ptr().cast(), to.as_ptr().cast());
        // SAFETY: the id exists, and the addresses are whole.
        status(unsafe { (self.api.rdma_resolve_addr)(id.id, from, to, RESOLVE_MS) })?;
        Ok(id)
    }

    pub fn next(self: &Arc<Self>) -> Option<Event> {
        let mut event = ptr::null_mut();
        // SAFETY: the event and its private data are valid until it is acknowledged.
        unsafe {
            status((self.api.rdma_get_cm_event)(self.channel.as_ptr(), &mut event)).ok()?;
            let sys::CmEvent { id, event: kind, status, ref param, .. } = *event;
            let step = |step| Event::Step(id.addr(), step);
            let outcome = match kind {
                sys::CM_EVENT_CONNECT_REQUEST => {
                    let whole = usize::from(param.private_data_len) >= size_of::<Ticket>();
                    let ticket = whole.then(|| param.private_data.cast::<Ticket>().read());
                    Event::Request(Id { manager: self.clone(), id }, ticket.unwrap_or_default())
                }
                sys::CM_EVENT_ADDR_RESOLVED => step(Step::AddressResolved),
                sys::CM_EVENT_ROUTE_RESOLVED => step(Step::RouteResolved),
                sys::CM_EVENT_CONNECT_RESPONSE => step(Step::Accepted),
                sys::CM_EVENT_ESTABLISHED => step(Step::Established),
                sys::CM_EVENT_ADDR_CHANGE | sys::CM_EVENT_TIMEWAIT_EXIT => step(Step::Irrelevant),
                _ => {
                    let name = sys::string((self.api.rdma_event_str)(kind));
                    step(Step::Ended(format!("librdmacm reports {name}, status {status}")))
                }
            };
            (self.api.rdma_ack_cm_event)(event);
            Some(outcome)
        }
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        // SAFETY: every id holds a reference, and so is gone.
        unsafe { (self.api.rdma_destroy_event_channel)(self.channel.as_ptr()) };
    }
}

/// A listener, or one end of a connection.
pub(super) struct Id {
    manager: Arc<Manager>,
    id: sys::Handle,
}

// SAFETY: librdmacm may be called from any thread.
unsafe impl Send for Id {}

impl Id {
    pub fn key(&self) -> usize {
        self.id.addr()
    }

    pub fn resolve_route(&mut self) -> io::Result<()> {
        // SAFETY: the id exists.
        status(unsafe { (self.manager.api.rdma_resolve_route)(self.id, RESOLVE_MS) })
    }

    /// Takes the connection's queue pair through `states`, as the library says.
    pub fn drive(
        &mut self,
        pair: &mut QueuePair,
        states: &[u32],
        read_depth: u8,
    ) -> io::Result<()> {
        for &qp_state in states {
            let (mut attributes, mut fields) = (sys::QpAttr { qp_state, ..<_>::default() }, 0);
            // SAFETY: the id exists.
            status(unsafe {
                (self.manager.api.rdma_init_qp_attr)(self.id, &mut attributes, &mut fields)
            })?;
            (attributes.max_rd_atomic, attributes.max_dest_rd_atomic) = (read_depth, read_depth);
            pair.modify(attributes, fields)?;
        }
        Ok(())
    }

    /// Confirms a connection that the peer has accepted. iWARP has no such step.
    pub fn establish(&mut self) -> io::Result<()> {
        // SAFETY: the id exists.
        status(unsafe { (self.manager.api.rdma_establish)(self.id) })
    }

    /// Connects with `ticket`, or without one accepts.
    pub fn join(
        &mut self,
        pair: &QueuePair,
        ticket: Option<&Ticket>,
        read_depth: u8,
    ) -> io::Result<()> {
        let data = ticket.map_or(&[][..], |ticket| ticket);
        let mut terms = sys::ConnParam {
            private_data: ticket.map_or(ptr::null(), |ticket| ticket.as_ptr()),
            private_data_len: data.len() as u8,
            responder_resources: read_depth,
            initiator_depth: read_depth,
            flow_control: 0,
            retry_count: 7,
            rnr_retry_count: 7,
            srq: 1,
            qp_num: pair.number,
        };
        let api = self.manager.api;
        let call = if ticket.is_some() { api.rdma_connect } else { api.rdma_accept };
        // SAFETY: the id exists, and the data is as long as stated.
        status(unsafe { call(self.id, &mut terms) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: it exists, and all its events were acknowledged.
        unsafe { (self.manager.api.rdma_destroy_id)(self.id) };
    }
}
