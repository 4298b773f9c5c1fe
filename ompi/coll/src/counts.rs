//! What the component has done, for `TAGWIRE_STATS`.

use std::{
    ffi::c_int,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use tagwire::Settings;
use tagwire_ompi_host::{self as host, sys::*};

/// Totals of the communicators that have been freed.
pub static CALLS: AtomicU64 = AtomicU64::new(0);
pub static IN_SHARED_MEMORY: AtomicU64 = AtomicU64::new(0);
pub static HANDED_ON: AtomicU64 = AtomicU64::new(0);

pub unsafe extern "C" fn report() -> c_int {
    let [calls, shared, handed_on] =
        [&CALLS, &IN_SHARED_MEMORY, &HANDED_ON].map(|n| n.load(Relaxed));
    if calls + handed_on > 0 && Settings::from_env().is_ok_and(|settings| settings.prints_stats()) {
        host::report(format_args!(
            "collectives calls={calls} in_shared_memory={shared} handed_on={handed_on}"
        ));
    }
    OPAL_SUCCESS
}
