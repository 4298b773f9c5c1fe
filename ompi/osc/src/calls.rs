//! The accumulate functions that take `osc/rdma`'s place in a window's table.

use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

use tagwire::atomic::Op;
use tagwire_ompi_host::{Payload, sys::*};

use crate::{
    accumulate::Call,
    window::{COMPLETE, Window},
};

type Datatype = *mut ompi_datatype_t;

pub fn install(module: &mut ompi_osc_base_module_t) {
    module.osc_accumulate = Some(accumulate);
    module.osc_raccumulate = Some(raccumulate);
    module.osc_get_accumulate = Some(get_accumulate);
    module.osc_rget_accumulate = Some(rget_accumulate);
    module.osc_fetch_and_op = Some(fetch_and_op);
    module.osc_compare_and_swap = Some(compare_and_swap);
}

/// The operation has ended within its call.
unsafe fn complete(status: c_int, request: *mut *mut ompi_request_t) -> c_int {
    // SAFETY: Open MPI passes a place for the handle.
    unsafe { *request = &raw mut ompi_request_empty };
    status
}

unsafe extern "C" fn accumulate(
    origin: *const c_void,
    origin_count: c_int,
    origin_type: Datatype,
    rank: c_int,
    displacement: isize,
    count: c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    win: *mut ompi_win_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        let window = Window::of(win);
        let operands = Payload::new(origin, origin_count as usize, origin_type);
        let call = Call::new(rank, displacement, count, datatype, op, operands);
        match call.run(window) {
            Some(status) => status,
            None => window.rdma.osc_accumulate.expect(COMPLETE)(
                origin,
                origin_count,
                origin_type,
                rank,
                displacement,
                count,
                datatype,
                op,
                win,
            ),
        }
    }
}

unsafe extern "C" fn raccumulate(
    origin: *const c_void,
    origin_count: c_int,
    origin_type: Datatype,
    rank: c_int,
    displacement: isize,
    count: c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    win: *mut ompi_win_t,
    request: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        let window = Window::of(win);
        let operands = Payload::new(origin, origin_count as usize, origin_type);
        let call = Call::new(rank, displacement, count, datatype, op, operands);
        match (Call { requested: true, ..call }).run(window) {
            Some(status) => complete(status, request),
            None => window.rdma.osc_raccumulate.expect(COMPLETE)(
                origin,
                origin_count,
                origin_type,
                rank,
                displacement,
                count,
                datatype,
                op,
                win,
                request,
            ),
        }
    }
}

unsafe extern "C" fn get_accumulate(
    origin: *const c_void,
    origin_count: c_int,
    origin_type: Datatype,
    result: *mut c_void,
    result_count: c_int,
    result_type: Datatype,
    rank: c_int,
    displacement: isize,
    count: c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    win: *mut ompi_win_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        let window = Window::of(win);
        let operands = Payload::new(origin, origin_count as usize, origin_type);
        let fetched = Payload::new(result, result_count as usize, result_type);
        let call = Call {
            result: Some(fetched),
            ..Call::new(rank, displacement, count, datatype, op, operands)
        };
        match call.run(window) {
            Some(status) => status,
            None => window.rdma.osc_get_accumulate.expect(COMPLETE)(
                origin,
                origin_count,
                origin_type,
                result,
                result_count,
                result_type,
                rank,
                displacement,
                count,
                datatype,
                op,
                win,
            ),
        }
    }
}

unsafe extern "C" fn rget_accumulate(
    origin: *const c_void,
    origin_count: c_int,
    origin_type: Datatype,
    result: *mut c_void,
    result_count: c_int,
    result_type: Datatype,
    rank: c_int,
    displacement: isize,
    count: c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    win: *mut ompi_win_t,
    request: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        let window = Window::of(win);
        let operands = Payload::new(origin, origin_count as usize, origin_type);
        let fetched = Payload::new(result, result_count as usize, result_type);
        let call = Call {
            result: Some(fetched),
            ..Call::new(rank, displacement, count, datatype, op, operands)
        };
        match (Call { requested: true, ..call }).run(window) {
            Some(status) => complete(status, request),
            None => window.rdma.osc_rget_accumulate.expect(COMPLETE)(
                origin,
                origin_count,
                origin_type,
                result,
                result_count,
                result_type,
                rank,
                displacement,
                count,
                datatype,
                op,
                win,
                request,
            ),
        }
    }
}

unsafe extern "C" fn fetch_and_op(
    origin: *const c_void,
    result: *mut c_void,
    datatype: Datatype,
    rank: c_int,
    displacement: isize,
    op: *mut ompi_op_t,
    win: *mut ompi_win_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        let window = Window::of(win);
        let [operands, fetched] = [origin, result].map(|at| Payload::new(at, 1, datatype));
        let call = Call {
            result: Some(fetched),
            ..Call::new(rank, displacement, 1, datatype, op, operands)
        };
        match call.run(window) {
            Some(status) => status,
            None => window.rdma.osc_fetch_and_op.expect(COMPLETE)(
                origin,
                result,
                datatype,
                rank,
                displacement,
                op,
                win,
            ),
        }
    }
}

unsafe extern "C" fn compare_and_swap(
    origin: *const c_void,
    compare: *const c_void,
    result: *mut c_void,
    datatype: Datatype,
    rank: c_int,
    displacement: isize,
    win: *mut ompi_win_t,
) -> c_int {
    // SAFETY: Open MPI has checked the arguments.
    unsafe {
        let window = Window::of(win);
        let [operands, fetched] = [origin, result].map(|at| Payload::new(at, 1, datatype));
        let call = Call {
            op: Some(Op::Cswap),
            compare: slice::from_raw_parts(compare.cast(), operands.size()),
            result: Some(fetched),
            ..Call::new(rank, displacement, 1, datatype, ptr::null(), operands)
        };
        match call.run(window) {
            Some(status) => status,
            None => window.rdma.osc_compare_and_swap.expect(COMPLETE)(
                origin,
                compare,
                result,
                datatype,
                rank,
                displacement,
                win,
            ),
        }
    }
}
