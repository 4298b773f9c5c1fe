//! The synchronisation calls: `osc/rdma`'s, and a wait for the window's own flight.

use std::ffi::c_int;

use tagwire_ompi_host::sys::*;

use crate::window::{COMPLETE, Window};

pub fn install(module: &mut ompi_osc_base_module_t) {
    macro_rules! flush {
        ($name:ident($($argument:ident)?)) => {{
            unsafe extern "C" fn call($($argument: c_int,)? win: *mut ompi_win_t) -> c_int {
                // SAFETY: Open MPI has checked the arguments.
                unsafe {
                    let window = Window::of(win);
                    let rank = None$(.or(Some($argument)))?;
                    window.flush(rank, || window.rdma.$name.expect(COMPLETE)($($argument,)? win))
                }
            }
            module.$name = Some(call);
        }};
    }
    /// `osc/rdma`'s part comes last, as it tells the targets that all is done.
    macro_rules! end {
        ($name:ident($($argument:ident)?)) => {{
            unsafe extern "C" fn call($($argument: c_int,)? win: *mut ompi_win_t) -> c_int {
                // SAFETY: Open MPI has checked the arguments.
                unsafe {
                    let window = Window::of(win);
                    window.end_epoch();
                    window.rdma.$name.expect(COMPLETE)($($argument,)? win)
                }
            }
            module.$name = Some(call);
        }};
    }
    flush!(osc_flush(rank));
    flush!(osc_flush_local(rank));
    flush!(osc_flush_all());
    flush!(osc_flush_local_all());
    end!(osc_fence(assertions));
    end!(osc_complete());
    end!(osc_unlock(rank));
    end!(osc_unlock_all());
}
