//! `fi_cq`.

use std::{
    ffi::{c_char, c_int},
    mem::offset_of,
    ptr,
};

use crate::{
    abi::{Context, CqAttr, Entry, ErrorEntry, Ignored},
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, Out, absent, table, timeout},
    objects::{Bell, MAX_ERROR_TEXT, Objects, Queue},
    store::store_text,
    wait,
};

/// # Safety
/// There is room for `count` entries, and for as many sources unless that pointer is null.
#[inline(always)]
unsafe fn take(
    all: &mut Objects,
    index: usize,
    to: *mut u8,
    count: usize,
    sources: *mut u64,
) -> Outcome<usize> {
    all.progress_for(index, count);
    // SAFETY: the caller's promise.
    unsafe { all.queues[index].take(to, count, sources) }
}

/// # Safety
/// As for [`take`].
unsafe fn await_entries(
    queue: &Handle,
    to: *mut u8,
    count: usize,
    sources: *mut u64,
    limit: c_int,
) -> Outcome<usize> {
    let answer = wait::block(queue, timeout(limit), |all| {
        // SAFETY: the caller's promise.
        let taken = unsafe { take(all, queue.index, to, count, sources) };
        let signalled = || queue.bell.as_ref().is_some_and(|bell| bell.take_signal());
        (taken != Err(Errno::AGAIN) || signalled()).then_some(taken)
    });
    answer?.unwrap_or(Err(Errno::AGAIN))
}

/// An error's data is its cause, in words.
pub unsafe extern "C" fn strerror(
    _queue: &Handle,
    _errno: c_int,
    data: *const c_char,
    to: *mut c_char,
    len: usize,
) -> *const c_char {
    let text = if data.is_null() { c"no further detail".as_ptr() } else { data };
    if !to.is_null() {
        // SAFETY: the data is a string from `read_error`, and the program says what room it has.
        unsafe { libc::snprintf(to, len, c"%s".as_ptr(), text) };
    }
    text
}

calls! {
    pub fn open(domain: &Handle, attr: &mut CqAttr, out: Out, context: Context) -> c_int {
        attr.format = attr.format.max(1);
        let entry_size = match attr.format {
            1 => offset_of!(Entry, flags),
            2 => offset_of!(Entry, buf),
            3 => offset_of!(Entry, tag),
            4 => size_of::<Entry>(),
            _ => return Err(Errno::NOT_IMPLEMENTED),
        };
        let bell = Bell::for_object(attr.wait_obj)?;
        let index = domain.domain().with(|all| all.queues.insert(Queue::new(entry_size, bell.clone())));
        let calls = table![read, read_from, read_error, sread, sread_from, signal, strerror];
        Handle::new(fi::CLASS_CQ, context, &[table![close, absent, wait::control, absent], calls])
            .within(domain.domain(), index)
            .with_bell(bell)
            .deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close_within(handle, |all, index| {
            let mut sides = all.eps.iter().flat_map(|(_, ep)| [&ep.tx, &ep.rx]);
            Errno::BUSY.unless(sides.all(|side| side.queue != Some(index)))?;
            all.queues.remove(index);
            Ok(())
        })
    }

    fn read(queue: &Handle, to: *mut u8, count: usize) -> isize {
        queue.domain().with(#[inline(always)] |all| take(all, queue.index, to, count, ptr::null_mut()))
    }

    fn read_from(queue: &Handle, to: *mut u8, count: usize, sources: *mut u64) -> isize {
        queue.domain().with(|all| take(all, queue.index, to, count, sources))
    }

    fn sread(queue: &Handle, to: *mut u8, count: usize, _threshold: Ignored, limit: c_int) -> isize {
        await_entries(queue, to, count, ptr::null_mut(), limit)
    }

    fn sread_from(
        queue: &Handle, to: *mut u8, count: usize, sources: *mut u64, _threshold: Ignored,
        limit: c_int
    ) -> isize {
        await_entries(queue, to, count, sources, limit)
    }

    fn signal(queue: &Handle) -> c_int {
        queue.bell.as_ref().map(|bell| bell.signal()).ok_or(Errno::INVALID)
    }

    fn read_error(handle: &Handle, to: *mut ErrorEntry, _flags: u64) -> isize {
        handle.domain().with(|all| {
            let queue = &mut all.queues[handle.index];
            let (entry, source, failure) = queue.failures.pop_front().ok_or(Errno::AGAIN)?;
            ((*to).entry, (*to).olen) = (entry, failure.lost);
            ((*to).err, (*to).prov_errno) = (failure.errno.0, failure.errno.0);
            if (*to).err_data_size == 0 || (*to).err_data.is_null() {
                ((*to).err_data, (*to).err_data_size) = (queue.last_text.as_mut_ptr(), MAX_ERROR_TEXT);
            }
            let mut len = (*to).err_data_size;
            store_text(&failure.text, (*to).err_data, &mut len);
            (*to).err_data_size = len.min((*to).err_data_size);
            if handle.domain().version >= fi::version(1, 20) {
                (*to).src_addr = source;
            }
            Ok(1usize)
        })
    }
}
