//! MPI's operations and basic datatypes, as tagwire's.

use std::{ffi::c_long, ptr};

use tagwire::atomic::{Op, Type};

use crate::sys::*;

/// `None` for `MPI_MINLOC` and `MPI_MAXLOC`.
#[inline]
pub fn op(op: *const ompi_op_t) -> Option<Op> {
    let ops = [
        (&raw const ompi_mpi_op_sum, Op::Sum),
        (&raw const ompi_mpi_op_no_op, Op::Read),
        (&raw const ompi_mpi_op_replace, Op::Write),
        (&raw const ompi_mpi_op_min, Op::Min),
        (&raw const ompi_mpi_op_max, Op::Max),
        (&raw const ompi_mpi_op_prod, Op::Prod),
        (&raw const ompi_mpi_op_land, Op::Land),
        (&raw const ompi_mpi_op_lor, Op::Lor),
        (&raw const ompi_mpi_op_lxor, Op::Lxor),
        (&raw const ompi_mpi_op_band, Op::Band),
        (&raw const ompi_mpi_op_bor, Op::Bor),
        (&raw const ompi_mpi_op_bxor, Op::Bxor),
    ];
    ops.into_iter().find(|&(known, _)| ptr::addr_eq(known, op)).map(|(_, ours)| ours)
}

/// The one type that all of `datatype` is made of. `None` for pairs such as `MPI_2INT`, and for
/// floats of over 8 bytes, where Open MPI does not tell `long double` from `REAL*16`.
///
/// # Safety
/// The datatype is valid.
#[inline]
pub unsafe fn kind(mut datatype: *mut ompi_datatype_t) -> Option<Type> {
    const WIDE_LONG: bool = size_of::<c_long>() == 8;
    // SAFETY: the caller's promise.
    let (used, size) = unsafe {
        if i32::from((*datatype).super_.flags) & OMPI_DATATYPE_FLAG_PREDEFINED == 0 {
            datatype = ompi_datatype_get_single_predefined_type_from_args(datatype);
        }
        datatype.as_ref().map(|datatype| (datatype.super_.bdt_used, datatype.super_.size))?
    };
    let kind = match used.trailing_zeros() as i32 {
        OPAL_DATATYPE_INT1 => Type::I8,
        OPAL_DATATYPE_INT2 => Type::I16,
        OPAL_DATATYPE_INT4 => Type::I32,
        OPAL_DATATYPE_INT8 => Type::I64,
        OPAL_DATATYPE_UINT1 | OPAL_DATATYPE_BOOL => Type::U8,
        OPAL_DATATYPE_UINT2 => Type::U16,
        OPAL_DATATYPE_UINT4 => Type::U32,
        OPAL_DATATYPE_UINT8 => Type::U64,
        OPAL_DATATYPE_LONG if WIDE_LONG => Type::I64,
        OPAL_DATATYPE_UNSIGNED_LONG if WIDE_LONG => Type::U64,
        OPAL_DATATYPE_FLOAT4 => Type::F32,
        OPAL_DATATYPE_FLOAT8 => Type::F64,
        OPAL_DATATYPE_FLOAT_COMPLEX => Type::ComplexF32,
        OPAL_DATATYPE_DOUBLE_COMPLEX => Type::ComplexF64,
        _ => return None,
    };
    (size == kind.size()).then_some(kind)
}
