//! `fi_domain`.

use std::{ffi::c_int, sync::Arc};

use crate::{
    abi::{Context, Info, array},
    address_vector, atomics, counter, endpoint,
    errno::{Errno, calls},
    fi,
    handle::{Handle, Out, absent, table},
    info::Description,
    objects::Domain,
    queue, region,
};

calls! {
    pub fn open(fabric: &Handle, info: &Info, out: Out, context: Context) -> c_int {
        let version = fabric.fabric_version();
        let attr = Description::of(info, version).domain;
        let auth_key = array(attr.auth_key, attr.auth_key_size).into();
        let domain = Arc::new(Domain::new(version, auth_key, attr.threading));
        let opening = table![
            address_vector::open, queue::open, endpoint::open, absent, counter::open,
            absent, absent, absent, atomics::query, absent,
        ];
        let fields = [table![close, bind, absent, absent], opening, region::calls()];
        Handle::new(fi::CLASS_DOMAIN, context, &fields).within(&domain, 0).deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close(handle, |handle| Errno::BUSY.unless(Arc::strong_count(handle.domain()) == 1))
    }

    /// The only flag asks for asynchronous registration.
    fn bind(_domain: &Handle, events: &Handle, flags: u64) -> c_int {
        Errno::INVALID.unless(events.class == fi::CLASS_EQ)?;
        Errno::BAD_FLAGS.unless(flags == 0)
    }
}
