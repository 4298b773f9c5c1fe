//! One accumulate call, as atomics on the target's region.

use std::{
    ffi::c_int,
    ptr, slice,
    sync::atomic::{AtomicI32, Ordering::Acquire},
};

use tagwire::{
    Buffer, Completion, Cursor, Error, ErrorKind, Key, Posted, Target,
    atomic::{self, Op, Type},
    limits::MAX_ATOMIC_BYTES,
};
use tagwire_ompi_host::{self as host, Handler, Payload, Walk, element, sys::*};

use crate::window::Window;

/// The arguments of any of MPI's accumulate calls.
pub struct Call<'a> {
    pub win: *mut ompi_win_t,
    pub rank: c_int,
    pub displacement: isize,
    pub count: usize,
    pub datatype: *mut ompi_datatype_t,
    pub op: Option<Op>,
    /// Not valid for [`Op::Read`].
    pub operands: Payload,
    pub compare: &'a [u8],
    pub result: Option<Payload>,
}

impl Call<'_> {
    /// A call that neither compares nor fetches.
    #[inline]
    pub fn new(
        win: *mut ompi_win_t,
        rank: c_int,
        displacement: isize,
        count: c_int,
        datatype: *mut ompi_datatype_t,
        op: *const ompi_op_t,
        operands: Payload,
    ) -> Self {
        let (count, op) = (count as usize, element::op(op));
        Self { win, rank, displacement, count, datatype, op, operands, compare: &[], result: None }
    }

    /// Does the whole operation and returns MPI's error code, or returns `None` to leave it to
    /// `osc/rdma`. The choice follows from the element type, its alignment and the operation, so
    /// calls that MPI requires to be atomic with each other all go the same way.
    ///
    /// # Safety
    /// Open MPI has checked the arguments, and `window` is that of `win`.
    #[inline(always)]
    pub unsafe fn run(self, window: &Window) -> Option<c_int> {
        // SAFETY: the caller's promise; the target's addresses are only offsets here.
        unsafe {
            let (op, kind) = (self.op?, element::kind(self.datatype)?);
            let exposed = window.exposed[self.rank as usize];
            let offset = self.displacement.wrapping_mul(exposed.unit as isize) as usize;
            let target = Payload::new(ptr::without_provenance(offset), self.count, self.datatype);
            let len = target.size();
            let sizes_agree = (op == Op::Read || self.operands.size() == len)
                && self.result.map_or(op != Op::Read, |result| result.size() == len);
            if len == 0 || !sizes_agree || !atomic::supported(kind, op) {
                return None;
            }

            let (mut aligned, mut inside) = (true, true);
            target.for_each_piece(|at, len| {
                let (at, len) = (at.addr() as u64, len as u64);
                aligned &= exposed.start.wrapping_add(at) & (kind.align() as u64 - 1) == 0;
                inside &= at.checked_add(len).is_some_and(|end| end <= exposed.len);
            });
            if !aligned {
                return None;
            }
            if !inside {
                return Some(MPI_ERR_RMA_RANGE);
            }

            // An empty put checks that an epoch is open, and takes a lock that was put off.
            let (put, datatype) = (window.rdma.osc_put?, self.datatype);
            let status = put(ptr::null(), 0, datatype, self.rank, 0, 0, datatype, self.win);
            if status == OPAL_SUCCESS {
                let peer = window.peer(self.win, self.rank).unwrap_or_else(|error| fail(error));
                let region = Target { peer, key: Key(exposed.key), offset: 0 };
                self.apply(op, kind, region, target);
            }
            Some(status)
        }
    }

    /// Operands and results that have gaps pass through packed copies.
    #[inline(always)]
    unsafe fn apply(&self, op: Op, kind: Type, region: Target, target: Payload) {
        // SAFETY: as for `run`. The copies, and the flight, stay until every atomic has completed.
        unsafe {
            let (len, mut packed, mut fetched) = (target.size(), Vec::new(), Vec::new());
            let operands = (op != Op::Read).then(|| {
                self.operands.contiguous().unwrap_or_else(|| {
                    packed.resize(len, 0);
                    self.operands.pack(packed.as_mut_ptr());
                    packed.as_mut_ptr()
                })
            });
            let results = self.result.map(|result| {
                result.contiguous().unwrap_or_else(|| {
                    fetched.resize(len, 0);
                    fetched.as_mut_ptr()
                })
            });

            let flight = Flight { handler: Handler(Flight::completed), pending: AtomicI32::new(0) };
            let mut done = 0;
            target.for_each_piece(|at, len| {
                for skipped in (0..len).step_by(MAX_ATOMIC_BYTES) {
                    let len = MAX_ATOMIC_BYTES.min(len - skipped);
                    let place = Target { offset: (at.addr() + skipped) as u64, ..region };
                    let operands =
                        operands.map_or(&[][..], |all| slice::from_raw_parts(all.add(done), len));
                    let result =
                        results.map_or(Buffer::EMPTY, |all| Buffer::new(all.add(done), len));
                    flight.post(place, op, kind, operands, self.compare, result);
                    done += len;
                }
            });
            host::wait_until(|| flight.pending.load(Acquire) == 0);

            if let Some(result) = self.result.filter(|_| !fetched.is_empty()) {
                Walk::new(result).unpack(0, &fetched);
            }
        }
    }
}

/// The atomics of one call.
#[repr(C)]
struct Flight {
    handler: Handler,
    pending: AtomicI32,
}

impl Flight {
    /// Bounds the endpoint's memory for a call of any length.
    const MOST_PENDING: i32 = 256;

    #[inline(always)]
    unsafe fn post(
        &self,
        place: Target,
        op: Op,
        kind: Type,
        operands: &[u8],
        compare: &[u8],
        result: Buffer,
    ) {
        let options = Handler::options(ptr::from_ref(self).cast_mut().cast());
        // SAFETY: the caller keeps `result` and the flight until nothing is pending.
        unsafe {
            host::wait_until(|| self.pending.load(Acquire) < Self::MOST_PENDING);
            host::count(&self.pending, 1);
            loop {
                match host::endpoint().atomic(place, op, kind, operands, compare, result, options) {
                    Ok(Posted::Pending) => return,
                    Ok(Posted::Done) => break,
                    Err(error) if error.kind() == ErrorKind::Again => opal_progress(),
                    Err(error) => fail(error),
                }
            }
            host::count(&self.pending, -1);
        }
    }

    unsafe fn completed(handler: *mut Handler, completion: &Completion) {
        // SAFETY: the handler is a flight's first field.
        unsafe {
            host::explain(completion).unwrap_or_else(|error| fail(error));
            host::count(&(*handler.cast::<Self>()).pending, -1);
        }
    }
}

/// The job ends, as it does when the BTL fails on the same window.
#[cold]
fn fail(error: Error) -> ! {
    host::fail_job(format_args!("a one-sided operation failed: {error}"))
}
