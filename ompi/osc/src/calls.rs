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
    /// Runs `$call`, or else passes the arguments on. A form with a request ends within its call.
    macro_rules! serve {
        ($name:ident $arguments:tt, $with_request:ident => $call:expr) => {
            serve!($name $arguments => $call);
            serve!($with_request $arguments [request] => Call { requested: true, ..$call });
        };
        ($name:ident($($argument:ident: $ty:ty),*) $([$request:ident])? => $call:expr) => {{
            unsafe extern "C" fn call(
                $($argument: $ty,)*
                win: *mut ompi_win_t,
                $($request: *mut *mut ompi_request_t,)?
            ) -> c_int {
                // SAFETY: Open MPI has checked the arguments, and passes a place for any request.
                unsafe {
                    let window = Window::of(win);
                    $(*$request = &raw mut ompi_request_empty;)?
                    match $call.run(window) {
                        Some(status) => status,
                        None => window.rdma.$name.expect(COMPLETE)($($argument,)* win, $($request)?),
                    }
                }
            }
            module.$name = Some(call);
        }};
    }

    serve!(
        osc_accumulate(
            origin: *const c_void, origin_count: c_int, origin_type: Datatype,
            rank: c_int, displacement: isize, count: c_int, datatype: Datatype, op: *mut ompi_op_t
        ), osc_raccumulate => {
            let operands = Payload::new(origin, origin_count as usize, origin_type);
            Call::new(rank, displacement, count, datatype, op, operands)
        }
    );
    serve!(
        osc_get_accumulate(
            origin: *const c_void, origin_count: c_int, origin_type: Datatype,
            result: *mut c_void, result_count: c_int, result_type: Datatype,
            rank: c_int, displacement: isize, count: c_int, datatype: Datatype, op: *mut ompi_op_t
        ), osc_rget_accumulate => {
            let operands = Payload::new(origin, origin_count as usize, origin_type);
            let result = Some(Payload::new(result, result_count as usize, result_type));
            Call { result, ..Call::new(rank, displacement, count, datatype, op, operands) }
        }
    );
    serve!(
        osc_fetch_and_op(
            origin: *const c_void, result: *mut c_void, datatype: Datatype,
            rank: c_int, displacement: isize, op: *mut ompi_op_t
        ) => {
            let [operands, result] = [origin, result].map(|at| Payload::new(at, 1, datatype));
            Call { result: Some(result), ..Call::new(rank, displacement, 1, datatype, op, operands) }
        }
    );
    serve!(
        osc_compare_and_swap(
            origin: *const c_void, compare: *const c_void, result: *mut c_void, datatype: Datatype,
            rank: c_int, displacement: isize
        ) => {
            let [operands, result] = [origin, result].map(|at| Payload::new(at, 1, datatype));
            Call {
                op: Some(Op::Cswap),
                compare: slice::from_raw_parts(compare.cast(), operands.size()),
                result: Some(result),
                ..Call::new(rank, displacement, 1, datatype, ptr::null(), operands)
            }
        }
    );
}
