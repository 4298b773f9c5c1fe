//! `fi_endpoint`: opening endpoints, binding them and their options.

use std::{env, ffi::c_int};

use tagwire::{Endpoint, SizeOption};

use crate::{
    abi::{Context, Info, array},
    address_vector::Name,
    atomics,
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, Out, absent, table},
    info::Description,
    messages,
    objects::{Ep, Objects},
    rma,
    store::store,
};

/// In the order of libfabric's option numbers.
const SIZE_OPTIONS: [SizeOption; 8] = [
    SizeOption::MaxMsg,
    SizeOption::MaxTagged,
    SizeOption::MaxRma,
    SizeOption::MaxAtomic,
    SizeOption::InjectMsg,
    SizeOption::InjectTagged,
    SizeOption::InjectRma,
    SizeOption::InjectAtomic,
];

/// # Safety
/// The description's key is as long as its size says.
unsafe fn create(wanted: &Description, domain: &Handle) -> Outcome<Ep> {
    let auto_progress = [0, fi::PROGRESS_AUTO].contains(&wanted.domain.data_progress);
    // SAFETY: it is used only by way of `Domain::with`.
    let mut builder = unsafe { Endpoint::builder().auto_progress(auto_progress).serialized() };
    if let Ok(rank) = env::var("PMI_RANK").or_else(|_| env::var("PMIX_RANK")) {
        builder = builder.name(format!("rank {rank}"));
    }
    // SAFETY: the caller's promise.
    let own_key = unsafe { array(wanted.ep.auth_key, wanted.ep.auth_key_size) };
    if let Some(key) = [own_key, &domain.domain().auth_key].iter().find(|key| !key.is_empty()) {
        builder = builder.job_key(key);
    }
    let format = wanted.tag_format(domain.domain().version);
    let mut ep = Ep::new(builder.build().map_err(Errno::reported)?, format);
    (ep.tx.default_flags, ep.rx.default_flags) = (wanted.tx.op_flags, wanted.rx.op_flags);
    (ep.directed, ep.grouped) = (wanted.caps & fi::DIRECTED_RECV != 0, wanted.max_group_id != 0);
    Ok(ep)
}

fn remove(all: &mut Objects, index: usize) {
    all.counters.iter_mut().for_each(|(_, counter)| counter.unbind(index));
    all.registrations.iter_mut().for_each(|(_, registration)| registration.close_on(index));
    all.eps.remove(index).endpoint.close();
}

fn attach(all: &mut Objects, index: usize, other: &Handle, flags: u64) -> Outcome {
    let ep = &mut all.eps[index];
    match other.class {
        fi::CLASS_CNTR => all.counters[other.index].bind(index, &ep.endpoint, flags),
        _ if ep.enabled => Err(Errno::BAD_STATE),
        fi::CLASS_AV if ep.vector.is_none() => {
            ep.vector = Some(other.index);
            all.vectors[other.index].copy_to(ep)
        }
        fi::CLASS_CQ => {
            for direction in [fi::SEND, fi::RECV].into_iter().filter(|it| flags & it != 0) {
                let side = ep.side(direction)?;
                Errno::INVALID.unless(side.queue.is_none())?;
                side.queue = Some(other.index);
                side.selective = flags & fi::SELECTIVE_COMPLETION != 0;
            }
            Ok(())
        }
        _ => Err(Errno::INVALID),
    }
}

/// The size option of this number, or `None` for `FI_OPT_MIN_MULTI_RECV`.
fn option(level: c_int, name: c_int) -> Outcome<Option<SizeOption>> {
    Errno::NO_OPTION.unless(level == fi::OPT_ENDPOINT)?;
    let size = SIZE_OPTIONS.get(name.wrapping_sub(fi::OPT_MAX_MSG_SIZE) as usize).copied();
    Errno::NO_OPTION.unless(size.is_some() || name == fi::OPT_MIN_MULTI_RECV).map(|()| size)
}

calls! {
    pub fn open(domain: &Handle, info: &Info, out: Out, context: Context) -> c_int {
        let wanted = Description::of(info, domain.domain().version);
        Errno::INVALID.unless(wanted.ep.kind == fi::EP_RDM)?;
        let index = domain.domain().with(|all| {
            let index = all.eps.insert(create(&wanted, domain)?);
            let endpoint = &all.eps[index].endpoint;
            let opened = all.registrations.iter_mut().try_for_each(|it| it.1.open_on(index, endpoint));
            opened.map(|()| index).inspect_err(|_| remove(all, index))
        })?;
        let fields = [
            table![close, bind, control, absent],
            table![cancel, get_option, set_option, absent, absent, absent, absent],
            table![absent, get_name, absent, absent, absent, absent, absent, absent, absent],
            messages::untagged_calls(),
            rma::calls(),
            messages::tagged_calls(),
            atomics::calls(),
            // The collectives.
            table![
                absent, absent, absent, absent, absent, absent, absent, absent, absent, absent,
                absent,
            ],
        ];
        Handle::new(fi::CLASS_EP, context, &fields).within(domain.domain(), index).deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close_within(handle, |all, index| {
            remove(all, index);
            Ok(())
        })
    }

    fn bind(ep: &Handle, other: &Handle, flags: u64) -> c_int {
        if other.class == fi::CLASS_EQ {
            return Ok(());
        }
        Errno::WRONG_DOMAIN.unless(ep.shares_domain(other))?;
        ep.domain().with(|all| attach(all, ep.index, other, flags))
    }

    fn control(ep: &Handle, command: c_int, flags: *mut u64) -> c_int {
        ep.on(|ep, _| {
            match command {
                fi::ENABLE => ep.enable()?,
                fi::GETOPSFLAG => *flags = ep.side(*flags)?.default_flags,
                fi::SETOPSFLAG => ep.side(*flags)?.default_flags = *flags & !(fi::SEND | fi::RECV),
                _ => return Err(Errno::NOT_IMPLEMENTED),
            }
            Ok(())
        })
    }

    fn cancel(ep: &Handle, context: Context) -> isize {
        ep.on(|ep, _| ep.cancel(context))
    }

    fn get_name(ep: &Handle, to: *mut u8, len: &mut usize) -> c_int {
        let name: Name = ep.on(|ep, _| ep.endpoint.address().to_field()).map_err(Errno::reported)?;
        Errno::TOO_SMALL.unless(store(&name, to, len))
    }

    fn get_option(ep: &Handle, level: c_int, name: c_int, to: *mut u8, len: &mut usize) -> c_int {
        let option = option(level, name)?;
        let value = ep.on(|ep, _| option.map_or(ep.min_multi_recv, |size| ep.endpoint.size(size)));
        Errno::TOO_SMALL.unless(store(&value.to_ne_bytes(), to, len))
    }

    fn set_option(ep: &Handle, level: c_int, name: c_int, value: *const usize, len: usize) -> c_int {
        let option = option(level, name)?;
        Errno::INVALID.unless(len == size_of::<usize>())?;
        let value = value.read_unaligned();
        ep.on(|ep, _| {
            match option {
                Some(_) if ep.enabled => return Err(Errno::BAD_STATE),
                Some(size) => ep.endpoint.set_size(size, value)?,
                None => ep.min_multi_recv = value,
            }
            Ok(())
        })
    }
}
