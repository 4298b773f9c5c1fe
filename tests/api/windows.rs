use tagwire::atomic::{Complex, Op, bf16};
use tagwire::{ErrorKind, limits::MAX_ATOMIC_BYTES};

use crate::job::{LARGE, block_on, job, kind, pattern};

#[test]
fn puts_and_gets_work_in_all_three_forms() {
    job(2, |world| {
        let (window, other) = (world.window::<u8>(3 * LARGE + world.rank())?, 1 - world.rank());
        assert_eq!((window.len_at(1), window.len_at(2)), (Some(3 * LARGE + 1), None));
        let data = [0, 1, 2].map(|seed| pattern(LARGE, seed + other));
        window.put(other, 0, &data[0])?;
        world.scope(|scope| window.start_put(scope, other, LARGE, &data[1]).map(drop))?;
        block_on(window.put_async(other, 2 * LARGE, data[2].clone()))?;

        let mut got = vec![0; LARGE];
        window.get(other, 2 * LARGE, &mut got)?;
        assert!(got == data[2]);
        assert!(
            world.scope(|scope| Ok(
                window.start_get(scope, other, 0, &mut got)?.wait()? == data[0]
            ))?
        );
        assert!(block_on(window.get_async(other, LARGE, got))? == data[1]);
        window.fence()?;
        assert!(window.to_vec()?[LARGE..2 * LARGE] == pattern(LARGE, 1 + world.rank()));
        Ok(())
    });
}

#[test]
fn racing_atomics_lose_nothing() {
    job(3, |world| {
        let (counts, wide) = (world.window::<u64>(2)?, world.window::<Complex<f64>>(1)?);
        let small = world.window::<bf16>(3)?;
        for _ in 0..50 {
            counts.fetch_add(0, 0, 1)?;
            let mut seen = counts.load(1, 1)?;
            while let old = counts.compare_swap(1, 1, seen, seen + 2)?
                && old != seen
            {
                seen = old;
            }
            drop(wide.accumulate_async(2, 0, Op::Diff, &[Complex::new(1.0, -1.0)]));
            small.accumulate(0, 0, Op::Sum, &[bf16::ONE; 3])?;
        }
        counts.fence()?;
        assert_eq!((counts.load(0, 0)?, counts.load(1, 1)?), (150, 300));
        assert_eq!(wide.load(2, 0)?, Complex::new(-150.0, 150.0));
        assert_eq!(small.load(0, 2)?, bf16::from_f32(150.0));
        counts.fence()
    });
}

#[test]
fn atomics_may_be_longer_than_the_endpoint_takes_and_keep_their_order() {
    job(2, |world| {
        let len = 3 * MAX_ATOMIC_BYTES / 16 + 5;
        let (window, other) = (world.window::<u128>(len + 1)?, 1 - world.rank());
        let times = |factor| (0..len as u128).map(|n| n * factor).collect::<Vec<_>>();
        let sum = window.accumulate_async(other, 1, Op::Sum, &times(1));
        let product = window.fetch_async(other, 1, Op::Prod, &vec![3; len], vec![0; len]);
        let mut old = vec![0; len];
        window.compare(other, 1, Op::Cswap, &times(5), &times(3), &mut old)?;
        assert!(old == times(3) && block_on(product)? == times(1));
        block_on(sum)?;
        world.scope(|scope| {
            window.start_fetch(scope, other, 1, Op::Read, &[], &mut old).map(drop)
        })?;
        assert!(old == times(5) && window.swap(other, 0, 1)? == 0);
        window.fence()
    });
}

#[test]
fn more_operands_than_the_endpoint_queues_are_waited_for() {
    job(2, |world| {
        let window = world.window::<u128>(2 << 20)?;
        if world.rank() == 0 {
            window.accumulate(1, 0, Op::Write, &vec![7; 2 << 20])?;
            assert_eq!(window.load(1, (2 << 20) - 1)?, 7);
        }
        window.fence()
    });
}

#[test]
fn mistakes_are_errors_and_change_nothing() {
    job(2, |world| {
        let window = world.window::<f32>(4 * world.rank())?;
        assert_eq!(kind(window.put(1, 3, &[1.0; 2])), ErrorKind::Access);
        assert_eq!(kind(window.put(1, usize::MAX, &[1.0])), ErrorKind::Access);
        assert_eq!(kind(window.load(0, 0)), ErrorKind::Access);
        assert_eq!(kind(window.load(2, 0)), ErrorKind::Invalid);
        assert_eq!(kind(window.accumulate(1, 0, Op::Bor, &[1.0])), ErrorKind::Unsupported);
        assert_eq!(kind(window.accumulate(1, 0, Op::Cswap, &[1.0])), ErrorKind::Invalid);
        assert_eq!(kind(window.fetch(1, 0, Op::Sum, &[1.0], &mut [0.0; 2])), ErrorKind::Invalid);
        window.put(0, 0, &[]).and(window.accumulate(0, 0, Op::Sum, &[]))?;
        window.fence()?;
        assert_eq!(window.to_vec()?, vec![0.0; 4 * world.rank()]);
        Ok(())
    });
}

#[test]
fn a_window_that_fails_on_one_rank_fails_on_all() {
    job(2, |world| {
        assert!(world.window::<u8>(world.rank() << 62).is_err());
        let mixed = match world.rank() {
            0 => world.window::<u8>(8).map(drop),
            _ => world.window::<u64>(1).map(drop),
        };
        assert_eq!(kind(mixed), ErrorKind::Invalid);
        Ok(())
    });
}

#[test]
fn a_part_that_was_dropped_refuses_access() {
    job(2, |world| {
        let window = world.window::<u64>(MAX_ATOMIC_BYTES)?;
        window.put(1, 0, &[1]).and(window.fence())?;
        let kept = (world.rank() == 0).then_some(window);
        world.barrier()?;
        if let Some(window) = kept {
            assert_eq!(kind(window.put(1, 0, &[2])), ErrorKind::Access);
            assert_eq!(
                kind(window.accumulate(1, 0, Op::Sum, &vec![1; MAX_ATOMIC_BYTES])),
                ErrorKind::Access
            );
        }
        world.barrier()
    });
}
