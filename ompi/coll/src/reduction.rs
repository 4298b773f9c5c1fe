//! The calls that reduce. MPI has every rank name the same operation and datatype, so all decide
//! alike whether to hand a call on.

use std::{
    ffi::{c_int, c_void},
    slice,
};

use smallvec::SmallVec;
use tagwire::{
    Reduction, Segment,
    atomic::Op,
    collective::{Blocks, Call, Plain, Reducer},
};
use tagwire_ompi_host::{element, sys::*};

use crate::{layout::in_place, module::Site};

type Comm = *mut ompi_communicator_t;
type Datatype = *mut ompi_datatype_t;
type Table = *mut mca_coll_base_module_t;

macro_rules! hand_on {
    ($site:ident.$call:ident($($argument:expr),*)) => {{
        (*$site.module).handed_on += 1;
        let (function, table) = (*$site.module).below.$call;
        function.map_or(MPI_ERR_UNSUPPORTED_OPERATION, |function| function($($argument),*, table))
    }};
}

pub fn offer(table: &mut mca_coll_base_module_t) {
    table.coll_allreduce = Some(allreduce);
    table.coll_reduce = Some(reduce);
    table.coll_reduce_scatter = Some(reduce_scatter);
    table.coll_reduce_scatter_block = Some(reduce_scatter_block);
}

/// With the size of an element.
#[inline(always)]
unsafe fn reducer(datatype: Datatype, op: *mut ompi_op_t) -> Option<(Reducer, usize)> {
    let reduction = match element::op(op)? {
        Op::Sum => Reduction::Sum,
        Op::Prod => Reduction::Product,
        Op::Min => Reduction::Min,
        Op::Max => Reduction::Max,
        Op::Band => Reduction::BitAnd,
        Op::Bor => Reduction::BitOr,
        Op::Bxor => Reduction::BitXor,
        Op::Land => Reduction::And,
        Op::Lor => Reduction::Or,
        Op::Lxor => Reduction::Xor,
        _ => return None,
    };
    // SAFETY: the datatype is a call's.
    let ty = unsafe {
        let predefined = i32::from((*datatype).super_.flags) & OMPI_DATATYPE_FLAG_PREDEFINED != 0;
        predefined.then(|| element::kind(datatype))??
    };
    Some((Reducer::new(ty, reduction).ok()?, ty.size()))
}

fn source(sent: *const c_void, received: *mut c_void) -> *mut u8 {
    if in_place(sent) { received.cast() } else { sent.cast_mut().cast() }
}

unsafe extern "C" fn allreduce(
    sent: *const c_void,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let Some((reducer, size)) = reducer(datatype, op) else {
            return hand_on!(site.allreduce(sent, received, count, datatype, op, comm));
        };
        let input = Segment { start: source(sent, received), len: count as usize * size };
        site.run_plain(Plain::AllReduce { reducer, input, output: received.cast() })
    }
}

unsafe extern "C" fn reduce(
    sent: *const c_void,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    root: c_int,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let Some((reducer, size)) = reducer(datatype, op) else {
            return hand_on!(site.reduce(sent, received, count, datatype, op, root, comm));
        };
        let input = Segment { start: source(sent, received), len: count as usize * size };
        site.run(&Call::Reduce { root: root as usize, reducer, input, output: received.cast() })
    }
}

unsafe extern "C" fn reduce_scatter(
    sent: *const c_void,
    received: *mut c_void,
    counts: *const c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let Some((reducer, size)) = reducer(datatype, op) else {
            return hand_on!(site.reduce_scatter(sent, received, counts, datatype, op, comm));
        };
        let lens = slice::from_raw_parts(counts, site.ranks).iter().map(|&n| n as usize * size);
        reduce_blocks(site, reducer, Blocks::packed(source(sent, received), lens), received.cast())
    }
}

unsafe extern "C" fn reduce_scatter_block(
    sent: *const c_void,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    op: *mut ompi_op_t,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let Some((reducer, size)) = reducer(datatype, op) else {
            return hand_on!(site.reduce_scatter_block(sent, received, count, datatype, op, comm));
        };
        let input = Blocks::even(source(sent, received), count as usize * size);
        reduce_blocks(site, reducer, input, received.cast())
    }
}

/// In place, MPI wants the result at the front of the input, which is another rank's block.
unsafe fn reduce_blocks(site: Site, reducer: Reducer, input: Blocks, received: *mut u8) -> c_int {
    let own = input.get(site.rank);
    let in_the_way = input.get(0).start == received && own.start != received;
    let mut aside = SmallVec::<u8, 256>::with_capacity(if in_the_way { own.len } else { 0 });
    let output = if in_the_way { aside.as_mut_ptr() } else { received };
    // SAFETY: the memory is the call's, and one that succeeds has filled its output.
    unsafe {
        let status = site.run(&Call::ReduceScatter { reducer, input, output });
        if in_the_way && status == MPI_SUCCESS {
            received.copy_from_nonoverlapping(output, own.len);
        }
        status
    }
}
