//! Passes a token round all the ranks: `tagwire run -n 4 ring`, or under any other launcher.

fn main() -> tagwire::Result<()> {
    let world = tagwire::join()?;
    let (rank, size) = (world.rank(), world.size());
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);

    let mut visited = Vec::new();
    if rank > 0 {
        (_, visited) = world.recv_vec(previous, 0)?;
    }
    visited.push(rank);
    world.send(next, 0, &visited)?;

    if rank == 0 {
        let (_, visited) = world.recv_vec::<usize>(previous, 0)?;
        let here = world.local_ranks().count();
        println!("the token visited {visited:?}; {here} of {size} ranks are on this host");
    }
    Ok(())
}
