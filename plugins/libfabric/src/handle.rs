//! The objects that programs hold, and their tables of calls.

use std::{ffi::c_int, ptr, sync::Arc};

use crate::{
    abi::Context,
    errno::{Errno, Outcome},
    objects::{Bell, Domain, Ep, Objects, Queues},
};

/// Any of libfabric's `fi_ops*`: its size, then its calls in the header's order.
#[repr(C)]
pub struct Table<const N: usize>(pub usize, pub [*const (); N]);

// SAFETY: the pointers are to functions.
unsafe impl<const N: usize> Sync for Table<N> {}

/// The address of a [`Table`] of these calls.
macro_rules! table {
    ($($call:path),* $(,)?) => {{
        const N: usize = [$(stringify!($call)),*].len();
        static TABLE: $crate::handle::Table<N> =
            $crate::handle::Table(size_of::<$crate::handle::Table<N>>(), [$($call as *const ()),*]);
        (&raw const TABLE).cast::<()>()
    }};
}
pub(crate) use table;

/// Fills the slot of a call that the provider lacks, whatever its arguments.
pub extern "C" fn absent() -> isize {
    -(Errno::NOT_IMPLEMENTED.0 as isize)
}

/// A `struct fid`, the fields that its class adds, and then the provider's own.
#[repr(C)]
pub struct Handle {
    pub class: usize,
    context: Context,
    /// `fi_ops` and what follows it, which for an endpoint is seven more tables.
    pub fields: [*const (); 8],
    domain: Option<Arc<Domain>>,
    /// Which of the domain's objects of this class it is.
    pub index: usize,
    /// Outside the domain's lock, since any thread may signal a queue.
    pub bell: Option<Arc<Bell>>,
}

/// Where an opening call stores the new object.
pub type Out = *mut *mut Handle;

impl Handle {
    pub fn new(class: usize, context: Context, fields: &[*const ()]) -> Self {
        let fields = std::array::from_fn(|at| fields.get(at).copied().unwrap_or(ptr::null()));
        Self { class, context, fields, domain: None, index: 0, bell: None }
    }

    pub fn within(self, domain: &Arc<Domain>, index: usize) -> Self {
        Self { domain: Some(domain.clone()), index, ..self }
    }

    pub fn with_bell(self, bell: Option<Arc<Bell>>) -> Self {
        Self { bell, ..self }
    }

    #[inline]
    pub fn domain(&self) -> &Arc<Domain> {
        self.domain.as_ref().expect("only fabrics and event queues are outside a domain")
    }

    /// The interface version that the program asked for, which libfabric stores in a fabric.
    pub fn fabric_version(&self) -> u32 {
        // SAFETY: the field is wider, and as aligned.
        unsafe { (&raw const self.fields[2]).cast::<u32>().read() }
    }

    /// Runs a call on the endpoint that this is.
    #[inline(always)]
    pub fn on<R>(&self, call: impl FnOnce(&mut Ep, &mut Queues) -> R) -> R {
        self.domain().with(
            #[inline(always)]
            |all| call(&mut all.eps[self.index], &mut all.queues),
        )
    }

    pub fn shares_domain(&self, other: &Self) -> bool {
        other.domain.as_ref().is_some_and(|theirs| Arc::ptr_eq(self.domain(), theirs))
    }

    /// # Safety
    /// `out` is valid for a write.
    pub unsafe fn deliver(self, out: Out) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { out.write(Box::into_raw(Box::new(self))) };
        Ok(())
    }

    /// [`Self::close`] for one of a domain's objects.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn close_within(
        handle: *mut Self,
        release: impl FnOnce(&mut Objects, usize) -> Outcome,
    ) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { Self::close(handle, |it| it.domain().with(|all| release(all, it.index))) }
    }

    /// Frees a handle, if `release` lets go of what it stands for.
    ///
    /// # Safety
    /// It came from [`Self::deliver`], and is not used after a success.
    pub unsafe fn close(handle: *mut Self, release: impl FnOnce(&Self) -> Outcome) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { release(&*handle).map(|()| drop(Box::from_raw(handle))) }
    }
}

/// A timeout in milliseconds, where a negative one means none.
pub fn timeout(milliseconds: c_int) -> Option<std::time::Duration> {
    milliseconds.try_into().ok().map(std::time::Duration::from_millis)
}
