//! What we keep for each window, beside `osc/rdma`'s own module.

use std::{collections::BTreeMap, ffi::c_int};

use tagwire::{Access, Error, ErrorKind, Peer, Region, Result};
use tagwire_ompi_host::{self as host, Guarded, Ranks, sys::*};

/// One rank's memory.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Exposed {
    pub key: u64,
    pub start: u64,
    pub len: u64,
    /// The bytes in one step of a displacement.
    pub unit: u64,
}

pub struct Window {
    /// `osc/rdma`'s functions, from before ours took their place.
    pub rdma: ompi_osc_base_module_t,
    pub exposed: Vec<Exposed>,
    ranks: Ranks,
    /// Without `CPU_ATOMICS`: all our atomics meet in the owner's endpoint, which vectorises them.
    _region: Option<Region>,
}

/// Boxed, so that a window stays in place while other threads add theirs.
static WINDOWS: Guarded<BTreeMap<*mut ompi_win_t, Box<Window>>> = Guarded::new(BTreeMap::new());

impl Window {
    /// # Safety
    /// The caller is inside an MPI call on `win`, which is [`open`].
    #[inline]
    pub unsafe fn of<'a>(win: *mut ompi_win_t) -> &'a Self {
        // SAFETY: the caller's promise; MPI forbids freeing a window during another call on it.
        unsafe { &*WINDOWS.with(|windows| &raw const *windows[&win]) }
    }

    /// # Safety
    /// `win` is this window, and has this rank.
    #[inline]
    pub unsafe fn peer(&self, win: *mut ompi_win_t, rank: c_int) -> Result<Peer> {
        // SAFETY: the caller's promise.
        unsafe { self.ranks.peer((*win).w_group, rank) }
    }
}

/// Registers this rank's memory and learns everyone's. Collective over `comm`.
///
/// # Safety
/// `osc/rdma` has just made `win` over `comm`, with this memory.
pub unsafe fn open(
    win: *mut ompi_win_t,
    start: *mut u8,
    len: usize,
    unit: u32,
    comm: *mut ompi_communicator_t,
) -> Result<()> {
    // SAFETY: the caller's promise; `close` drops the region.
    unsafe {
        let register = || host::endpoint().register(start, len, Access::READ | Access::WRITE, None);
        let region = (len > 0).then(register).transpose()?;
        let size = (*(*comm).c_local_group).grp_proc_count as usize;
        let mut exposed = vec![Exposed::default(); size];
        exposed[(*comm).c_my_rank as usize] = Exposed {
            key: region.as_ref().map_or(0, |region| region.key().0),
            start: start.addr() as u64,
            len: len as u64,
            unit: unit.into(),
        };
        let entry_len = size_of::<Exposed>() as c_int;
        if tagwire_allgather(comm, exposed.as_mut_ptr().cast(), entry_len) != OPAL_SUCCESS {
            return Err(Error::new(ErrorKind::PeerLost, "a rank did not take part"));
        }
        let (rdma, ranks) = (*(*win).w_osc_module, Ranks::new(size));
        let window = Box::new(Window { rdma, exposed, ranks, _region: region });
        WINDOWS.with(|windows| windows.insert(win, window));
    }
    Ok(())
}

pub unsafe extern "C" fn close(win: *mut ompi_win_t) -> c_int {
    // SAFETY: Open MPI frees the window. osc/rdma starts with a barrier, and peers finish each
    // accumulate within its call, so none reaches the region once its memory has gone.
    unsafe {
        let status = Window::of(win).rdma.osc_free.expect("osc/rdma frees its windows")(win);
        drop(WINDOWS.with(|windows| windows.remove(&win)));
        status
    }
}
