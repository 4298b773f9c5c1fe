//! `fi_atomic`. In its lists of segments, the lengths count elements.

use std::{borrow::Cow, ffi::c_int};

use smallvec::SmallVec;
use tagwire::{
    Segment,
    atomic::{self, Op, Type},
    limits::MAX_ATOMIC_BYTES,
};

use crate::{
    abi::{AtomicDetail, Context, Ignored, Message, array},
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, table},
    objects::{Call, Started, gather, total},
    rma::{Place, place, target},
};

/// In the order of `enum fi_datatype`.
const TYPES: [Type; 20] = {
    use Type::*;
    [
        I8,
        U8,
        I16,
        U16,
        I32,
        U32,
        I64,
        U64,
        F32,
        F64,
        ComplexF32,
        ComplexF64,
        LongDouble,
        ComplexLongDouble,
        I128,
        U128,
        F16,
        Bf16,
        F8E4M3,
        F8E5M2,
    ]
};

/// In the order of `enum fi_op`.
const OPS: [Op; 20] = {
    use Op::*;
    [
        Min, Max, Sum, Prod, Lor, Land, Bor, Band, Lxor, Bxor, Read, Write, Cswap, CswapNe,
        CswapLe, CswapLt, CswapGe, CswapGt, Mswap, Diff,
    ]
};

#[derive(Clone, Copy)]
enum Form<'a> {
    Base,
    Fetch { result: &'a [Segment] },
    Compare { compare: &'a [Segment], result: &'a [Segment] },
}

/// The forms, for asking what they allow.
const FETCH: Form = Form::Fetch { result: &[] };
const COMPARE: Form = Form::Compare { compare: &[], result: &[] };

/// A datatype and an operation.
type Codes = (c_int, c_int);

pub fn calls() -> *const () {
    table![
        write,
        writev,
        writemsg,
        inject,
        fetch,
        fetchv,
        fetchmsg,
        compare,
        comparev,
        comparemsg,
        write_valid,
        fetch_valid,
        compare_valid,
    ]
}

fn decode(form: Form, (ty, op): Codes) -> Outcome<(Type, Op)> {
    let (&ty, &op) = TYPES.get(ty as usize).zip(OPS.get(op as usize)).ok_or(Errno::UNSUPPORTED)?;
    let fits = match form {
        Form::Base => !op.compares() && op != Op::Read,
        Form::Fetch { .. } => !op.compares(),
        Form::Compare { .. } => op.compares(),
    };
    Errno::UNSUPPORTED.unless(fits && atomic::supported(ty, op)).map(|()| (ty, op))
}

fn in_bytes(elements: &[Segment], ty: Type) -> SmallVec<Segment, 1> {
    elements.iter().map(|it| Segment { len: it.len.saturating_mul(ty.size()), ..*it }).collect()
}

/// # Safety
/// The elements are valid for reads, for as long as the bytes are used.
unsafe fn joined(elements: &[Segment], ty: Type) -> Outcome<Cow<'_, [u8]>> {
    let memory = in_bytes(elements, ty);
    Errno::TOO_LARGE.unless(total(&memory) <= MAX_ATOMIC_BYTES)?;
    // SAFETY: the caller's promise.
    Ok(unsafe {
        match memory[..] {
            [only] => array(only.start, only.len).into(),
            _ => gather(&memory).into(),
        }
    })
}

/// # Safety
/// The operands are valid during the call, and the result until the operation ends.
unsafe fn apply(ep: &Handle, call: Call, form: Form, place: Place, codes: Codes) -> Outcome {
    let (ty, op) = decode(form, codes)?;
    let (compare, result, direction) = match form {
        Form::Base => (&[][..], &[][..], fi::WRITE),
        Form::Fetch { result } => (&[][..], result, fi::READ),
        Form::Compare { compare, result } => (compare, result, fi::READ),
    };
    let (operands, result) = (if op == Op::Read { &[] } else { call.memory }, in_bytes(result, ty));
    // SAFETY: the caller's promise.
    unsafe {
        let (operands, compare) = (joined(operands, ty)?, joined(compare, ty)?);
        ep.on(|ep, queues| {
            let (target, call) = (target(ep, call.addr, place)?, Call { memory: &result, ..call });
            ep.post(queues, (fi::ATOMIC | direction, call), None, |endpoint, result, options| {
                endpoint
                    .atomic(target, op, ty, &operands, &compare, result, options)
                    .map(Started::from)
            })
        })
    }
}

/// # Safety
/// As for [`apply`].
unsafe fn apply_message(
    ep: &Handle,
    it: &Message<AtomicDetail>,
    form: Form,
    flags: u64,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let call = Call::of(it, flags);
        let place = place(&it.detail.rma, total(call.memory))?;
        apply(ep, call, form, place, (it.detail.datatype, it.detail.op))
    }
}

fn limit(ep: &Handle, form: Form, codes: Codes, count: &mut usize) -> Outcome {
    let (ty, op) = decode(form, codes)?;
    *count = ep.on(|ep, _| ep.endpoint.atomic_limit(ty, op)).ok_or(Errno::UNSUPPORTED)?;
    Ok(())
}

type Iov = *const Segment;

calls! {
    /// Stores the most elements in one operation, and the size of each.
    pub fn query(_: &Handle, ty: c_int, op: c_int, out: &mut [usize; 2], flags: u64) -> c_int {
        let form = match flags {
            0 => Form::Base,
            fi::FETCH_ATOMIC => FETCH,
            fi::COMPARE_ATOMIC => COMPARE,
            _ if flags & fi::TAGGED != 0 => return Err(Errno::UNSUPPORTED),
            _ => return Err(Errno::BAD_FLAGS),
        };
        let size = decode(form, (ty, op))?.0.size();
        *out = [MAX_ATOMIC_BYTES / size, size];
        Ok(())
    }

    fn write_valid(ep: &Handle, ty: c_int, op: c_int, count: &mut usize) -> c_int {
        limit(ep, Form::Base, (ty, op), count)
    }

    fn fetch_valid(ep: &Handle, ty: c_int, op: c_int, count: &mut usize) -> c_int {
        limit(ep, FETCH, (ty, op), count)
    }

    fn compare_valid(ep: &Handle, ty: c_int, op: c_int, count: &mut usize) -> c_int {
        limit(ep, COMPARE, (ty, op), count)
    }

    fn write(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, to: u64, offset: u64, key: u64,
        ty: c_int, op: c_int, context: Context
    ) -> isize {
        let operands = [Segment { start, len }];
        apply(ep, Call::new(&operands, to, context), Form::Base, (offset, key), (ty, op))
    }

    fn writev(
        ep: &Handle, iov: Iov, _: Ignored, count: usize, to: u64, offset: u64, key: u64, ty: c_int,
        op: c_int, context: Context
    ) -> isize {
        apply(ep, Call::new(array(iov, count), to, context), Form::Base, (offset, key), (ty, op))
    }

    fn writemsg(ep: &Handle, message: &Message<AtomicDetail>, flags: u64) -> isize {
        apply_message(ep, message, Form::Base, flags)
    }

    fn inject(
        ep: &Handle, start: *mut u8, len: usize, to: u64, offset: u64, key: u64, ty: c_int,
        op: c_int
    ) -> isize {
        let ((ty, op), elements) = (decode(Form::Base, (ty, op))?, [Segment { start, len }]);
        let operands = joined(&elements, ty)?;
        ep.on(|ep, _| {
            let target = target(ep, to, (offset, key))?;
            ep.inject(fi::ATOMIC | fi::WRITE, None, |endpoint, options| {
                endpoint.inject_atomic(target, op, ty, &operands, options)
            })
        })
    }

    fn fetch(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, result: *mut u8, _: Ignored, to: u64,
        offset: u64, key: u64, ty: c_int, op: c_int, context: Context
    ) -> isize {
        let [operands, result] = [start, result].map(|start| [Segment { start, len }]);
        let form = Form::Fetch { result: &result };
        apply(ep, Call::new(&operands, to, context), form, (offset, key), (ty, op))
    }

    fn fetchv(
        ep: &Handle, iov: Iov, _: Ignored, count: usize, result: Iov, _: Ignored, results: usize,
        to: u64, offset: u64, key: u64, ty: c_int, op: c_int, context: Context
    ) -> isize {
        let form = Form::Fetch { result: array(result, results) };
        apply(ep, Call::new(array(iov, count), to, context), form, (offset, key), (ty, op))
    }

    fn fetchmsg(
        ep: &Handle, message: &Message<AtomicDetail>, result: Iov, _: Ignored, results: usize,
        flags: u64
    ) -> isize {
        apply_message(ep, message, Form::Fetch { result: array(result, results) }, flags)
    }

    fn compare(
        ep: &Handle, start: *mut u8, len: usize, _: Ignored, compare: *mut u8, _: Ignored,
        result: *mut u8, _: Ignored, to: u64, offset: u64, key: u64, ty: c_int, op: c_int,
        context: Context
    ) -> isize {
        let [operands, compare, result] =
            [start, compare, result].map(|start| [Segment { start, len }]);
        let form = Form::Compare { compare: &compare, result: &result };
        apply(ep, Call::new(&operands, to, context), form, (offset, key), (ty, op))
    }

    fn comparev(
        ep: &Handle, iov: Iov, _: Ignored, count: usize, compare: Iov, _: Ignored, compares: usize,
        result: Iov, _: Ignored, results: usize, to: u64, offset: u64, key: u64, ty: c_int,
        op: c_int, context: Context
    ) -> isize {
        let form =
            Form::Compare { compare: array(compare, compares), result: array(result, results) };
        apply(ep, Call::new(array(iov, count), to, context), form, (offset, key), (ty, op))
    }

    fn comparemsg(
        ep: &Handle, message: &Message<AtomicDetail>, compare: Iov, _: Ignored, compares: usize,
        result: Iov, _: Ignored, results: usize, flags: u64
    ) -> isize {
        let form =
            Form::Compare { compare: array(compare, compares), result: array(result, results) };
        apply_message(ep, message, form, flags)
    }
}
