//! The fabric, and its event queues, which never have anything to report.

use std::{ffi::c_int, thread, time::Duration};

use crate::{
    abi::{Context, Ignored, array},
    domain,
    errno::{Errno, calls},
    fi,
    handle::{Handle, Out, absent, table, timeout},
};

calls! {
    pub fn open(_attr: Ignored, out: Out, context: Context) -> c_int {
        let calls = table![domain::open, absent, open_events, absent, trywait];
        Handle::new(fi::CLASS_FABRIC, context, &[table![close, absent, absent, absent], calls])
            .deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close(handle, |_| Ok(()))
    }

    fn trywait(_fabric: &Handle, handles: *const &Handle, count: c_int) -> c_int {
        array(handles, count.max(0) as usize).iter().try_for_each(|handle| match handle.class {
            fi::CLASS_EQ => Ok(()),
            _ => crate::wait::trywait(handle),
        })
    }

    fn open_events(_fabric: &Handle, _attr: Ignored, out: Out, context: Context) -> c_int {
        let calls = table![no_event, no_event, absent, await_event, crate::queue::strerror];
        Handle::new(fi::CLASS_EQ, context, &[table![close, absent, absent, absent], calls])
            .deliver(out)
    }

    fn no_event() -> isize {
        Err::<(), _>(Errno::AGAIN)
    }

    fn await_event(_: &Handle, _event: Ignored, _to: Ignored, _len: usize, limit: c_int) -> isize {
        thread::sleep(timeout(limit).unwrap_or(Duration::MAX));
        Err::<(), _>(Errno::AGAIN)
    }
}
