//! One accumulate call, as atomics on the target's region.

use std::{ffi::c_int, slice, sync::atomic::Ordering::Relaxed};

use tagwire::{
    Buffer, Cursor, Target,
    atomic::{self, Op, Type},
    limits::MAX_ATOMIC_BYTES,
};
use tagwire_ompi_host::{self as host, Payload, Walk, element, sys::*};

use crate::{flight::Flight, window::Window};

/// The arguments of any of MPI's accumulate calls.
pub struct Call<'a> {
    pub rank: c_int,
    pub displacement: isize,
    pub count: usize,
    pub datatype: *mut ompi_datatype_t,
    pub op: Option<Op>,
    /// Not valid for [`Op::Read`].
    pub operands: Payload,
    pub compare: &'a [u8],
    pub result: Option<Payload>,
    /// It returns a request, which is complete by then.
    pub requested: bool,
}

impl Call<'_> {
    /// A call that neither compares nor fetches.
    #[inline]
    pub fn new(
        rank: c_int,
        displacement: isize,
        count: c_int,
        datatype: *mut ompi_datatype_t,
        op: *const ompi_op_t,
        operands: Payload,
    ) -> Self {
        let (count, op) = (count as usize, element::op(op));
        Self {
            rank,
            displacement,
            count,
            datatype,
            op,
            operands,
            compare: &[],
            result: None,
            requested: false,
        }
    }

    /// Starts the operation and returns MPI's error code, or returns `None` to leave it to
    /// `osc/rdma`. The choice follows from the element type, its alignment and the operation, so
    /// calls that MPI requires to be atomic with each other all go the same way.
    ///
    /// # Safety
    /// Open MPI has checked the arguments of this call on `window`.
    #[inline(always)]
    pub unsafe fn run(self, window: &Window) -> Option<c_int> {
        // SAFETY: the caller's promise.
        unsafe {
            let status = self.try_run(window);
            if status.is_none() {
                // MPI orders accumulates.
                window.flight.land();
                window.shared.store(true, Relaxed);
            }
            status
        }
    }

    #[inline(always)]
    unsafe fn try_run(self, window: &Window) -> Option<c_int> {
        // SAFETY: as for `run`.
        unsafe {
            let (op, kind) = (self.op?, element::kind(self.datatype)?);
            let exposed = window.exposed[self.rank as usize];
            let target = window.payload(self.rank, self.displacement, self.count, self.datatype);
            let len = target.size();
            let sizes_agree = (op == Op::Read || self.operands.size() == len)
                && self.result.map_or(op != Op::Read, |result| result.size() == len);
            if len == 0 || !sizes_agree || !atomic::supported(kind, op) {
                return None;
            }

            let (mut aligned, mut inside) = (true, true);
            target.for_each_piece(
                #[inline(always)]
                |at, len| {
                    let address = exposed.start.wrapping_add(at.addr() as u64);
                    aligned &= address & (kind.align() as u64 - 1) == 0;
                    inside &= exposed.holds(at.addr(), len);
                },
            );
            if !aligned {
                return None;
            }
            if !inside {
                return Some(MPI_ERR_RMA_RANGE);
            }

            Some(match window.access(self.rank, target.datatype) {
                Ok(region) => {
                    if self.post_whole(window, op, kind, region, target).is_none() {
                        Self::apply(&{ self }, window, op, kind, region, target);
                    }
                    OPAL_SUCCESS
                }
                Err(status) => status,
            })
        }
    }

    /// Whether it ends within the call, and not only at the next synchronisation. Programs count on
    /// that of a call that fetches, as it is so on Open MPI's own transports. Other threads could keep
    /// the window's flight from ever landing.
    #[inline(always)]
    fn ends_at_once(&self) -> bool {
        self.requested || self.result.is_some() || host::threaded()
    }

    /// Does a call that is one atomic of predefined types.
    #[inline(always)]
    unsafe fn post_whole(
        &self,
        window: &Window,
        op: Op,
        kind: Type,
        region: Target,
        target: Payload,
    ) -> Option<()> {
        // SAFETY: as for `run`. A flight with a result lands here.
        unsafe {
            let (len, compare) = (target.predefined()?.len(), self.compare);
            (len <= MAX_ATOMIC_BYTES && !host::threaded()).then_some(())?;
            let operands = match op {
                Op::Read => &[][..],
                _ => slice::from_raw_parts(self.operands.origin, self.operands.predefined()?.len()),
            };
            let result = self.result.map_or(Some(Buffer::EMPTY), |result| result.predefined())?;
            let place = Target { offset: target.origin.addr() as u64, ..region };
            window.flight.post(
                #[inline(always)]
                move |endpoint, options| {
                    endpoint.atomic(place, op, kind, operands, compare, result, options)
                },
            );
            if self.ends_at_once() {
                window.flight.land();
            }
        }
        Some(())
    }

    /// Operands and results that have gaps pass through packed copies.
    #[inline(never)]
    unsafe fn apply(&self, window: &Window, op: Op, kind: Type, region: Target, target: Payload) {
        // SAFETY: as for `run`. The endpoint copies operands, and `fetched` stays until its flight
        // has landed.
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

            let own = Flight::new();
            let flight = if self.ends_at_once() { &own } else { &window.flight };
            let mut done = 0;
            target.for_each_piece(
                #[inline(always)]
                |at, len| {
                    for skipped in (0..len).step_by(MAX_ATOMIC_BYTES) {
                        let len = MAX_ATOMIC_BYTES.min(len - skipped);
                        let place = Target { offset: (at.addr() + skipped) as u64, ..region };
                        let operands = operands
                            .map_or(&[][..], |all| slice::from_raw_parts(all.add(done), len));
                        let result =
                            results.map_or(Buffer::EMPTY, |all| Buffer::new(all.add(done), len));
                        flight.post(
                            #[inline(always)]
                            |endpoint, options| {
                                endpoint.atomic(
                                    place,
                                    op,
                                    kind,
                                    operands,
                                    self.compare,
                                    result,
                                    options,
                                )
                            },
                        );
                        done += len;
                    }
                },
            );
            own.land();

            if let Some(result) = self.result.filter(|_| !fetched.is_empty()) {
                Walk::new(result).unpack(0, &fetched);
            }
        }
    }
}
