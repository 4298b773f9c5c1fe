//! `fi_msg` and `fi_tagged`.

use tagwire::{ErrorKind, Filter, Probed, Segment, SizeOption, Tag};

use crate::{
    abi::{Context, Entry, Ignored, Message, TagDetail, array},
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, table},
    objects::{Call, Ep, Failure, Started, source_addr},
};

pub fn untagged_calls() -> *const () {
    table![recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata]
}

pub fn tagged_calls() -> *const () {
    table![trecv, trecvv, trecvmsg, tsend, tsendv, tsendmsg, tinject, tsenddata, tinjectdata]
}

/// The tag, and the flag for entries of its kind.
#[inline(always)]
fn label(ep: &Ep, tag: Option<u64>) -> Outcome<(Tag, u64)> {
    Ok(match tag {
        Some(value) => (Tag::new(ep.format, value)?, fi::TAGGED),
        None => (Tag::UNTAGGED, fi::MSG),
    })
}

#[inline(always)]
fn filter(ep: &Ep, addr: u64, tag: Option<u64>, ignore: u64) -> Outcome<(Filter, u64)> {
    let ((source, group), (tag, kind)) = (ep.source(addr)?, label(ep, tag)?);
    Ok((Filter { source, group, tag, ignore }, kind | fi::RECV))
}

/// # Safety
/// As for [`Ep::post`].
#[inline(always)]
unsafe fn transmit(ep: &Handle, call: Call, tag: Option<u64>) -> Outcome {
    let limit = if tag.is_some() { SizeOption::InjectTagged } else { SizeOption::InjectMsg };
    ep.on(
        #[inline(always)]
        |ep, queues| {
            let ((peer, group), (tag, kind)) = (ep.destination(call.addr)?, label(ep, tag)?);
            ep.has_spoken = true;
            // SAFETY: the caller's promise.
            unsafe {
                ep.post(
                    queues,
                    (kind | fi::SEND, call),
                    Some(limit),
                    #[inline(always)]
                    |endpoint, buffer, options| {
                        endpoint.send(peer, group, tag, buffer, options).map(Started::from)
                    },
                )
            }
        },
    )
}

#[inline(always)]
fn copy_out(ep: &Handle, bytes: &[u8], addr: u64, tag: Option<u64>, data: Option<u64>) -> Outcome {
    ep.on(
        #[inline(always)]
        |ep, _| {
            let fits = bytes.len() <= ep.inject_sizes[usize::from(tag.is_some())];
            let ((peer, group), (tag, kind)) = (ep.destination(addr)?, label(ep, tag)?);
            ep.has_spoken = true;
            // SAFETY: the bytes are valid during the call.
            if fits && unsafe { ep.endpoint.try_send(peer, group, tag, bytes.into(), data) } {
                return Ok(());
            }
            ep.inject(kind | fi::SEND, data, |endpoint, options| {
                endpoint.inject(peer, group, tag, bytes, options)
            })
        },
    )
}

/// # Safety
/// As for [`Ep::post`].
#[inline(always)]
unsafe fn receive(ep: &Handle, call: Call, tag: Option<u64>, ignore: u64) -> Outcome {
    ep.on(
        #[inline(always)]
        |ep, queues| {
            let (filter, kind) = filter(ep, call.addr, tag, ignore)?;
            let (many, min_free) = (ep.rx.flags(&call) & fi::MULTI_RECV != 0, ep.min_multi_recv);
            // SAFETY: the caller's promise.
            unsafe {
                if many && tag.is_none() {
                    let (kind, Filter { source, group, .. }) = (kind | fi::MULTI_RECV, filter);
                    return ep.post(queues, (kind, call), None, |endpoint, buffer, options| {
                        let id = endpoint.recv_many(source, group, buffer, min_free, options)?;
                        Ok(Started::Pending(Some(id)))
                    });
                }
                // The default flags are shared with untagged receives.
                Errno::BAD_FLAGS.unless(!many || call.flags.is_none())?;
                ep.post(
                    queues,
                    (kind, call),
                    None,
                    #[inline(always)]
                    |endpoint, buffer, options| {
                        endpoint.recv(filter, buffer, options).map(Started::from)
                    },
                )
            }
        },
    )
}

/// A peer that has finished and left simply has no message, so probing it is no error.
fn unless_gone<T>(found: tagwire::Result<Option<T>>) -> tagwire::Result<Option<T>> {
    found.or_else(|error| if error.kind() == ErrorKind::PeerLost { Ok(None) } else { Err(error) })
}

/// A peek, or the discarding of a claimed message. Returns the message, if there is one.
fn look(ep: &mut Ep, message: &Message<TagDetail>, flags: u64) -> Outcome<Option<Probed>> {
    let claim = if flags & fi::PEEK == 0 {
        Some(ep.claims.remove(&message.context).ok_or(Errno::INVALID)?)
    } else {
        let TagDetail { tag, ignore } = message.detail;
        let (filter, _) = filter(ep, message.head.addr, Some(tag), ignore)?;
        ep.endpoint.progress();
        if flags & (fi::CLAIM | fi::DISCARD) == 0 {
            return Ok(unless_gone(ep.endpoint.peek(filter))?);
        }
        Errno::INVALID
            .unless(flags & fi::DISCARD != 0 || !ep.claims.contains_key(&message.context))?;
        unless_gone(ep.endpoint.claim(filter))?
    };
    let Some(claim) = claim else { return Ok(None) };
    let probed = claim.probed();
    if flags & fi::DISCARD != 0 {
        ep.endpoint.discard(claim)?;
    } else {
        ep.claims.insert(message.context, claim);
    }
    Ok(Some(probed))
}

fn probe(handle: &Handle, message: &Message<TagDetail>, flags: u64) -> Outcome {
    handle.on(|ep, queues| {
        let queue = &mut queues[ep.rx.queue.ok_or(Errno::BAD_STATE)?];
        let (context, tag) = (message.context, message.detail.tag);
        let entry = Entry { context, flags: fi::TAGGED | fi::RECV, tag, ..Entry::default() };
        match look(ep, message, flags)? {
            Some(Probed { source, tag, len, data }) => {
                let flags = entry.flags | data.map_or(0, |_| fi::REMOTE_CQ_DATA);
                let entry =
                    Entry { flags, len, tag: tag.value(), data: data.unwrap_or(0), ..entry };
                queue.push(entry, source_addr(source));
            }
            None => {
                let none = Failure { errno: Errno::NO_MESSAGE, lost: 0, text: String::new() };
                queue.push_failure(entry, fi::ADDR_UNSPEC, none);
            }
        }
        Ok(())
    })
}

/// # Safety
/// As for [`Ep::post`].
unsafe fn receive_claimed(ep: &Handle, call: Call) -> Outcome {
    ep.on(|ep, queues| {
        let claim = ep.claims.remove(&call.context).ok_or(Errno::INVALID)?;
        // SAFETY: the caller's promise.
        unsafe {
            ep.post(queues, (fi::TAGGED | fi::RECV, call), None, |endpoint, buffer, options| {
                endpoint.recv_claimed(claim, buffer, options).map(Started::from)
            })
        }
    })
}

type Iov = *const Segment;

calls! {
    fn recv(ep: &Handle, start: *mut u8, len: usize, _: Ignored, from: u64, context: Context) -> isize {
        receive(ep, Call::new(&[Segment { start, len }], from, context), None, 0)
    }

    fn recvv(ep: &Handle, iov: Iov, _: Ignored, count: usize, from: u64, context: Context) -> isize {
        receive(ep, Call::new(array(iov, count), from, context), None, 0)
    }

    fn recvmsg(ep: &Handle, message: &Message<()>, flags: u64) -> isize {
        Errno::BAD_FLAGS.unless(flags & (fi::PEEK | fi::CLAIM | fi::DISCARD) == 0)?;
        receive(ep, Call::of(message, flags), None, 0)
    }

    fn send(ep: &Handle, start: *mut u8, len: usize, _: Ignored, to: u64, context: Context) -> isize {
        transmit(ep, Call::new(&[Segment { start, len }], to, context), None)
    }

    fn sendv(ep: &Handle, iov: Iov, _: Ignored, count: usize, to: u64, context: Context) -> isize {
        transmit(ep, Call::new(array(iov, count), to, context), None)
    }

    fn sendmsg(ep: &Handle, message: &Message<()>, flags: u64) -> isize {
        transmit(ep, Call::of(message, flags), None)
    }

    fn inject(ep: &Handle, start: *const u8, len: usize, to: u64) -> isize {
        copy_out(ep, array(start, len), to, None, None)
    }

    fn senddata(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, data: u64, to: u64, context: Context
    ) -> isize {
        transmit(ep, Call::new(&[Segment { start, len }], to, context).data(data), None)
    }

    fn injectdata(ep: &Handle, start: *const u8, len: usize, data: u64, to: u64) -> isize {
        copy_out(ep, array(start, len), to, None, Some(data))
    }

    fn trecv(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, from: u64, tag: u64, ignore: u64,
        context: Context
    ) -> isize {
        receive(ep, Call::new(&[Segment { start, len }], from, context), Some(tag), ignore)
    }

    fn trecvv(
        ep: &Handle, iov: Iov, _: Ignored, count: usize, from: u64, tag: u64, ignore: u64,
        context: Context
    ) -> isize {
        receive(ep, Call::new(array(iov, count), from, context), Some(tag), ignore)
    }

    fn trecvmsg(ep: &Handle, message: &Message<TagDetail>, flags: u64) -> isize {
        let TagDetail { tag, ignore } = message.detail;
        match flags & (fi::PEEK | fi::CLAIM | fi::DISCARD) {
            0 => receive(ep, Call::of(message, flags), Some(tag), ignore),
            fi::CLAIM => receive_claimed(ep, Call::of(message, flags)),
            fi::DISCARD => Err(Errno::BAD_FLAGS),
            _ => probe(ep, message, flags),
        }
    }

    fn tsend(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, to: u64, tag: u64, context: Context
    ) -> isize {
        transmit(ep, Call::new(&[Segment { start, len }], to, context), Some(tag))
    }

    fn tsendv(
        ep: &Handle, iov: Iov, _: Ignored, count: usize, to: u64, tag: u64, context: Context
    ) -> isize {
        transmit(ep, Call::new(array(iov, count), to, context), Some(tag))
    }

    fn tsendmsg(ep: &Handle, message: &Message<TagDetail>, flags: u64) -> isize {
        transmit(ep, Call::of(message, flags), Some(message.detail.tag))
    }

    fn tinject(ep: &Handle, start: *const u8, len: usize, to: u64, tag: u64) -> isize {
        copy_out(ep, array(start, len), to, Some(tag), None)
    }

    fn tsenddata(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, data: u64, to: u64, tag: u64,
        context: Context
    ) -> isize {
        transmit(ep, Call::new(&[Segment { start, len }], to, context).data(data), Some(tag))
    }

    fn tinjectdata(ep: &Handle, start: *const u8, len: usize, data: u64, to: u64, tag: u64) -> isize {
        copy_out(ep, array(start, len), to, Some(tag), Some(data))
    }
}
