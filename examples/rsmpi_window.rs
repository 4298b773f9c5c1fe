//! An `mpi` crate program that adds a tagwire window, to share out work through one counter.
//!
//!     cargo build --features mpi --example rsmpi_window
//!     mpirun -n 4 target/debug/examples/rsmpi_window

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives};

const JOBS: u64 = 1000;

fn main() -> tagwire::Result<()> {
    let universe = mpi::initialize().expect("MPI starts once");
    let communicator = universe.world();

    let group = tagwire::join_mpi(&communicator)?;
    let counter = group.window::<u64>(usize::from(group.rank() == 0))?;
    let mut mine = 0u64;
    while let job @ ..JOBS = counter.fetch_add(0, 0, 1)? {
        mine += job;
    }

    let mut total = 0u64;
    communicator.all_reduce_into(&mine, &mut total, SystemOperation::sum());
    if communicator.rank() == 0 {
        println!("{} ranks did each of {JOBS} jobs once: they sum to {total}", group.size());
    }
    Ok(())
}
