//! Several operations that end as one.

use std::sync::{Arc, OnceLock};

use super::{Dispatcher, Operation, SUCCESS, Started, Waiter, context_of};
use crate::{Completion, Result};

/// Each pending part holds a count of the `Arc`, and whoever lets go of the last ends the whole.
#[repr(C)]
pub(super) struct Parts {
    waiter: Waiter,
    whole: u64,
    failure: OnceLock<Completion>,
}

impl Parts {
    /// Posts `parts` in order, stopping at a failure. Unless this returns an error, `whole` gets
    /// one entry when all have ended: the first failure, if there was one.
    ///
    /// # Safety
    /// As for [`Operation::post`].
    pub unsafe fn post(
        dispatcher: &Dispatcher,
        whole: u64,
        parts: impl Iterator<Item = impl Operation>,
    ) -> Result<()> {
        let waiter = Waiter::new(Self::deliver);
        let this = Arc::new(Self { waiter, whole, failure: OnceLock::new() });
        for (index, part) in parts.enumerate() {
            let share = Arc::into_raw(Arc::clone(&this));
            // SAFETY: the caller's promise; and the share keeps the waiter until its entry.
            let started = unsafe { part.post(dispatcher, context_of(share)) };
            if !matches!(started, Ok(Started::Pending(_))) {
                // SAFETY: no entry follows, so the share is still ours.
                drop(unsafe { Arc::from_raw(share) });
            }
            match started {
                Ok(Started::Succeeded | Started::Pending(_)) => {}
                Ok(Started::Ended(completion)) => this.note(&completion),
                Err(error) if index == 0 => return Err(error),
                Err(error) => this.note(&Completion { error: Some(error.kind()), ..SUCCESS }),
            }
            if this.failure.get().is_some() {
                break;
            }
        }
        this.release(dispatcher);
        Ok(())
    }

    fn note(&self, completion: &Completion) {
        if completion.error.is_some() {
            self.failure.get_or_init(|| *completion);
        }
    }

    fn release(self: Arc<Self>, dispatcher: &Dispatcher) {
        if let Some(Self { whole, failure, .. }) = Arc::into_inner(self) {
            let outcome = failure.into_inner().unwrap_or(SUCCESS);
            dispatcher.deliver(&Completion { context: whole, ..outcome });
        }
    }

    unsafe fn deliver(waiter: *const Waiter, dispatcher: &Dispatcher, completion: &Completion) {
        // SAFETY: the share that `post` made for this part.
        let this = unsafe { Arc::from_raw(waiter.cast::<Self>()) };
        this.note(completion);
        this.release(dispatcher);
    }
}
