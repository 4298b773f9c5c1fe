//! The memory that libfabric sends from and receives into.

use std::{ffi::c_void, io, ptr::NonNull, slice};

use memmap2::MmapRaw;

/// Packets come in blocks of this many.
const BLOCK: usize = 64;

/// Why a packet is with libfabric.
#[derive(Clone, Copy)]
pub enum Errand {
    Receive,
    /// For the link with this key, to the peer with this `fi_addr_t`.
    Send {
        key: u64,
        to: u64,
    },
}

/// Lies in front of a packet's bytes.
#[repr(C, align(64))]
struct Ticket {
    /// `fi_context2`, which is the provider's while the packet is posted.
    context: [usize; 8],
    descriptor: *mut c_void,
    errand: Errand,
    len: usize,
    capacity: usize,
}

/// The sole handle on one buffer. It goes back to its [`Packets`], and is not used after those.
pub struct Packet(NonNull<Ticket>);

// SAFETY: it is the sole handle.
unsafe impl Send for Packet {}

impl Packet {
    fn ticket(&self) -> &Ticket {
        // SAFETY: the pool lives, and libfabric does not have the packet.
        unsafe { self.0.as_ref() }
    }

    fn ticket_mut(&mut self) -> &mut Ticket {
        // SAFETY: as in `ticket`.
        unsafe { self.0.as_mut() }
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    pub fn len(&self) -> usize {
        self.ticket().len
    }

    pub fn capacity(&self) -> usize {
        self.ticket().capacity
    }

    pub fn descriptor(&self) -> *mut c_void {
        self.ticket().descriptor
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `len` is within the buffer, which started as zeros.
        unsafe { slice::from_raw_parts(self.start(), self.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len()) }
    }

    /// As far as its capacity goes.
    pub fn set_len(&mut self, len: usize) {
        self.ticket_mut().len = len.min(self.capacity());
    }

    /// Gives the handle up, for the context of an operation.
    pub fn into_context(mut self, errand: Errand) -> *mut c_void {
        self.ticket_mut().errand = errand;
        self.0.as_ptr().cast()
    }

    /// # Safety
    /// `context` is null, or came from [`Self::into_context`] for an operation that is over.
    pub unsafe fn from_context(context: *mut c_void) -> Option<(Self, Errand)> {
        let packet = Self(NonNull::new(context.cast())?);
        let errand = packet.ticket().errand;
        Some((packet, errand))
    }
}

pub struct Packets {
    pub capacity: usize,
    free: Vec<Packet>,
    blocks: Vec<MmapRaw>,
}

impl Packets {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, free: Vec::new(), blocks: Vec::new() }
    }

    /// An empty packet. `register` gives the descriptor for a new block.
    #[inline]
    pub fn take(
        &mut self,
        register: impl FnOnce(*mut u8, usize) -> io::Result<*mut c_void>,
    ) -> io::Result<Packet> {
        if self.free.is_empty() {
            self.grow(register)?;
        }
        Ok(self.free.pop().expect("it has grown"))
    }

    #[inline]
    pub fn give(&mut self, mut packet: Packet) {
        packet.set_len(0);
        self.free.push(packet);
    }

    #[cold]
    fn grow(
        &mut self,
        register: impl FnOnce(*mut u8, usize) -> io::Result<*mut c_void>,
    ) -> io::Result<()> {
        let capacity = self.capacity;
        let stride = (size_of::<Ticket>() + capacity).next_multiple_of(align_of::<Ticket>());
        let block = MmapRaw::from(memmap2::MmapMut::map_anon(BLOCK * stride)?);
        let descriptor = register(block.as_mut_ptr(), block.len())?;
        for at in 0..BLOCK {
            let errand = Errand::Receive;
            // SAFETY: each stride of the block has room for a ticket, and is aligned for one.
            unsafe {
                let ticket = block.as_mut_ptr().add(at * stride).cast::<Ticket>();
                ticket.write(Ticket { context: [0; _], descriptor, errand, len: 0, capacity });
                self.free.push(Packet(NonNull::new_unchecked(ticket)));
            }
        }
        self.blocks.push(block);
        Ok(())
    }
}
