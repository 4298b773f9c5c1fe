//! Requests and futures that are dropped or forgotten in flight. These also run under valgrind,
//! which would see the endpoint touch a buffer that had been freed.

use std::mem::forget;
use std::sync::Arc;

use tagwire::Any;

use crate::futures::park;
use crate::job::{job, pattern};

/// Past every eager limit, yet quick under valgrind.
const LEN: usize = 1_100_000;

#[test]
fn forgotten_requests_end_before_their_buffers_are_freed() {
    job(2, |world| {
        let other = 1 - world.rank();
        let (data, mut got) = (pattern(LEN, world.rank()), vec![0u8; LEN]);
        world.scope(|scope| {
            #[expect(clippy::forget_non_drop)]
            forget((
                world.start_send(scope, other, 0, &data)?,
                world.start_recv(scope, other, 0, &mut got)?,
            ));
            Ok(())
        })?;
        assert!(got == pattern(LEN, other));
        drop((data, got));
        world.barrier()
    });
}

#[test]
fn forgotten_futures_carry_on_with_their_buffers() {
    job(2, |world| {
        if world.rank() == 0 {
            let mut recv = Box::new(world.recv_async(1, 0, vec![0u8; LEN]));
            park(&mut recv);
            // The future's own memory is freed, without its destructor.
            forget(*recv);
            forget(world.recv_vec_async::<u8>(1, 0));
            forget(world.send_async(1, 1, pattern(LEN, 1)));
        }
        world.barrier()?;
        if world.rank() == 1 {
            (0..2).try_for_each(|_| world.send_synchronous(0, 0, &pattern(LEN, 0)))?;
            assert!(world.recv_vec::<u8>(0, 1)?.1 == pattern(LEN, 1));
        }
        world.barrier()
    });
}

#[test]
fn a_dropped_send_keeps_its_buffer_until_it_ends_or_the_job_does() {
    job(2, |world| {
        let data: Arc<[u8]> = pattern(LEN, 0).into();
        if world.rank() == 1 {
            world.barrier()?;
            assert!(world.recv_vec::<u8>(0, 0)?.1[..] == data[..]);
            return world.barrier().map(|()| drop(world.probe::<u8>(0, 9)));
        }
        drop((world.send_async(1, 0, data.clone()), world.send_async(1, 1, data.clone())));
        assert_eq!(Arc::strong_count(&data), 3);
        world.barrier()?;
        world.barrier()?;
        while Arc::strong_count(&data) > 2 {
            world.try_probe::<u8>(Any, Any)?;
        }
        drop(world);
        assert_eq!(Arc::strong_count(&data), 1);
        Ok(())
    });
}

#[test]
fn a_dropped_receive_is_withdrawn_or_else_finished() {
    job(2, |world| {
        if world.rank() == 0 {
            world.barrier()?;
            return (0..2).try_for_each(|seed| world.send(1, 0, &pattern(LEN, seed)));
        }
        let mut unmatched = world.recv_async(0, 0, vec![0u8; LEN]);
        park(&mut unmatched);
        drop(unmatched);
        world.barrier()?;
        world.probe::<u8>(0, 0)?;
        drop(world.recv_async(0, 0, vec![0u8; LEN]));
        assert!(world.recv_vec::<u8>(0, 0)?.1 == pattern(LEN, 1));
        Ok(())
    });
}

#[test]
fn dropped_one_sided_futures_still_take_effect() {
    job(2, |world| {
        let (window, other) = (world.window::<u8>(LEN)?, 1 - world.rank());
        drop(window.get_async(other, 0, vec![0; LEN]));
        drop(window.fetch_async(other, 0, tagwire::atomic::Op::Read, &[], vec![0; LEN / 4]));
        drop(window.put_async(other, 0, pattern(LEN, other)));
        window.fence()?;
        assert!(window.to_vec()? == pattern(LEN, world.rank()));
        Ok(())
    });
}
