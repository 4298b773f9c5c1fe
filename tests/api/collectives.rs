//! The forms of a collective call. The algorithms are held to an oracle in the library's own tests.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use tagwire::{Collective, ErrorKind, Reduction, atomic::bf16};

use crate::job::{block_on, job, kind};

#[test]
fn each_blocking_call_moves_what_it_says() {
    job(3, |world| {
        let rank = world.rank() as i32;
        for _ in 0..8 {
            let (mut one, mut three) = ([rank + 1], [0; 3]);
            world.reduce(1, &mut one, Reduction::Product)?;
            assert_eq!(one, [if rank == 1 { 6 } else { rank + 1 }]);
            world.broadcast(1, &mut one)?;
            world.all_reduce(&mut one, Reduction::Sum)?;
            assert_eq!(one, [18]);
            world.all_gather(&[rank], &mut three)?;
            assert_eq!(three, [0, 1, 2]);
            world.all_to_all(&[rank, rank + 10, rank + 20], &mut three)?;
            assert_eq!(three, [0, 1, 2].map(|from| from + 10 * rank));
            world.reduce_scatter(&three, &mut one, Reduction::Max)?;
            assert_eq!(one, [20 + rank]);
            world.gather(2, &one, if rank == 2 { &mut three } else { &mut [] })?;
            three.reverse();
            world.scatter(2, &three, &mut one)?;
            assert_eq!(one, [22 - rank]);
        }
        Ok(())
    });
}

#[test]
fn counts_may_be_uneven() {
    job(3, |world| {
        let (rank, counts) = (world.rank(), [2, 0, 1]);
        let (mut mine, mut all) = (vec![rank + 1; counts[rank]], [0; 3]);
        Collective::all_gather(&world, &mine, &mut all, Some(&counts)).run()?;
        assert_eq!(all, [1, 1, 3]);
        Collective::reduce_scatter(&world, &all, &mut mine, Some(&counts), Reduction::Sum).run()?;
        assert_eq!(mine, vec![3 * (rank + 1); counts[rank]]);
        let (mut got, each) = (vec![9; 3 * counts[rank]], [counts[rank]; 3]);
        Collective::all_to_all(&world, &[rank; 3], &mut got, Some((&counts, &each))).run()?;
        assert!(got.into_iter().eq((0..3).flat_map(|from| vec![from; counts[rank]])));
        Ok(())
    });
}

#[test]
fn calls_work_in_place_or_leave_their_input() {
    job(3, |world| {
        let rank = world.rank();
        let mut sum = vec![0; if rank == 1 { 2 } else { 0 }];
        Collective::reduce_into(&world, 1, &[rank, 1], &mut sum, Reduction::Sum).run()?;
        assert_eq!(sum, if rank == 1 { vec![3, 3] } else { vec![] });
        let mut blocks = [rank, rank + 10, rank + 20];
        Collective::all_to_all_in_place(&world, &mut blocks, None).run()?;
        assert_eq!(blocks, [0, 1, 2].map(|from| from + 10 * rank));
        Collective::reduce_scatter_in_place(&world, &mut blocks, None, Reduction::Sum).run()?;
        assert_eq!(blocks[rank], 30 + 3 * rank);
        Ok(())
    });
}

#[test]
fn arguments_that_do_not_fit_are_refused_and_harmless() {
    job(2, |world| {
        assert_eq!(kind(world.all_reduce(&mut [1.0], Reduction::BitOr)), ErrorKind::Unsupported);
        assert_eq!(kind(world.broadcast(2, &mut [1])), ErrorKind::Invalid);
        assert_eq!(kind(world.all_gather(&[1], &mut [0; 3])), ErrorKind::Invalid);
        assert_eq!(kind(world.all_gather(&[1], &mut [0; 4])), ErrorKind::Invalid);
        assert_eq!(kind(world.all_to_all(&[1; 4], &mut [0; 2])), ErrorKind::Invalid);
        let overflowing = Collective::all_gather_in_place::<u8>(&world, &mut [], Some(&[!0, 1]));
        assert_eq!(kind(overflowing.run()), ErrorKind::Invalid);
        world.barrier()
    });
}

#[test]
fn forms_mix_and_many_calls_may_be_under_way() {
    job(4, |world| {
        let bucket = |n: usize| vec![bf16::from_f32((world.rank() + n) as f32); 1 + 900 * n];
        let mut buckets: Vec<_> = (0..30).map(bucket).collect();
        match world.rank() {
            0 => buckets.iter_mut().try_for_each(|b| world.all_reduce(b, Reduction::Average))?,
            1 => world.scope(|scope| {
                let mut calls = buckets
                    .iter_mut()
                    .map(|b| Collective::all_reduce(&world, b, Reduction::Average));
                calls.try_for_each(|call| call.start(scope).map(drop))
            })?,
            _ => {
                let start = |bucket| world.all_reduce_async(bucket, Reduction::Average);
                let futures: Vec<_> = buckets.drain(..).map(start).collect();
                buckets = futures.into_iter().rev().map(block_on).collect::<Result<_, _>>()?;
                buckets.reverse();
            }
        }
        for (n, bucket) in buckets.iter().enumerate() {
            assert!(bucket.iter().all(|mean| mean.to_f32() == n as f32 + 1.5));
        }
        Ok(())
    });
}

#[test]
fn a_call_goes_on_while_its_caller_is_away() {
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    job(3, |world| {
        let (ended, ones) = (ENDED.load(SeqCst), vec![1u64; 100_000]);
        world.barrier()?;
        let future = world.duplicate()?.all_reduce_async(ones, Reduction::Sum);
        if world.rank() == 0 {
            assert!(block_on(future)?.iter().all(|&sum| sum == 3));
            ENDED.fetch_add(1, SeqCst);
        } else {
            drop(future);
            while ENDED.load(SeqCst) == ended {
                thread::sleep(Duration::from_millis(1));
            }
        }
        world.barrier()
    });
}

#[test]
fn a_sleeping_rank_is_woken_and_a_late_one_timed_out() {
    job(3, |world| {
        let spare = world.duplicate()?;
        for round in 0..45 {
            if round >= 40 && world.rank() == round % 3 {
                thread::sleep(Duration::from_millis(20));
            }
            world.barrier()?;
        }
        // Giving up also fails a call that a slow rank is still finishing.
        spare.barrier()?;
        if world.rank() == 0 {
            spare.barrier()?;
            // All that the first needs may have been sent before the others gave up.
            let twice = world.barrier().and_then(|()| world.barrier());
            assert_eq!(kind(twice), ErrorKind::PeerLost);
        } else {
            let outcome = Collective::barrier(&world).run_within(Duration::from_millis(30));
            // The other may have given up first.
            assert!(matches!(kind(outcome), ErrorKind::TimedOut | ErrorKind::PeerLost));
            assert!(world.barrier().is_err());
            spare.barrier()?;
        }
        spare.barrier()
    });
}
