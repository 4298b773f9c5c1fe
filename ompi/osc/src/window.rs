//! What we keep for each window, beside `osc/rdma`'s own module.

use std::{
    collections::BTreeMap,
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed},
};

use tagwire::{Access, Key, Region, Result, Target};
use tagwire_ompi_host::{self as host, Guarded, Payload, Ranks, sys::*};

use crate::{
    flight::{Flight, fail},
    gather::all_gather,
};

pub const COMPLETE: &str = "osc/rdma has every function";

/// One rank's memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Exposed {
    pub key: u64,
    pub start: u64,
    pub len: u64,
    /// The bytes in one step of a displacement.
    pub unit: u64,
}

impl Exposed {
    #[inline]
    pub fn holds(&self, offset: usize, len: usize) -> bool {
        offset.checked_add(len).is_some_and(|end| end as u64 <= self.len)
    }
}

pub struct Window {
    win: *mut ompi_win_t,
    pub my_rank: c_int,
    /// What the next synchronisation call has to wait for. It is empty if MPI has several threads.
    pub flight: Flight,
    /// Counts the calls that end an access epoch.
    epoch: AtomicU64,
    /// For each rank, that count as of when `osc/rdma` last allowed access to it.
    allowed: Vec<AtomicU64>,
    /// That count as of when it last allowed a flush.
    passive: AtomicU64,
    /// We have started an operation since the last flush.
    active: AtomicBool,
    /// `osc/rdma` may have been given an operation.
    pub shared: AtomicBool,
    /// `osc/rdma`'s functions, from before ours took their place.
    pub rdma: ompi_osc_base_module_t,
    pub exposed: Vec<Exposed>,
    ranks: Ranks,
    /// Without `CPU_ATOMICS`: all our atomics meet in the owner's endpoint, which vectorises them.
    _region: Option<Region>,
}

/// Boxed, so that a window stays in place while other threads add theirs.
static WINDOWS: Guarded<BTreeMap<*mut ompi_win_t, Box<Window>>> = Guarded::new(BTreeMap::new());

/// The window of the latest call, if MPI has one thread.
static LATEST: AtomicPtr<Window> = AtomicPtr::new(ptr::null_mut());

impl Window {
    /// # Safety
    /// The caller is inside an MPI call on `win`, which is [`open`].
    #[inline(always)]
    pub unsafe fn of<'a>(win: *mut ompi_win_t) -> &'a Self {
        // SAFETY: the caller's promise, and closing a window clears `LATEST`.
        unsafe {
            let latest = LATEST.load(Relaxed).as_ref().filter(|window| window.win == win);
            latest.unwrap_or_else(|| Self::look_up(win))
        }
    }

    #[cold]
    unsafe fn look_up<'a>(win: *mut ompi_win_t) -> &'a Self {
        // SAFETY: as for `of`; MPI forbids freeing a window during another call on it.
        let window = unsafe { &*WINDOWS.with(|windows| &raw const *windows[&win]) };
        if !host::threaded() {
            LATEST.store(ptr::from_ref(window).cast_mut(), Relaxed);
        }
        window
    }

    /// A call's target, whose addresses are offsets into `rank`'s memory.
    #[inline(always)]
    pub fn payload(
        &self,
        rank: c_int,
        displacement: isize,
        count: usize,
        datatype: *mut ompi_datatype_t,
    ) -> Payload {
        let offset = displacement.wrapping_mul(self.exposed[rank as usize].unit as isize);
        Payload::new(ptr::without_provenance(offset as usize), count, datatype)
    }

    /// The start of `rank`'s memory, or Open MPI's error code if no epoch is open to it.
    ///
    /// # Safety
    /// The caller is inside an MPI call on the window, with this rank and datatype.
    #[inline(always)]
    pub unsafe fn access(
        &self,
        rank: c_int,
        datatype: *const opal_datatype_t,
    ) -> Result<Target, c_int> {
        let (allowed, epoch) = (&self.allowed[rank as usize], self.epoch.load(Relaxed));
        // SAFETY: the caller's promise.
        unsafe {
            self.active.store(true, Relaxed);
            if allowed.load(Relaxed) != epoch {
                self.ask(rank, datatype.cast_mut().cast())?;
                allowed.store(epoch, Relaxed);
            }
            let peer =
                self.ranks.peer((*self.win).w_group, rank).unwrap_or_else(|error| fail(error));
            Ok(Target { peer, key: Key(self.exposed[rank as usize].key), offset: 0 })
        }
    }

    /// An empty put checks that an epoch is open, and takes a lock that was put off.
    #[cold]
    unsafe fn ask(&self, rank: c_int, datatype: *mut ompi_datatype_t) -> Result<(), c_int> {
        let put = self.rdma.osc_put.expect(COMPLETE);
        // SAFETY: as for `access`.
        match unsafe { put(ptr::null(), 0, datatype, rank, 0, 0, datatype, self.win) } {
            OPAL_SUCCESS => Ok(()),
            status => Err(status),
        }
    }

    /// Completes the operations on `rank`, or on all. `usual` is `osc/rdma`'s flush, which is left out
    /// if it has nothing to complete or to check. A loop of flushes alone still drives progress.
    ///
    /// # Safety
    /// The caller is inside an MPI call on the window.
    #[inline(always)]
    pub unsafe fn flush(&self, rank: Option<c_int>, usual: impl FnOnce() -> c_int) -> c_int {
        let epoch = self.epoch.load(Relaxed);
        let ours_alone = !self.shared.load(Relaxed)
            && self.active.load(Relaxed)
            && self.passive.load(Relaxed) == epoch
            && rank.is_none_or(|rank| {
                self.allowed.get(rank as usize).is_some_and(|at| at.load(Relaxed) == epoch)
            });
        self.active.store(false, Relaxed);
        let status = if ours_alone { OPAL_SUCCESS } else { usual() };
        if status == OPAL_SUCCESS {
            self.passive.store(epoch, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { self.flight.land() };
        status
    }

    /// # Safety
    /// The caller is inside an MPI call.
    pub unsafe fn end_epoch(&self) {
        self.epoch.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.flight.land() };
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
        let mine = Exposed {
            key: region.as_ref().map_or(0, |region| region.key().0),
            start: start.addr() as u64,
            len: len as u64,
            unit: unit.into(),
        };
        let exposed = all_gather(comm, mine)?;
        let size = exposed.len();
        let (rdma, ranks) = (*(*win).w_osc_module, Ranks::new(size));
        let allowed = (0..size).map(|_| AtomicU64::new(0)).collect();
        let (my_rank, flight, epoch) = ((*comm).c_my_rank, Flight::new(), AtomicU64::new(1));
        let window = Box::new(Window {
            win,
            my_rank,
            flight,
            epoch,
            allowed,
            passive: AtomicU64::new(0),
            active: AtomicBool::new(false),
            shared: AtomicBool::new(true),
            rdma,
            exposed,
            ranks,
            _region: region,
        });
        WINDOWS.with(|windows| windows.insert(win, window));
    }
    Ok(())
}

pub unsafe extern "C" fn close(win: *mut ompi_win_t) -> c_int {
    // SAFETY: Open MPI frees the window. osc/rdma starts with a barrier, before which peers land
    // their flights, so none reaches the region once its memory has gone.
    unsafe {
        Window::of(win).end_epoch();
        let status = Window::of(win).rdma.osc_free.expect("osc/rdma frees its windows")(win);
        LATEST.store(ptr::null_mut(), Relaxed);
        drop(WINDOWS.with(|windows| windows.remove(&win)));
        status
    }
}
