//! `fi_getinfo`: whether the provider meets a program's hints, and what it then offers.

use std::ffi::{CStr, c_char, c_int};

use tagwire::{Abilities, Address, Format, Settings, limits::*};

use crate::{
    NAME,
    abi::*,
    errno::{Errno, Outcome, calls},
    fi,
    objects::MAX_ERROR_TEXT,
};

const KINDS: u64 = fi::MSG | fi::TAGGED | fi::RMA | fi::ATOMIC;
const OUTWARD: u64 = fi::SEND | fi::READ | fi::WRITE;
const INWARD: u64 = fi::RECV | fi::REMOTE_READ | fi::REMOTE_WRITE;
const OF_RECEIVERS: u64 = fi::DIRECTED_RECV | fi::MULTI_RECV | fi::SOURCE | fi::RMA_EVENT;
const OF_DOMAINS: u64 = fi::LOCAL_COMM | fi::REMOTE_COMM | fi::AV_USER_ID;
const CAPABILITIES: u64 = KINDS | OUTWARD | INWARD | OF_RECEIVERS | OF_DOMAINS | fi::FENCE;
const ORDER: u64 = fi::ORDER_SAS | fi::ORDER_ATOMICS;
/// The highest id would make "any source in this group" look like `FI_ADDR_UNSPEC`.
const MAX_GROUP_ID: u32 = MAX_GROUP - 1;
/// Programs size their own arrays by these, so they are modest unless more is asked for.
const USUAL_DEPTH: usize = 4096;
const USUAL_SEGMENTS: usize = 16;
const PLENTY: usize = 1 << 16;

/// A copy of an `fi_info`, in which whatever was left out is zero.
#[derive(Default)]
pub struct Description {
    pub caps: u64,
    addr_format: u32,
    pub tx: TxAttr,
    pub rx: RxAttr,
    pub ep: EpAttr,
    pub domain: DomainAttr,
    fabric: FabricAttr,
    pub max_group_id: u32,
}

impl Description {
    /// # Safety
    /// `info` is as a program of this interface version would pass it.
    pub unsafe fn of(info: &Info, version: u32) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let has_groups = version >= fi::version(2, 0) && !info.domain.is_null();
            let later = info.domain.wrapping_add(1).cast::<DomainAttr2>();
            Self {
                caps: info.caps,
                addr_format: info.addr_format,
                tx: info.tx.as_ref().copied().unwrap_or_default(),
                rx: info.rx.as_ref().copied().unwrap_or_default(),
                ep: info.ep.as_ref().copied().unwrap_or_default(),
                domain: info.domain.as_ref().copied().unwrap_or_default(),
                fabric: info.fabric.as_ref().copied().unwrap_or_default(),
                max_group_id: if has_groups { (*later).max_group_id } else { 0 },
            }
        }
    }

    pub fn tag_format(&self, version: u32) -> Format {
        match self.ep.mem_tag_format {
            fi::TAG_MPI if version >= fi::version(2, 0) => Format::Mpi,
            fi::TAG_CCL if version >= fi::version(2, 0) => Format::Ccl,
            _ => Format::Bits,
        }
    }

    fn is_met(&self, available: u64) -> bool {
        let Self { tx, rx, ep, domain, .. } = self;
        (self.caps | tx.caps | rx.caps | domain.caps) & !available == 0
            && self.addr_format == 0
            && (tx.msg_order | rx.msg_order) & !ORDER == 0
            && tx.comp_order | rx.comp_order == 0
            && tx.op_flags & fi::COMMIT_COMPLETE == 0
            && tx.inject_size <= MAX_INJECT
            && tx.size.max(rx.size) <= MAX_PENDING
            && tx.iov_limit.max(rx.iov_limit) <= MAX_SEGMENTS
            && tx.rma_iov_limit.max(domain.mr_iov_limit) <= 1
            && [0, fi::EP_RDM].contains(&ep.kind)
            && ep.protocol == 0
            && ep.max_msg_size <= MAX_MESSAGE
            && ep.max_order_sizes.iter().all(|&size| size <= MAX_ATOMIC_BYTES)
            && ep.context_counts.iter().chain(&domain.contexts_per_ep).all(|&count| count <= 1)
            && domain.contexts_per_ep[2..] == [0, 0]
            && ep.auth_key_size.max(domain.auth_key_size) <= PLENTY
            && domain.mr_mode != fi::MR_BASIC
            && domain.cq_data_size <= size_of::<u64>()
            && self.max_group_id <= MAX_GROUP_ID
    }

    /// What to offer in answer to these hints.
    fn answer(&self, available: u64, version: u32) -> Self {
        let Self { tx, rx, ep, domain, .. } = self;
        let format = self.tag_format(version);
        let mut caps = if self.caps == 0 { available & !fi::AV_USER_ID } else { self.caps };
        caps |= tx.caps | rx.caps | domain.caps | available & (fi::LOCAL_COMM | fi::REMOTE_COMM);
        if caps & KINDS == 0 {
            caps |= KINDS;
        }
        let one_sided = (OUTWARD | INWARD) & !(fi::SEND | fi::RECV);
        for (kinds, directions) in
            [(fi::MSG | fi::TAGGED, fi::SEND | fi::RECV), (fi::RMA | fi::ATOMIC, one_sided)]
        {
            if caps & kinds != 0 && caps & directions == 0 {
                caps |= directions;
            }
        }
        if format == Format::Ccl {
            caps |= fi::DIRECTED_RECV;
        }
        let or = |asked: c_int, usual| if asked == 0 { usual } else { asked };
        Self {
            caps,
            tx: TxAttr {
                caps: caps & (KINDS | OUTWARD | fi::FENCE),
                op_flags: tx.op_flags,
                msg_order: ORDER,
                inject_size: MAX_INJECT,
                size: tx.size.max(USUAL_DEPTH),
                iov_limit: tx.iov_limit.max(USUAL_SEGMENTS),
                rma_iov_limit: 1,
                ..TxAttr::default()
            },
            rx: RxAttr {
                caps: caps & (KINDS | INWARD | OF_RECEIVERS),
                op_flags: rx.op_flags,
                msg_order: ORDER,
                size: rx.size.max(USUAL_DEPTH),
                iov_limit: rx.iov_limit.max(USUAL_SEGMENTS),
                ..RxAttr::default()
            },
            ep: EpAttr {
                kind: fi::EP_RDM,
                protocol_version: 1,
                max_msg_size: MAX_MESSAGE,
                max_order_sizes: [MAX_ATOMIC_BYTES; 3],
                // Alternating bits say that each is a field of its own.
                mem_tag_format: match ep.mem_tag_format {
                    0 => 0xAAAA_AAAA_AAAA_AAAA,
                    asked => asked,
                },
                context_counts: [1; 2],
                auth_key: ep.auth_key,
                auth_key_size: ep.auth_key_size,
                ..EpAttr::default()
            },
            domain: DomainAttr {
                threading: or(domain.threading, fi::THREAD_SAFE),
                control_progress: or(domain.control_progress, fi::PROGRESS_AUTO),
                data_progress: or(domain.data_progress, fi::PROGRESS_AUTO),
                resource_mgmt: fi::RM_ENABLED,
                av_type: or(domain.av_type, fi::AV_TABLE),
                mr_mode: if domain.mr_mode == fi::MR_SCALABLE { fi::MR_SCALABLE } else { 0 },
                mr_key_size: size_of::<u64>(),
                cq_data_size: size_of::<u64>(),
                object_counts: [PLENTY; 4],
                contexts_per_ep: [1, 1, 0, 0],
                cntr_cnt: PLENTY,
                mr_iov_limit: 1,
                caps: caps & OF_DOMAINS,
                auth_key: domain.auth_key,
                auth_key_size: domain.auth_key_size,
                max_err_data: MAX_ERROR_TEXT,
                mr_cnt: PLENTY,
                ..DomainAttr::default()
            },
            max_group_id: if self.max_group_id == 0 { 0 } else { MAX_GROUP_ID },
            ..Self::default()
        }
    }

    /// # Safety
    /// The keys are as long as their sizes say.
    unsafe fn export(mut self, destination: &[u8]) -> *mut Info {
        // SAFETY: the caller's promise; `allocate` leaves room for what follows the domain.
        unsafe {
            self.ep.auth_key = duplicate(array(self.ep.auth_key, self.ep.auth_key_size));
            self.domain.auth_key =
                duplicate(array(self.domain.auth_key, self.domain.auth_key_size));
            self.domain.name = duplicate(NAME.to_bytes_with_nul()).cast();
            self.fabric.name = duplicate(NAME.to_bytes_with_nul()).cast();
            let domain = allocate(self.domain);
            let later = domain.add(1).cast::<DomainAttr2>();
            later.write(DomainAttr2 { max_ep_auth_key: 1, max_group_id: self.max_group_id });
            later.add(1).cast::<CounterLimits>().write([u64::MAX; 2]);
            allocate(Info {
                caps: self.caps,
                dest_addr: duplicate(destination),
                dest_addrlen: destination.len(),
                tx: allocate(self.tx),
                rx: allocate(self.rx),
                ep: allocate(self.ep),
                domain,
                fabric: allocate(self.fabric),
                ..std::mem::zeroed()
            })
        }
    }
}

/// Memory for `fi_freeinfo` to free, with zeros after it for the fields of other versions.
fn zeroed(len: usize) -> *mut u8 {
    // SAFETY: any size may be asked for.
    let start = unsafe { libc::calloc(1, len + 256) };
    assert!(!start.is_null(), "out of memory");
    start.cast()
}

fn allocate<T>(value: T) -> *mut T {
    let place = zeroed(size_of::<T>()).cast::<T>();
    // SAFETY: it is new, and large and aligned enough.
    unsafe { place.write(value) };
    place
}

fn duplicate(bytes: &[u8]) -> *mut u8 {
    if bytes.is_empty() {
        return std::ptr::null_mut();
    }
    let copy = zeroed(bytes.len());
    // SAFETY: it is new, and large enough.
    unsafe { copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    copy
}

/// The capabilities that the settings leave.
fn available() -> Outcome<u64> {
    let providers = Settings::from_env().and_then(|settings| tagwire::providers(&settings));
    let providers = providers.map_err(Errno::reported)?;
    let remote = providers.iter().any(|provider| {
        provider.rejected.is_none() && provider.abilities.contains(Abilities::REMOTE)
    });
    Ok(if remote { CAPABILITIES } else { CAPABILITIES & !fi::REMOTE_COMM })
}

calls! {
    /// An address admits whoever holds it, so none can be made from a host and a port.
    pub fn getinfo(
        version: u32, node: *const c_char, service: *const c_char, _flags: u64,
        hints: Option<&Info>, out: *mut *mut Info
    ) -> c_int {
        let placed = hints.is_some_and(|hints| !hints.src_addr.is_null());
        Errno::NO_DATA.unless(node.is_null() && service.is_null() && !placed)?;
        let destination = hints.map_or(&[][..], |hints| array(hints.dest_addr, hints.dest_addrlen));
        Errno::NO_DATA.unless(destination.is_empty() || Address::from_bytes(destination).is_ok())?;
        let any = || Description { max_group_id: 1, ..Description::default() };
        let hints = hints.map_or_else(any, |hints| Description::of(hints, version));
        let ours = |name: *mut c_char| name.is_null() || CStr::from_ptr(name) == NAME;
        Errno::NO_DATA.unless(version >= fi::version(1, 5) && hints.is_met(CAPABILITIES))?;
        Errno::NO_DATA.unless(ours(hints.fabric.name) && ours(hints.domain.name))?;
        let available = available()?;
        Errno::NO_DATA.unless(hints.is_met(available))?;
        out.write(hints.answer(available, version).export(destination));
        Ok(())
    }
}
