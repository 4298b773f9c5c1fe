//! Completion queues, shared receive queues and queue pairs.

use std::{
    io,
    os::fd::BorrowedFd,
    ptr::{self, NonNull},
    sync::Arc,
};

use smallvec::SmallVec;

use super::{
    arena::{Arena, BufferIndex},
    device::Device,
    sys::{self, Handle, SendWr, Sge, Wc, made, status},
};

/// Marks a receive's id, which is otherwise its buffer.
pub(super) const RECEIVE: u64 = 1 << 63;
/// The most completions that one poll takes.
pub(super) const BATCH: usize = 32;

/// A completion queue, with a channel to sleep on.
pub(super) struct Completions {
    device: Arc<Device>,
    channel: NonNull<sys::CompChannel>,
    queue: Handle,
    armed: bool,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for Completions {}

impl Completions {
    pub fn new(device: &Arc<Device>, entries: usize) -> io::Result<Self> {
        let (api, context) = (device.api, device.context());
        // SAFETY: the context is open, and the channel outlives the queue.
        unsafe {
            let channel = made((api.ibv_create_comp_channel)(context))?;
            let mut this =
                Self { device: device.clone(), channel, queue: ptr::null_mut(), armed: false };
            rustix::io::ioctl_fionbio(this.descriptor(), true)?;
            let queue = (api.ibv_create_cq)(context, entries as i32, 0, channel.as_ptr(), 0);
            this.queue = made(queue)?.as_ptr();
            Ok(this)
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns it.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }

    /// Adds at most [`BATCH`] completions to `found`.
    #[inline]
    pub fn poll(&mut self, found: &mut Vec<Wc>) {
        found.reserve(BATCH);
        let room = found.spare_capacity_mut().as_mut_ptr().cast::<Wc>();
        // SAFETY: there is room for a batch. A driver sets only some fields, hence the zeros.
        unsafe {
            let poll = (*self.device.context()).poll_cq;
            room.write_bytes(0, 1);
            if poll(self.queue, 1, room) == 1 {
                room.add(1).write_bytes(0, BATCH - 1);
                let more = poll(self.queue, BATCH as i32 - 1, room.add(1)).max(0);
                found.set_len(found.len() + 1 + more as usize);
            }
        }
    }

    /// Makes the descriptor readable at the next completion. Earlier ones need a poll.
    pub fn arm(&mut self) {
        self.armed = true;
        // SAFETY: the queue exists.
        unsafe { ((*self.device.context()).req_notify_cq)(self.queue, 0) };
    }

    /// Makes the descriptor unreadable again. Returns whether it was readable.
    pub fn quieten(&mut self) -> bool {
        let mut woken = false;
        let (api, mut queue, mut context) = (self.device.api, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel exists and does not block.
        unsafe {
            while self.armed
                && (api.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut context) == 0
            {
                (api.ibv_ack_cq_events)(queue, 1);
                woken = true;
            }
        }
        woken
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: both exist. The library refuses while a queue pair still uses the queue.
        unsafe {
            if !self.queue.is_null() {
                (self.device.api.ibv_destroy_cq)(self.queue);
            }
            (self.device.api.ibv_destroy_comp_channel)(self.channel.as_ptr());
        }
    }
}

/// Gives `buffers` to a receive queue in one call.
///
/// # Safety
/// `post` takes `queue`.
unsafe fn post_receives(
    post: sys::PostRecv,
    queue: Handle,
    arena: &Arena,
    buffers: &[BufferIndex],
) -> io::Result<()> {
    if buffers.is_empty() {
        return Ok(());
    }
    let mut chain: SmallVec<_, BATCH> =
        buffers.iter().map(|&buffer| (sys::RecvWr::default(), arena.whole(buffer))).collect();
    let mut next = ptr::null_mut::<sys::RecvWr>();
    for ((request, sge), &buffer) in chain.iter_mut().zip(buffers).rev() {
        let (wr_id, sg_list) =
            (RECEIVE | u64::from(buffer), ptr::from_mut(sge).expose_provenance());
        *request = sys::RecvWr { wr_id, next: next.expose_provenance(), sg_list, num_sge: 1 };
        next = request;
    }
    // SAFETY: the caller's promise. The device writes only to memory that is registered.
    status(unsafe { post(queue, next, &mut ptr::null_mut()) })
}

pub(super) struct SharedReceiveQueue {
    device: Arc<Device>,
    queue: Handle,
    post: sys::PostRecv,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for SharedReceiveQueue {}

impl SharedReceiveQueue {
    pub fn new(device: &Arc<Device>, entries: usize) -> io::Result<Self> {
        let mut wish = sys::SrqInitAttr { max_wr: entries as u32, max_sge: 1, ..<_>::default() };
        // SAFETY: the device is open.
        unsafe {
            let post = (*device.context()).post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
            let queue = made((device.api.ibv_create_srq)(device.pd, &mut wish))?.as_ptr();
            Ok(Self { device: device.clone(), queue, post })
        }
    }

    pub fn post(&mut self, arena: &Arena, buffers: &[BufferIndex]) -> io::Result<()> {
        // SAFETY: it is the device's call for such queues.
        unsafe { post_receives(self.post, self.queue, arena, buffers) }
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: it exists. The library refuses while a queue pair still uses it.
        unsafe { (self.device.api.ibv_destroy_srq)(self.queue) };
    }
}

/// What a queue pair is to be made of.
pub(super) struct Parts<'a> {
    pub kind: u32,
    pub completions: &'a Completions,
    pub shared: Option<&'a SharedReceiveQueue>,
    pub sends: usize,
    pub receives: usize,
}

pub(super) struct QueuePair {
    device: Arc<Device>,
    pair: NonNull<sys::Qp>,
    pub number: u32,
    /// The longest send that can be copied into its request.
    pub inline: usize,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub fn new(parts: &Parts<'_>) -> io::Result<Self> {
        let device = &parts.completions.device;
        let attempt = |max_inline_data| {
            let mut wish = sys::QpInitAttr {
                qp_context: 0,
                send_cq: parts.completions.queue,
                recv_cq: parts.completions.queue,
                srq: parts.shared.map(|shared| shared.queue).unwrap_or_default(),
                cap: sys::QpCap {
                    max_send_wr: parts.sends as u32,
                    max_recv_wr: parts.receives as u32,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                },
                qp_type: parts.kind,
                sq_sig_all: 0,
            };
            // SAFETY: the attributes name queues of this device.
            let pair = made(unsafe { (device.api.ibv_create_qp)(device.pd, &mut wish) })?;
            // SAFETY: it was just made.
            let number = unsafe { pair.as_ref() }.qp_num;
            let inline = wish.cap.max_inline_data as usize;
            Ok(Self { device: device.clone(), pair, number, inline })
        };
        // No query tells how much a device can inline.
        attempt(220).or_else(|_: io::Error| attempt(48)).or_else(|_| attempt(0))
    }

    pub fn modify(&mut self, mut attributes: sys::QpAttr, fields: i32) -> io::Result<()> {
        let (modify, fields) = (self.device.api.ibv_modify_qp, fields | sys::QP_STATE);
        // SAFETY: the queue pair exists.
        status(unsafe { modify(self.pair.as_ptr(), &mut attributes, fields) })
    }

    /// For one that has no shared receive queue.
    pub fn post_receives(&mut self, arena: &Arena, buffers: &[BufferIndex]) -> io::Result<()> {
        // SAFETY: it is the device's call for queue pairs.
        unsafe {
            let post = (*self.device.context()).post_recv;
            post_receives(post, self.pair.as_ptr().cast(), arena, buffers)
        }
    }

    /// Stops all its traffic. What was under way completes with an error.
    pub fn halt(&mut self) {
        // This fails only if the device has failed, which stops it too.
        let _ = self.modify(sys::QpAttr { qp_state: sys::QPS_ERR, ..<_>::default() }, 0);
    }

    /// Posts a chain of requests with one call, and so one doorbell.
    ///
    /// # Safety
    /// An inline request's memory is readable. A datagram's address handle outlives its request.
    #[inline]
    pub unsafe fn post(&mut self, chain: &mut [(SendWr, Sge)]) -> io::Result<()> {
        let mut next = ptr::null_mut::<SendWr>();
        for (request, sge) in chain.iter_mut().rev() {
            request.sg_list = ptr::from_mut(sge).expose_provenance();
            (request.num_sge, request.next) = (1, next.expose_provenance());
            next = request;
        }
        if next.is_null() {
            return Ok(());
        }
        // SAFETY: the caller's promise. The device checks all other memory against its keys.
        status(unsafe {
            ((*self.device.context()).post_send)(self.pair.as_ptr(), next, &mut ptr::null_mut())
        })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: it exists.
        unsafe { (self.device.api.ibv_destroy_qp)(self.pair.as_ptr()) };
    }
}
