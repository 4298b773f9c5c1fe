//! `fi_mr`.

use std::{ffi::c_int, ptr};

use tagwire::{Access, Segment};

use crate::{
    abi::{Context, MrAttr, array},
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, Out, absent, table},
    objects::Registration,
};

pub fn calls() -> *const () {
    table![register, register_vector, register_attr]
}

fn add(domain: &Handle, memory: &[Segment], attr: &MrAttr, flags: u64) -> Outcome<Handle> {
    let &[memory] = memory else { return Err(Errno::INVALID) };
    Errno::INVALID.unless(attr.offset == 0 && attr.auth_key_size == 0)?;
    Errno::BAD_FLAGS.unless(flags == 0)?;
    let (mut access, key) = (Access::empty(), attr.requested_key);
    access.set(Access::READ, attr.access & fi::REMOTE_READ != 0);
    access.set(Access::WRITE, attr.access & fi::REMOTE_WRITE != 0);
    let index = domain.domain().with(|all| {
        Errno::KEY_TAKEN.unless(access.is_empty() || !all.keys.contains(&key))?;
        let mut registration = Registration::new(memory, access, key);
        all.eps.iter().try_for_each(|(index, ep)| registration.open_on(index, &ep.endpoint))?;
        all.keys.extend((!access.is_empty()).then_some(key));
        Outcome::Ok(all.registrations.insert(registration))
    })?;
    let (descriptor, key) = (ptr::null(), ptr::without_provenance(key as usize));
    let fields = [table![close, absent, control, absent], descriptor, key];
    Ok(Handle::new(fi::CLASS_MR, attr.context, &fields).within(domain.domain(), index))
}

calls! {
    fn register(
        domain: &Handle, start: *mut u8, len: usize, access: u64, offset: u64, key: u64,
        flags: u64, out: Out, context: Context
    ) -> c_int {
        let memory = Segment { start, len };
        let attr = attributes(&memory, 1, access, offset, key, context);
        add(domain, &[memory], &attr, flags)?.deliver(out)
    }

    fn register_vector(
        domain: &Handle, iov: *const Segment, count: usize, access: u64, offset: u64, key: u64,
        flags: u64, out: Out, context: Context
    ) -> c_int {
        let attr = attributes(iov, count, access, offset, key, context);
        add(domain, array(iov, count), &attr, flags)?.deliver(out)
    }

    fn register_attr(domain: &Handle, attr: &MrAttr, flags: u64, out: Out) -> c_int {
        add(domain, array(attr.iov, attr.iov_count), attr, flags)?.deliver(out)
    }

    /// A region is enabled from the start.
    fn control(_region: &Handle, command: c_int) -> c_int {
        Errno::NOT_IMPLEMENTED.unless(command == fi::ENABLE)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close_within(handle, |all, index| {
            let registration = all.registrations.remove(index);
            if !registration.access.is_empty() {
                all.keys.remove(&registration.key);
            }
            Ok(())
        })
    }
}

fn attributes(
    iov: *const Segment,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    context: Context,
) -> MrAttr {
    MrAttr { iov, iov_count, access, offset, requested_key, context, auth_key_size: 0 }
}
