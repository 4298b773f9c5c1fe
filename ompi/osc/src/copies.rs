//! Puts and gets that are contiguous on both sides, without `osc/rdma`'s requests and the BTL.

use std::{
    ffi::{c_int, c_void},
    sync::atomic::Ordering::Relaxed,
};

use tagwire::{Buffer, Target};
use tagwire_ompi_host::{Payload, sys::*};

use crate::window::{COMPLETE, Window};

type Datatype = *mut ompi_datatype_t;

pub fn install(window: &Window, module: &mut ompi_osc_base_module_t) {
    macro_rules! copy {
        ($name:ident($origin:ty $(, $request:ident)?) $(=> $operation:ident)?) => {{
            unsafe extern "C" fn call(
                origin: $origin,
                origin_count: c_int,
                origin_type: Datatype,
                rank: c_int,
                displacement: isize,
                count: c_int,
                datatype: Datatype,
                win: *mut ompi_win_t,
                $($request: *mut *mut ompi_request_t,)?
            ) -> c_int {
                // SAFETY: Open MPI has checked the arguments, and the application keeps its memory
                // until a synchronisation call, which lands the flight.
                unsafe {
                    let window = Window::of(win);
                    $(
                        let local = Payload::new(origin, origin_count as usize, origin_type);
                        let remote = window.payload(rank, displacement, count as usize, datatype);
                        if let Some((target, buffer)) = ends(window, rank, local, remote) {
                            window.flight.post(
                                #[inline(always)]
                                move |endpoint, options| endpoint.$operation(target, buffer, options),
                            );
                            return OPAL_SUCCESS;
                        }
                    )?
                    window.shared.store(true, Relaxed);
                    window.rdma.$name.expect(COMPLETE)(
                        origin, origin_count, origin_type, rank, displacement, count, datatype, win,
                        $($request)?
                    )
                }
            }
            module.$name = Some(call);
        }};
    }
    copy!(osc_put(*const c_void) => put);
    copy!(osc_get(*mut c_void) => get);
    copy!(osc_rput(*const c_void, request));
    copy!(osc_rget(*mut c_void, request));
    window.shared.store(false, Relaxed);
}

/// The two ends of a copy, or `None` to leave it to `osc/rdma`, which also reports mistakes.
#[inline(always)]
unsafe fn ends(
    window: &Window,
    rank: c_int,
    local: Payload,
    remote: Payload,
) -> Option<(Target, Buffer)> {
    // SAFETY: these are the arguments of an MPI call on the window.
    unsafe {
        let (start, offset, len) = (local.contiguous()?, remote.contiguous()?.addr(), local.size());
        let plain = rank != window.my_rank
            && len > 0
            && len == remote.size()
            && window.exposed[rank as usize].holds(offset, len);
        let region = plain.then(|| window.access(rank, remote.datatype).ok())??;
        Some((Target { offset: offset as u64, ..region }, Buffer::new(start, len)))
    }
}
