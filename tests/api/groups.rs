use std::thread;

use tagwire::{Any, ErrorKind, Group, Result};

use crate::job::{job, kind};

/// Passes `value` to the next rank, and returns the previous one's.
fn rotate(group: &Group, value: usize) -> Result<usize> {
    let mut heard = [0];
    let status =
        group.sendrecv((group.rank() + 1) % group.size(), 0, &[value], Any, Any, &mut heard)?;
    assert_eq!((status.source + 1) % group.size(), group.rank());
    Ok(heard[0])
}

#[test]
fn a_split_orders_its_ranks_by_key() {
    job(5, |world| {
        let rank = world.rank();
        let half = world.split(rank % 2, usize::MAX - rank)?;
        assert_eq!((half.size(), half.rank()), ([3, 2][rank % 2], [2, 1, 1, 0, 0][rank]));
        assert_eq!(rotate(&half, rank)?, [2, 3, 4, 1, 0][rank]);
        let host = world.split_by_host()?;
        assert_eq!((host.rank(), host.local_ranks().count()), (rank, 5));
        Ok(())
    });
}

#[test]
fn groups_made_unevenly_and_at_once_keep_their_messages_apart() {
    job(3, |world| {
        let alone = world.split(world.rank(), 0)?;
        for _ in 0..world.rank() {
            alone.duplicate()?.send(0, 0, &[usize::MAX])?;
        }
        let parents = [world.duplicate()?, world.duplicate()?];
        let breed = |parent: &Group, mark| {
            (mark..mark + 20)
                .for_each(|n| assert_eq!(parent.duplicate().and_then(|g| rotate(&g, n)), Ok(n)))
        };
        thread::scope(|scope| {
            scope.spawn(|| breed(&parents[0], 100));
            breed(&parents[1], 200);
        });
        assert_eq!(world.try_probe::<u8>(Any, Any)?, None);
        Ok(())
    });
}

#[test]
fn a_barrier_holds_every_rank_until_the_last() {
    job(5, |world| {
        let arrivals = world.window::<usize>(1)?;
        for round in 1..=20 {
            arrivals.fetch_add(0, 0, 1)?;
            world.barrier()?;
            assert!(arrivals.load(0, 0)? >= 5 * round);
        }
        arrivals.fence()
    });
}

#[test]
fn a_rank_that_has_left_fails_a_collective_on_all_the_others() {
    job(6, |world| {
        let rest = world.split(usize::from(world.rank() == 3), 0)?;
        if world.rank() == 3 {
            return Ok(());
        }
        assert_eq!(kind(world.barrier()), ErrorKind::PeerLost);
        assert_eq!(kind(world.duplicate()), ErrorKind::PeerLost);
        rest.barrier()
    });
}

#[test]
fn ranks_in_different_collectives_are_told() {
    job(2, |world| {
        let outcome = if world.rank() == 0 { world.barrier() } else { world.duplicate().map(drop) };
        assert_eq!(kind(outcome), ErrorKind::Invalid);
        assert_eq!(kind(world.barrier()), ErrorKind::Invalid);
        Ok(())
    });
}
