//! What a communicator has of this component: its team, and the loop that drives it.

use std::{
    ffi::c_int,
    hint, ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use tagwire::{
    Completion, ErrorKind, Result,
    collective::{Call, Contexts, Member, Plain, Progress, Team},
};
use tagwire_ompi_host::{self as host, Guarded, Handler, sys::*};

use crate::{below::Below, counts};

/// Looks at shared memory between polls, and between turns for all of Open MPI's components.
const LOOKS_PER_POLL: u32 = 16;
const LOOKS_PER_TURN: u32 = 256;
/// After this many, wait for an entry instead, which also tells of a death.
const LOOKS_BEFORE_PARKING: u32 = 1 << 16;

static IGNORED: Handler = Handler(|_, _| {});

static mut CLASS: opal_class_t = opal_class_t {
    cls_name: c"mca_coll_tagwire_module_t".as_ptr(),
    cls_parent: &raw mut mca_coll_base_module_t_class,
    cls_destruct: Some(Module::destruct),
    cls_sizeof: size_of::<Module>(),
    // SAFETY: Open MPI fills in the rest.
    ..unsafe { std::mem::zeroed() }
};

#[repr(C)]
pub struct Module {
    table: mca_coll_base_module_t,
    pub below: Below,
    pub handed_on: u64,
    /// Made by the first call, so that a communicator costs little until then.
    driver: *mut Driver,
}

#[repr(C)]
struct Driver {
    handler: Handler,
    team: Guarded<Team>,
    has_news: AtomicBool,
    calls: u64,
    in_shared_memory: u64,
}

/// A call's last two arguments. MPI lets one thread at a time make collective calls on a communicator.
#[derive(Clone, Copy)]
pub struct Site {
    comm: *mut ompi_communicator_t,
    pub module: *mut Module,
    pub rank: usize,
    pub ranks: usize,
}

impl Module {
    /// # Safety
    /// The caller is inside an MPI call.
    pub unsafe fn create() -> *mut mca_coll_base_module_t {
        // SAFETY: the class describes a `Module`, whose own fields may all be zero.
        unsafe {
            let module = tagwire_new(&raw mut CLASS).cast::<Self>();
            if !module.is_null() {
                (&raw mut (*module).below).write_bytes(0, 1);
                ((*module).handed_on, (*module).driver) = (0, ptr::null_mut());
                (*module).table.coll_module_enable = Some(Self::enable);
            }
            module.cast()
        }
    }

    /// Components are enabled from the lowest priority up, and all live as long as the communicator.
    unsafe extern "C" fn enable(
        module: *mut mca_coll_base_module_t,
        comm: *mut ompi_communicator_t,
    ) -> c_int {
        // SAFETY: the module is from `create`, and the communicator has its table by now.
        unsafe { (*module.cast::<Self>()).below = Below::of(&*(*comm).c_coll) };
        OPAL_SUCCESS
    }

    unsafe extern "C" fn destruct(object: *mut opal_object_t) {
        // SAFETY: it is a module from `create`, with no call under way.
        unsafe {
            let module = &*object.cast::<Self>();
            counts::HANDED_ON.fetch_add(module.handed_on, Relaxed);
            if !module.driver.is_null() {
                let driver = Box::from_raw(module.driver);
                counts::CALLS.fetch_add(driver.calls, Relaxed);
                counts::IN_SHARED_MEMORY.fetch_add(driver.in_shared_memory, Relaxed);
            }
        }
    }
}

impl Site {
    /// # Safety
    /// They are a collective call's, and the site is used only within that call.
    #[inline]
    pub unsafe fn new(comm: *mut ompi_communicator_t, module: *mut mca_coll_base_module_t) -> Self {
        // SAFETY: the caller's promise.
        let (rank, ranks) = unsafe { ((*comm).c_my_rank, (*(*comm).c_local_group).grp_proc_count) };
        Self { comm, module: module.cast(), rank: rank as usize, ranks: ranks as usize }
    }

    /// Blocks until the call has ended, and returns MPI's code for its outcome.
    ///
    /// # Safety
    /// The call's memory is valid.
    #[inline(never)]
    pub unsafe fn run(self, call: &Call) -> c_int {
        // SAFETY: the caller's promise, and that made to `new`.
        match unsafe { self.driver().and_then(|driver| Driver::run(driver, call)) } {
            Ok(()) => MPI_SUCCESS,
            Err(error) => {
                host::report(&error);
                if error.kind() == ErrorKind::Invalid { MPI_ERR_ARG } else { MPI_ERR_OTHER }
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    pub unsafe fn run_plain(self, call: Plain) -> c_int {
        // SAFETY: as in `run`, which starts the same call. Between calls a team gets no entries.
        unsafe {
            let driver = (*self.module).driver;
            if !driver.is_null()
                && (*driver).team.with(
                    #[inline(always)]
                    move |team| team.try_now(call, opal_progress_yield_when_idle),
                )
            {
                (*driver).calls += 1;
                (*driver).in_shared_memory += 1;
                return MPI_SUCCESS;
            }
            self.run(&call.into())
        }
    }

    #[inline]
    unsafe fn driver(self) -> Result<*mut Driver> {
        // SAFETY: promised to `new`.
        unsafe {
            if (*self.module).driver.is_null() {
                (*self.module).driver = self.new_driver()?;
            }
            Ok((*self.module).driver)
        }
    }

    #[cold]
    unsafe fn new_driver(self) -> Result<*mut Driver> {
        // SAFETY: promised to `new`. The driver is written before anything is posted.
        unsafe {
            let (group, ranks) = (host::context_id(self.comm), (*self.comm).c_local_group);
            let member = |rank| {
                Ok(Member { peer: host::peer_named(tagwire_name_of_rank(ranks, rank))?, group })
            };
            let members = (0..self.ranks as c_int).map(member).collect::<Result<_>>()?;
            let place = Box::into_raw(Box::<Driver>::new_uninit()).cast::<Driver>();
            let contexts = Contexts {
                team: place.expose_provenance() as u64,
                ignored: (&raw const IGNORED).expose_provenance() as u64,
            };
            let team = Team::new(host::endpoint(), self.rank, members, contexts)
                .expect("the ranks were just inserted");
            place.write(Driver {
                handler: Handler(Driver::deliver),
                team: Guarded::new(team.relaxed()),
                has_news: AtomicBool::new(false),
                calls: 0,
                in_shared_memory: 0,
            });
            Ok(place)
        }
    }
}

impl Driver {
    unsafe fn deliver(handler: *mut Handler, entry: &Completion) {
        let driver = handler.cast::<Self>();
        // SAFETY: the call that the entry belongs to cannot end until the team is unlocked.
        unsafe {
            (*driver).team.with(|team| {
                team.deliver(entry);
                (*driver).has_news.store(true, Relaxed);
            })
        }
    }

    #[inline]
    unsafe fn run(driver: *mut Self, call: &Call) -> Result<()> {
        // SAFETY: as for `Site::run`. The team does not poll, so it is never re-entered.
        unsafe {
            let (team, has_news) = (&(*driver).team, &(*driver).has_news);
            team.with(|team| team.start(call, 0))?;
            let mut looks = 0u32;
            loop {
                let progress = team.with(|team| {
                    has_news.store(false, Relaxed);
                    team.advance()
                });
                match progress {
                    Progress::Ended(_, outcome) => {
                        (*driver).calls += 1;
                        (*driver).in_shared_memory += u64::from(team.with(|t| t.shares_memory()));
                        return outcome;
                    }
                    Progress::Watching if looks < LOOKS_BEFORE_PARKING => {
                        looks += 1;
                        pause(looks);
                    }
                    Progress::Watching => {
                        looks = 0;
                        team.with(Team::park);
                    }
                    Progress::Waiting | Progress::Idle => {
                        host::wait_until(|| has_news.load(Relaxed))
                    }
                }
            }
        }
    }
}

/// Other ranks may be waiting for this one's core, or for its part in their messages.
#[inline]
unsafe fn pause(looks: u32) {
    // SAFETY: the caller is inside an MPI call.
    unsafe {
        match (opal_progress_yield_when_idle, looks.is_multiple_of(LOOKS_PER_POLL)) {
            (true, false) => thread::yield_now(),
            (false, false) => hint::spin_loop(),
            (false, true) if !looks.is_multiple_of(LOOKS_PER_TURN) => _ = host::progress(),
            (_, true) => opal_progress(),
        }
    }
}
