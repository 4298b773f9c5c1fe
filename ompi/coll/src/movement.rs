//! The calls that only move data.
//!
//! MPI's own entry points return early from some calls with a count of 0, while another rank may
//! give a count of an empty datatype. So those calls do nothing here either if they have no bytes.

use std::ffi::{c_int, c_void};

use tagwire::{
    Segment,
    collective::{Blocks, Call, Plain},
};
use tagwire_ompi_host::sys::*;

use crate::{
    layout::{Bytes, Layout, in_place},
    module::Site,
};

type Comm = *mut ompi_communicator_t;
type Datatype = *mut ompi_datatype_t;
type Table = *mut mca_coll_base_module_t;
type Ints = *const c_int;

pub fn offer(table: &mut mca_coll_base_module_t) {
    table.coll_barrier = Some(barrier);
    table.coll_bcast = Some(bcast);
    table.coll_allgather = Some(allgather);
    table.coll_allgatherv = Some(allgatherv);
    table.coll_alltoall = Some(alltoall);
    table.coll_alltoallv = Some(alltoallv);
    table.coll_gather = Some(gather);
    table.coll_gatherv = Some(gatherv);
    table.coll_scatter = Some(scatter);
    table.coll_scatterv = Some(scatterv);
}

/// A rank's one block, unless it is in place.
fn own(buffer: *const c_void, count: c_int, datatype: Datatype) -> Option<Layout> {
    (!in_place(buffer)).then(|| Layout::even(buffer, count, datatype, 1))
}

/// The first block sent and where the first is received, in the common case that needs no [`Bytes`].
#[inline(always)]
unsafe fn both_dense(sent: Option<Layout>, received: Layout) -> Option<(Segment, *mut u8)> {
    // SAFETY: the layouts are made of a call's arguments.
    let (sent, received) = unsafe { (sent?.dense()?, received.dense()?) };
    (sent.len == received.len && sent.len > 0).then_some((sent, received.start))
}

/// Every method takes layouts made of the arguments of the site's call.
impl Site {
    unsafe fn run_into(self, call: &Call, output: Option<&Bytes>) -> c_int {
        // SAFETY: the call is made of the layouts' bytes.
        let status = unsafe { self.run(call) };
        if let Some(output) = output.filter(|_| status == MPI_SUCCESS) {
            output.unpack(output.all());
        }
        status
    }

    /// To all, if there is no root.
    unsafe fn gather(self, own: Option<Layout>, all: Layout, root: Option<usize>) -> c_int {
        // SAFETY: see above. MPI ignores `all` except at the root, and only there is `own` in place.
        unsafe {
            let may_skip = root.is_none() || all.is_even();
            let own = own.map(|own| own.bytes());
            let all = root.is_none_or(|root| root == self.rank).then(|| all.bytes());
            let (source, index) =
                own.as_ref().map_or_else(|| (all.as_ref(), self.rank), |own| (Some(own), 0));
            let Some(source) = source else { return MPI_ERR_ARG };
            source.pack(index..index + 1);
            if may_skip && all.as_ref().unwrap_or(source).is_empty() {
                return MPI_SUCCESS;
            }
            let input = source.blocks.get(index);
            let output = all.as_ref().map_or(Blocks::NONE, |all| all.blocks.clone());
            let call = match root {
                Some(root) => Call::Gather { root, input, output },
                None => Call::AllGather { input, output },
            };
            self.run_into(&call, all.as_ref())
        }
    }

    unsafe fn scatter(self, all: Layout, own: Option<Layout>, root: usize) -> c_int {
        // SAFETY: as in `gather`.
        unsafe {
            let may_skip = all.is_even();
            let (own, all) = (own.map(|own| own.bytes()), (root == self.rank).then(|| all.bytes()));
            let (target, index) =
                own.as_ref().map_or_else(|| (all.as_ref(), root), |own| (Some(own), 0));
            let Some(target) = target else { return MPI_ERR_ARG };
            if may_skip && all.as_ref().unwrap_or(target).is_empty() {
                return MPI_SUCCESS;
            }
            let input = all.as_ref().map_or(Blocks::NONE, |all| {
                all.pack(all.all());
                all.blocks.clone()
            });
            self.run_into(
                &Call::Scatter { root, input, output: target.blocks.get(index) },
                own.as_ref(),
            )
        }
    }

    unsafe fn all_to_all(self, sent: Option<Layout>, received: Layout) -> c_int {
        // SAFETY: see above.
        unsafe {
            let (sent, received) = (sent.map(|sent| sent.bytes()), received.bytes());
            let source = sent.as_ref().unwrap_or(&received);
            source.pack(source.all());
            let call =
                Call::AllToAll { input: source.blocks.clone(), output: received.blocks.clone() };
            self.run_into(&call, Some(&received))
        }
    }
}

unsafe extern "C" fn barrier(comm: Comm, table: Table) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe { Site::new(comm, table).run_plain(Plain::Barrier) }
}

unsafe extern "C" fn bcast(
    buffer: *mut c_void,
    count: c_int,
    datatype: Datatype,
    root: c_int,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let (site, root) = (Site::new(comm, table), root as usize);
        let bytes = Layout::even(buffer, count, datatype, 1).bytes();
        if bytes.is_empty() {
            return MPI_SUCCESS;
        }
        if site.rank == root {
            bytes.pack(0..1);
        }
        let call = Call::Broadcast { root, data: bytes.blocks.get(0) };
        site.run_into(&call, (site.rank != root).then_some(&bytes))
    }
}

unsafe extern "C" fn allgather(
    sent: *const c_void,
    sent_count: c_int,
    sent_type: Datatype,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let all = Layout::even(received, count, datatype, site.ranks);
        let own = own(sent, sent_count, sent_type);
        if let Some((input, output)) = both_dense(own, all) {
            return site.run_plain(Plain::AllGather { input, output });
        }
        site.gather(own, all, None)
    }
}

unsafe extern "C" fn allgatherv(
    sent: *const c_void,
    sent_count: c_int,
    sent_type: Datatype,
    received: *mut c_void,
    counts: Ints,
    places: Ints,
    datatype: Datatype,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let all = Layout::uneven(received, (counts, places), datatype, site.ranks);
        site.gather(own(sent, sent_count, sent_type), all, None)
    }
}

unsafe extern "C" fn gather(
    sent: *const c_void,
    sent_count: c_int,
    sent_type: Datatype,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    root: c_int,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let all = Layout::even(received, count, datatype, site.ranks);
        site.gather(own(sent, sent_count, sent_type), all, Some(root as usize))
    }
}

unsafe extern "C" fn gatherv(
    sent: *const c_void,
    sent_count: c_int,
    sent_type: Datatype,
    received: *mut c_void,
    counts: Ints,
    places: Ints,
    datatype: Datatype,
    root: c_int,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let all = Layout::uneven(received, (counts, places), datatype, site.ranks);
        site.gather(own(sent, sent_count, sent_type), all, Some(root as usize))
    }
}

unsafe extern "C" fn scatter(
    sent: *const c_void,
    sent_count: c_int,
    sent_type: Datatype,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    root: c_int,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let all = Layout::even(sent, sent_count, sent_type, site.ranks);
        site.scatter(all, own(received, count, datatype), root as usize)
    }
}

unsafe extern "C" fn scatterv(
    sent: *const c_void,
    sent_counts: Ints,
    sent_places: Ints,
    sent_type: Datatype,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    root: c_int,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let all = Layout::uneven(sent, (sent_counts, sent_places), sent_type, site.ranks);
        site.scatter(all, own(received, count, datatype), root as usize)
    }
}

unsafe extern "C" fn alltoall(
    sent: *const c_void,
    sent_count: c_int,
    sent_type: Datatype,
    received: *mut c_void,
    count: c_int,
    datatype: Datatype,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let sent = (!in_place(sent)).then(|| Layout::even(sent, sent_count, sent_type, site.ranks));
        let received = Layout::even(received, count, datatype, site.ranks);
        if let Some((Segment { start: input, len: each }, output)) = both_dense(sent, received) {
            return site.run_plain(Plain::AllToAll { input, output, each });
        }
        site.all_to_all(sent, received)
    }
}

unsafe extern "C" fn alltoallv(
    sent: *const c_void,
    sent_counts: Ints,
    sent_places: Ints,
    sent_type: Datatype,
    received: *mut c_void,
    counts: Ints,
    places: Ints,
    datatype: Datatype,
    comm: Comm,
    table: Table,
) -> c_int {
    // SAFETY: these are the call's arguments.
    unsafe {
        let site = Site::new(comm, table);
        let sent = (!in_place(sent))
            .then(|| Layout::uneven(sent, (sent_counts, sent_places), sent_type, site.ranks));
        site.all_to_all(sent, Layout::uneven(received, (counts, places), datatype, site.ranks))
    }
}
