//! Atomics on one 32- or 64-bit word.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
};

use tagwire::{
    Buffer,
    atomic::{Op, Type},
};
use tagwire_ompi_host::sys::*;

use crate::{memory, relock, rma::Callback};

/// MIN and MAX work too, but only on floats: see [`operation`].
pub const SUPPORTED: u32 = MCA_BTL_ATOMIC_SUPPORTS_ADD
    | MCA_BTL_ATOMIC_SUPPORTS_AND
    | MCA_BTL_ATOMIC_SUPPORTS_OR
    | MCA_BTL_ATOMIC_SUPPORTS_XOR
    | MCA_BTL_ATOMIC_SUPPORTS_LAND
    | MCA_BTL_ATOMIC_SUPPORTS_LOR
    | MCA_BTL_ATOMIC_SUPPORTS_LXOR
    | MCA_BTL_ATOMIC_SUPPORTS_SWAP
    | MCA_BTL_ATOMIC_SUPPORTS_32BIT
    | MCA_BTL_ATOMIC_SUPPORTS_FLOAT
    | MCA_BTL_ATOMIC_SUPPORTS_CSWAP
    | MCA_BTL_ATOMIC_SUPPORTS_GLOB;

/// The word that an atomic works on.
#[derive(Clone, Copy)]
struct Word {
    address: u64,
    handle: *mut mca_btl_base_registration_handle_t,
    narrow: bool,
    float: bool,
}

impl Word {
    fn new(address: u64, handle: *mut mca_btl_base_registration_handle_t, flags: c_int) -> Self {
        let narrow = flags as u32 & MCA_BTL_ATOMIC_FLAG_32BIT != 0;
        let float = flags as u32 & MCA_BTL_ATOMIC_FLAG_FLOAT != 0;
        Self { address, handle, narrow, float }
    }

    fn size(self) -> usize {
        if self.narrow { 4 } else { 8 }
    }

    fn is_aligned(self) -> bool {
        self.address & (self.size() as u64 - 1) == 0
    }

    fn kind(self) -> Type {
        match (self.float, self.narrow) {
            (false, false) => Type::U64,
            (false, true) => Type::U32,
            (true, false) => Type::F64,
            (true, true) => Type::F32,
        }
    }

    /// `value` as it lies in memory, in the first [`Self::size`] bytes.
    fn bytes(self, value: u64) -> [u8; 8] {
        let shift = if self.narrow && cfg!(target_endian = "big") { 32 } else { 0 };
        (value << shift).to_ne_bytes()
    }

    /// Fetches the old value to `result`, unless that is null.
    #[inline]
    unsafe fn post(
        self,
        op: Op,
        operand: u64,
        compare: Option<u64>,
        result: *mut c_void,
        callback: Callback,
    ) -> c_int {
        if !self.is_aligned() {
            return OPAL_ERR_NOT_SUPPORTED;
        }
        let (operand, compare) = (self.bytes(operand), compare.map(|value| self.bytes(value)));
        let operand = &operand[..self.size()];
        let compare = compare.as_ref().map_or(&[][..], |bytes| &bytes[..self.size()]);
        let fetched = if result.is_null() { 0 } else { self.size() };
        let result = Buffer::new(result.cast(), fetched);
        // SAFETY: Open MPI passes a peer's handle, and keeps the result's memory until the callback.
        unsafe {
            let target = memory::target(callback.endpoint, self.address, self.handle);
            callback.after(|shared, options| {
                shared.atomic(target, op, self.kind(), operand, compare, result, options)
            })
        }
    }
}

/// `None` where Open MPI's request is ambiguous. It does not say whether an integer is signed, and
/// it passes a single-precision complex number as a 64-bit float. When refused, `osc/rdma` gets,
/// combines and puts the value, under the lock that it holds for every accumulate.
fn operation(op: mca_btl_base_atomic_op_t, word: Word) -> Option<Op> {
    Some(match op {
        MCA_BTL_ATOMIC_ADD if word.kind() != Type::F64 => Op::Sum,
        MCA_BTL_ATOMIC_MIN if word.float => Op::Min,
        MCA_BTL_ATOMIC_MAX if word.float => Op::Max,
        MCA_BTL_ATOMIC_AND if !word.float => Op::Band,
        MCA_BTL_ATOMIC_OR if !word.float => Op::Bor,
        MCA_BTL_ATOMIC_XOR if !word.float => Op::Bxor,
        MCA_BTL_ATOMIC_LAND => Op::Land,
        MCA_BTL_ATOMIC_LOR => Op::Lor,
        MCA_BTL_ATOMIC_LXOR => Op::Lxor,
        MCA_BTL_ATOMIC_SWAP => Op::Write,
        _ => return None,
    })
}

pub unsafe extern "C" fn apply(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    address: u64,
    handle: *mut mca_btl_base_registration_handle_t,
    op: mca_btl_base_atomic_op_t,
    operand: u64,
    flags: c_int,
    _order: c_int,
    function: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let word = Word::new(address, handle, flags);
    let Some(op) = operation(op, word) else { return OPAL_ERR_NOT_SUPPORTED };
    let (local, local_handle) = (ptr::null_mut(), ptr::null_mut());
    let callback = Callback { function, endpoint, local, local_handle, context, data };
    // SAFETY: these are Open MPI's arguments.
    unsafe {
        relock::adding((endpoint, address), operand);
        word.post(op, operand, None, ptr::null_mut(), callback)
    }
}

pub unsafe extern "C" fn fetch_and_apply(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    local_handle: *mut mca_btl_base_registration_handle_t,
    handle: *mut mca_btl_base_registration_handle_t,
    op: mca_btl_base_atomic_op_t,
    operand: u64,
    flags: c_int,
    _order: c_int,
    function: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let word = Word::new(address, handle, flags);
    let Some(op) = operation(op, word) else { return OPAL_ERR_NOT_SUPPORTED };
    let callback = Callback { function, endpoint, local, local_handle, context, data };
    // SAFETY: these are Open MPI's arguments.
    unsafe {
        let mut result = local;
        if relock::is_reentry((endpoint, address), operand) {
            local.cast::<u64>().write_unaligned(0);
            result = ptr::null_mut();
        }
        word.post(op, operand, None, result, callback)
    }
}

pub unsafe extern "C" fn compare_and_swap(
    _: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    local_handle: *mut mca_btl_base_registration_handle_t,
    handle: *mut mca_btl_base_registration_handle_t,
    compare: u64,
    value: u64,
    flags: c_int,
    _order: c_int,
    function: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    // It compares bits, whatever they stand for.
    let word = Word { float: false, ..Word::new(address, handle, flags) };
    let callback = Callback { function, endpoint, local, local_handle, context, data };
    // SAFETY: these are Open MPI's arguments.
    unsafe {
        if handle.is_null() && word.is_aligned() {
            swap_in_place(word, compare, value, local);
            callback.call();
            return OPAL_SUCCESS;
        }
        relock::swapping((endpoint, address), compare, value);
        word.post(Op::Cswap, value, Some(compare), local, callback)
    }
}

/// `osc/rdma` keeps no handle for memory that is mapped in this process, yet still asks the BTL
/// to compare and swap there, by our own address for it.
unsafe fn swap_in_place(word: Word, compare: u64, value: u64, result: *mut c_void) {
    let place = ptr::with_exposed_provenance_mut::<c_void>(word.address as usize);
    // SAFETY: the word is aligned, mapped and inside a window; the result has room for it.
    unsafe {
        if word.narrow {
            let (word, compare) = (AtomicU32::from_ptr(place.cast()), compare as u32);
            let (Ok(old) | Err(old)) = word.compare_exchange(compare, value as u32, SeqCst, SeqCst);
            result.cast::<u32>().write_unaligned(old);
        } else {
            let word = AtomicU64::from_ptr(place.cast());
            let (Ok(old) | Err(old)) = word.compare_exchange(compare, value, SeqCst, SeqCst);
            result.cast::<u64>().write_unaligned(old);
        }
    }
}
