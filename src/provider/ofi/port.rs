//! One libfabric endpoint, with the objects that it needs.

use std::{
    ffi::{c_char, c_int, c_void},
    io, mem,
    ptr::{self, null_mut},
};

use super::{
    library::{Offer, text},
    packets::{Errand, Packet},
};
use crate::{
    libfabric::{
        abi::{AvAttr, Context, CqAttr, ErrorEntry, Fid, MessageEntry},
        fi,
    },
    mac,
};

/// An endpoint's address, and then zeros.
pub type Name = [u8; 256];

/// Completions are read this many at a time.
const BATCH: usize = 16;
/// For providers that put no limit on pending operations. Their queues grow.
const DEEPEST_QUEUE: usize = 1 << 16;
/// Longer packets would have many providers wait for the receiver before they send.
const LONGEST_PACKET: usize = 16 << 10;
/// Providers that inject this much are at their best within that size.
const USEFUL_INJECT: usize = 4 << 10;

type Out = *mut *mut Fid;

/// Calls the function in a slot of one of an object's tables, as libfabric's headers do inline.
/// Its first argument is the object.
macro_rules! call {
    ($object:expr, $slot:expr $(, $argument:expr => $type:ty)*; $result:ty) => {{
        type Call = unsafe extern "C" fn(*mut Fid $(, $type)*) -> $result;
        let (object, (table, slot)): (*mut Fid, (usize, usize)) = ($object, $slot);
        // A table starts with its size.
        Fid::field(object, table).cast::<Call>().add(1 + slot).read()(object $(, $argument)*)
    }};
}

// The table, and the slot in it.
const CLOSE: (usize, usize) = (0, 0);
const BIND: (usize, usize) = (0, 1);
const CONTROL: (usize, usize) = (0, 2);
const OPEN_DOMAIN: (usize, usize) = (1, 0);
const OPEN_VECTOR: (usize, usize) = (1, 0);
const OPEN_QUEUE: (usize, usize) = (1, 1);
const OPEN_ENDPOINT: (usize, usize) = (1, 2);
const REGISTER: (usize, usize) = (2, 0);
const INSERT: (usize, usize) = (1, 0);
const REMOVE: (usize, usize) = (1, 3);
const READ: (usize, usize) = (1, 0);
const READ_ERROR: (usize, usize) = (1, 2);
const STRERROR: (usize, usize) = (1, 6);
const SET_NAME: (usize, usize) = (2, 0);
const GET_NAME: (usize, usize) = (2, 1);
const RECV: (usize, usize) = (3, 0);
const SEND: (usize, usize) = (3, 3);
const INJECT: (usize, usize) = (3, 6);

pub struct Port {
    endpoint: *mut Fid,
    queue: *mut Fid,
    vector: *mut Fid,
    domain: *mut Fid,
    fabric: *mut Fid,
    regions: Vec<*mut Fid>,
    mr_mode: c_int,
    inject: usize,
    /// Whether each send has to complete before the next to the same peer starts.
    pub in_lockstep: bool,
    pub name: Name,
    pub name_format: u32,
    /// The longest packet, and the most receives.
    pub packet: usize,
    pub receives: usize,
    pub offer: Offer,
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may use the objects, one at a time.
unsafe impl Send for Port {}

impl Port {
    pub fn open(offer: Offer) -> io::Result<Self> {
        // SAFETY: the info is whole.
        let (name_format, tx, rx, ep, domain) = unsafe {
            let info = &*offer.info;
            (info.addr_format, *info.tx, *info.rx, *info.ep, *info.domain)
        };
        let best = if tx.inject_size >= USEFUL_INJECT { tx.inject_size } else { usize::MAX };
        // It reads a header only once all of that is there. With a backlog, the kernel can close
        // its window in mid-header, and then both wait for ever. Its sends complete once read.
        let in_lockstep = offer.provider() == "sockets";
        let mut this = Self {
            endpoint: null_mut(),
            queue: null_mut(),
            vector: null_mut(),
            domain: null_mut(),
            fabric: null_mut(),
            regions: Vec::new(),
            mr_mode: domain.mr_mode,
            inject: if in_lockstep { 0 } else { tx.inject_size },
            in_lockstep,
            name: [0; _],
            name_format,
            packet: best.min(LONGEST_PACKET).min(ep.max_msg_size),
            receives: rx.size,
            offer,
        };
        this.open_objects(domain.av_type, tx.size.saturating_add(rx.size).min(DEEPEST_QUEUE))?;
        this.enable()?;
        Ok(this)
    }

    fn check(&self, call: &str, code: c_int) -> io::Result<()> {
        match code {
            0 => Ok(()),
            _ => Err(io::Error::other(format!("{call}: {}", self.offer.library.explain(code)))),
        }
    }

    fn open_objects(&mut self, av_type: c_int, depth: usize) -> io::Result<()> {
        let info = self.offer.info;
        // SAFETY: each call is made as its man page says, on an object that has just been opened.
        unsafe {
            let code = (self.offer.library.fabric)((*info).fabric, &mut self.fabric, null_mut());
            self.check("fi_fabric", code)?;
            let open = |parent, slot, attr: *mut c_void, out: Out| call!(parent, slot, attr => *mut c_void, out => Out, null_mut() => Context; c_int);
            let code = open(self.fabric, OPEN_DOMAIN, info.cast(), &mut self.domain);
            self.check("fi_domain", code)?;
            let mut attr = AvAttr { kind: av_type, ..mem::zeroed() };
            let code = open(self.domain, OPEN_VECTOR, (&raw mut attr).cast(), &mut self.vector);
            self.check("fi_av_open", code)?;
            let mut attr = CqAttr { size: depth, format: fi::CQ_FORMAT_MSG, ..mem::zeroed() };
            let code = open(self.domain, OPEN_QUEUE, (&raw mut attr).cast(), &mut self.queue);
            self.check("fi_cq_open", code)?;
            let code = open(self.domain, OPEN_ENDPOINT, info.cast(), &mut self.endpoint);
            self.check("fi_endpoint", code)
        }
    }

    /// # Safety
    /// Both objects are open.
    unsafe fn bind(&self, object: *mut Fid, to: *mut Fid, flags: u64) -> io::Result<()> {
        // SAFETY: the caller's promise.
        self.check("fi_bind", unsafe { call!(object, BIND, to => *mut Fid, flags => u64; c_int) })
    }

    /// # Safety
    /// The object is open.
    unsafe fn start(&self, object: *mut Fid) -> io::Result<()> {
        // SAFETY: the caller's promise.
        let code =
            unsafe { call!(object, CONTROL, fi::ENABLE => c_int, null_mut() => Context; c_int) };
        self.check("fi_enable", code)
    }

    fn enable(&mut self) -> io::Result<()> {
        // SAFETY: the objects are open, and each name is as long as is said.
        unsafe {
            self.bind(self.endpoint, self.vector, 0)?;
            self.bind(self.endpoint, self.queue, fi::SEND | fi::RECV)?;
            // Its own choice is the process id, which other namespaces and later processes share.
            if self.offer.provider() == "shm" {
                let unique = hex::encode(mac::random::<8>().map_err(io::Error::other)?);
                let name = format!("fi_shm://tagwire-{}-{unique}\0", std::process::id());
                let (start, len) = (name.as_ptr(), name.len());
                let code = call!(self.endpoint, SET_NAME, start => *const u8, len => usize; c_int);
                self.check("fi_setname", code)?;
            }
            self.start(self.endpoint)?;
            let (start, mut len) = (self.name.as_mut_ptr(), self.name.len() - 1);
            let code =
                call!(self.endpoint, GET_NAME, start => *mut u8, &mut len => *mut usize; c_int);
            self.check("fi_getname", code)
        }
    }

    /// Makes memory fit for packets, and returns its descriptor.
    ///
    /// # Safety
    /// The memory outlives the port.
    pub unsafe fn register(&mut self, start: *mut u8, len: usize) -> io::Result<*mut c_void> {
        if self.mr_mode & fi::MR_LOCAL == 0 {
            return Ok(null_mut());
        }
        let (key, mut region) = (self.regions.len() as u64, null_mut());
        // SAFETY: the caller's promise, and fi_mr(3). A region's second field is its descriptor.
        unsafe {
            let code = call!(self.domain, REGISTER, start => *mut u8, len => usize,
                fi::SEND | fi::RECV => u64, 0 => u64, key => u64, 0 => u64, &mut region => Out,
                null_mut() => Context; c_int);
            self.check("fi_mr_reg (see ulimit -l)", code)?;
            self.regions.push(region);
            if self.mr_mode & fi::MR_ENDPOINT != 0 {
                self.bind(region, self.endpoint, 0)?;
                self.start(region)?;
            }
            Ok(Fid::field(region, 1).cast_mut().cast())
        }
    }

    pub fn insert(&mut self, name: &Name) -> io::Result<u64> {
        let (mut name, mut address) = (*name, fi::ADDR_UNSPEC);
        // Some providers take it for a string.
        name[name.len() - 1] = 0;
        // SAFETY: no provider's names are longer.
        let count = unsafe {
            call!(self.vector, INSERT, name.as_ptr() => *const u8, 1 => usize,
                &mut address => *mut u64, 0 => u64, null_mut() => Context; c_int)
        };
        let code = if count == 0 { libc::EADDRNOTAVAIL } else { count.min(0) };
        self.check("fi_av_insert", code).map(|()| address)
    }

    /// Nothing is being sent to the peer.
    pub fn remove(&mut self, mut address: u64) {
        // SAFETY: it is one address. A provider that cannot remove it keeps it.
        unsafe {
            call!(self.vector, REMOVE, &mut address => *mut u64, 1 => usize, 0 => u64; c_int)
        };
    }

    /// Whether an operation was posted, and not put off for lack of room.
    #[inline]
    fn posted(&self, call: &str, code: isize) -> io::Result<bool> {
        if code == -(libc::EAGAIN as isize) {
            return Ok(false);
        }
        self.check(call, code as c_int).map(|()| true)
    }

    /// Sends the bytes with no completion. `None` if they are too many for that.
    #[inline]
    pub fn inject(&mut self, bytes: &[u8], to: u64) -> Option<io::Result<bool>> {
        (bytes.len() <= self.inject).then(|| {
            // SAFETY: the provider copies the bytes, which need no descriptor.
            let code = unsafe {
                call!(self.endpoint, INJECT, bytes.as_ptr() => *const u8, bytes.len() => usize,
                    to => u64; isize)
            };
            self.posted("fi_inject", code)
        })
    }

    /// Hands the packet to libfabric until it completes. If that fails it comes back, with the
    /// cause unless that is a lack of room.
    #[inline]
    pub fn post(&mut self, packet: Packet, errand: Errand) -> Result<(), (Packet, io::Result<()>)> {
        let (name, slot, len, peer) = match errand {
            Errand::Receive => ("fi_recv", RECV, packet.capacity(), fi::ADDR_UNSPEC),
            Errand::Send { to, .. } => ("fi_send", SEND, packet.len(), to),
        };
        let (start, descriptor) = (packet.start(), packet.descriptor());
        let context = packet.into_context(errand);
        // SAFETY: nothing touches the packet until its context comes back.
        unsafe {
            let code = call!(self.endpoint, slot, start => *mut u8, len => usize,
                descriptor => *mut c_void, peer => u64, context => Context; isize);
            match self.posted(name, code) {
                Ok(true) => Ok(()),
                refused => {
                    Err((Packet::from_context(context).expect("it is one").0, refused.map(drop)))
                }
            }
        }
    }

    /// Drives the provider, and hands over some packets that it is done with, each with why it
    /// failed if it did. Returns whether anything had completed.
    #[inline]
    pub fn poll(&mut self, mut each: impl FnMut(Packet, Errand, Option<String>)) -> bool {
        let mut entries = [mem::MaybeUninit::<MessageEntry>::uninit(); BATCH];
        // SAFETY: there is room for that many entries of the queue's format, the provider fills as
        // many as it says, and each context is a packet's or else that of an inject, null.
        unsafe {
            let to = entries.as_mut_ptr().cast();
            let count = call!(self.queue, READ, to => *mut c_void, BATCH => usize; isize);
            for entry in &entries[..count.max(0) as usize] {
                let MessageEntry { context, len, .. } = entry.assume_init();
                if let Some((mut packet, errand)) = Packet::from_context(context) {
                    packet.set_len(len);
                    each(packet, errand, None);
                }
            }
            let failure = (count == -(fi::EAVAIL as isize)).then(|| self.read_error()).flatten();
            let Some((context, why)) = failure else { return count > 0 };
            match Packet::from_context(context) {
                Some((packet, errand)) => each(packet, errand, Some(why)),
                None => tracing::debug!("libfabric failed to send a packet: {why}"),
            }
        }
        true
    }

    #[cold]
    fn read_error(&mut self) -> Option<(Context, String)> {
        let mut words = [0; 256];
        // SAFETY: the calls are made as fi_cq(3) says, and zeros are a valid entry.
        unsafe {
            let mut error: ErrorEntry = mem::zeroed();
            let to = ptr::from_mut(&mut error);
            if call!(self.queue, READ_ERROR, to => *mut ErrorEntry, 0 => u64; isize) < 1 {
                return None;
            }
            let detail = call!(self.queue, STRERROR, error.prov_errno => c_int,
                error.err_data => *const u8, words.as_mut_ptr() => *mut c_char,
                words.len() - 1 => usize; *const c_char);
            let why = format!("{} ({})", self.offer.library.explain(error.err), text(detail));
            Some((error.entry.context, why))
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let (endpoint, regions) = (&[self.endpoint][..], &self.regions[..]);
        // A region has to go before an endpoint that it is bound to, and else after its receives.
        let first = if self.mr_mode & fi::MR_ENDPOINT != 0 {
            [regions, endpoint]
        } else {
            [endpoint, regions]
        };
        let rest = [self.queue, self.vector, self.domain, self.fabric];
        for object in first.concat().into_iter().chain(rest).filter(|object| !object.is_null()) {
            // SAFETY: it is open, and all that used it is closed.
            let code = unsafe { call!(object, CLOSE; c_int) };
            if let Err(cause) = self.check("fi_close", code) {
                tracing::warn!("libfabric: {cause}");
            }
        }
    }
}
