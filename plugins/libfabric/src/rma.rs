//! `fi_rma`.

use tagwire::{Key, Segment, SizeOption, Target};

use crate::{
    abi::{Context, Ignored, Message, RemoteSegment, RmaDetail, array},
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, table},
    objects::{Call, Ep, Started, total},
};

/// An offset, and the key of its region.
pub type Place = (u64, u64);

pub fn calls() -> *const () {
    table![read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata]
}

#[inline]
pub fn target(ep: &Ep, addr: u64, (offset, key): Place) -> Outcome<Target> {
    Ok(Target { peer: ep.destination(addr)?.0, key: Key(key), offset })
}

/// The one remote segment, which must have room for `len`.
///
/// # Safety
/// The list is as long as it says.
pub unsafe fn place(detail: &RmaDetail, len: usize) -> Outcome<Place> {
    // SAFETY: the caller's promise.
    match unsafe { array(detail.remote, detail.remote_count) } {
        &[RemoteSegment { offset, len: room, key }] if room >= len => Ok((offset, key)),
        _ => Err(Errno::INVALID),
    }
}

/// # Safety
/// As for [`Ep::post`].
unsafe fn get(ep: &Handle, call: Call, place: Place) -> Outcome {
    ep.on(|ep, queues| {
        let target = target(ep, call.addr, place)?;
        // SAFETY: the caller's promise.
        unsafe {
            ep.post(
                queues,
                (fi::RMA | fi::READ, Call { data: None, ..call }),
                None,
                |endpoint, buffer, options| {
                    endpoint.get(target, buffer, options).map(Started::from)
                },
            )
        }
    })
}

/// # Safety
/// As for [`Ep::post`].
unsafe fn put(ep: &Handle, call: Call, place: Place) -> Outcome {
    ep.on(|ep, queues| {
        let (target, limit) = (target(ep, call.addr, place)?, Some(SizeOption::InjectRma));
        // SAFETY: the caller's promise.
        unsafe {
            ep.post(queues, (fi::RMA | fi::WRITE, call), limit, |endpoint, buffer, options| {
                endpoint.put(target, buffer, options).map(Started::from)
            })
        }
    })
}

fn put_copy(ep: &Handle, bytes: &[u8], addr: u64, place: Place, data: Option<u64>) -> Outcome {
    ep.on(|ep, _| {
        let target = target(ep, addr, place)?;
        ep.inject(fi::RMA | fi::WRITE, data, |endpoint, options| {
            endpoint.inject_put(target, bytes, options)
        })
    })
}

calls! {
    fn read(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, from: u64, offset: u64, key: u64,
        context: Context
    ) -> isize {
        get(ep, Call::new(&[Segment { start, len }], from, context), (offset, key))
    }

    fn readv(
        ep: &Handle, iov: *const Segment, _: Ignored, count: usize, from: u64, offset: u64,
        key: u64, context: Context
    ) -> isize {
        get(ep, Call::new(array(iov, count), from, context), (offset, key))
    }

    fn readmsg(ep: &Handle, message: &Message<RmaDetail>, flags: u64) -> isize {
        let call = Call::of(message, flags);
        get(ep, call, place(&message.detail, total(call.memory))?)
    }

    fn write(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, to: u64, offset: u64, key: u64,
        context: Context
    ) -> isize {
        put(ep, Call::new(&[Segment { start, len }], to, context), (offset, key))
    }

    fn writev(
        ep: &Handle, iov: *const Segment, _: Ignored, count: usize, to: u64, offset: u64, key: u64,
        context: Context
    ) -> isize {
        put(ep, Call::new(array(iov, count), to, context), (offset, key))
    }

    fn writemsg(ep: &Handle, message: &Message<RmaDetail>, flags: u64) -> isize {
        let call = Call::of(message, flags);
        put(ep, call, place(&message.detail, total(call.memory))?)
    }

    fn inject(ep: &Handle, start: *const u8, len: usize, to: u64, offset: u64, key: u64) -> isize {
        put_copy(ep, array(start, len), to, (offset, key), None)
    }

    fn writedata(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, data: u64, to: u64, offset: u64,
        key: u64, context: Context
    ) -> isize {
        put(ep, Call::new(&[Segment { start, len }], to, context).data(data), (offset, key))
    }

    fn injectdata(
        ep: &Handle, start: *const u8, len: usize, data: u64, to: u64, offset: u64, key: u64
    ) -> isize {
        put_copy(ep, array(start, len), to, (offset, key), Some(data))
    }
}
