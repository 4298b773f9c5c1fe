use std::panic::{AssertUnwindSafe, catch_unwind};

use tagwire::{Any, ErrorKind, Request, Result};

use crate::job::{LARGE, job, kind, pattern, settings};

#[test]
fn a_scope_waits_for_all_that_it_started() {
    job(3, |world| {
        let other_group = world.duplicate()?;
        let (data, mut got) = (pattern(LARGE, world.rank()), vec![vec![0; LARGE]; 3]);
        world.scope(|scope| {
            for (rank, buffer) in got.iter_mut().enumerate() {
                other_group.start_send(scope, rank, 0, &data)?;
                other_group.start_recv(scope, rank, 0, buffer)?;
            }
            Ok(())
        })?;
        assert!((0..3).all(|rank| got[rank] == pattern(LARGE, rank)));
        Ok(())
    });
}

#[test]
fn requests_end_in_any_order_and_give_their_buffers_back() {
    job(1, |world| {
        let mut buffers = [[0u64]; 3];
        world.scope(|scope| {
            let started =
                buffers.iter_mut().zip(0u64..).map(|(b, tag)| world.start_recv(scope, 0, tag, b));
            let mut requests = started.collect::<Result<Vec<_>>>()?;
            assert!(!requests.iter().any(Request::test));
            for (tag, place) in [(1, 1), (2, 1), (0, 0)] {
                world.send(0, tag, &[tag + 10])?;
                let (index, outcome) = Request::wait_any(&mut requests).unwrap();
                let (status, buffer) = outcome?;
                assert_eq!((index, status.tag, buffer[0]), (place, tag, tag + 10));
                world.start_recv(scope, 0, 7, buffer)?;
                world.send(0, 7, &[tag + 20])?;
            }
            assert!(Request::wait_any(&mut requests).is_none());
            Ok(())
        })?;
        assert_eq!(buffers, [[20], [21], [22]]);
        Ok(())
    });
}

#[test]
fn a_failure_is_reported_once_by_its_request_or_else_by_the_scope() {
    job(1, |world| {
        let mut short = [0u8; 1];
        (0..2).try_for_each(|_| world.send(0, 0, b"long"))?;
        let waited =
            world.scope(|scope| Ok(kind(world.start_recv(scope, 0, 0, &mut short)?.wait())));
        assert_eq!(waited, Ok(ErrorKind::Truncated));
        let dropped = world.scope(|scope| world.start_recv(scope, 0, 0, &mut short).map(drop));
        assert_eq!(kind(dropped), ErrorKind::Truncated);
        Ok(())
    });
}

#[test]
fn a_scope_that_fails_or_panics_withdraws_its_receives() {
    job(1, |world| {
        let mut untouched = [0u8; 2];
        let failed = world.scope(|scope| {
            world.start_recv(scope, Any, Any, &mut untouched)?;
            world.send(9, 0, b"")
        });
        assert_eq!(kind(failed), ErrorKind::Invalid);
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            world.scope::<()>(|scope| {
                world.start_recv(scope, Any, Any, &mut untouched)?;
                std::panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(panicked.is_err());
        world.send(0, 0, b"hi")?;
        assert_eq!((world.recv_vec::<u8>(0, 0)?.1, untouched), (b"hi".to_vec(), [0; 2]));
        Ok(())
    });
}

#[test]
fn scopes_that_fail_with_sends_to_each_other_still_end() {
    job(2, |world| {
        let data = vec![0u8; LARGE];
        let failed = world.scope::<()>(|scope| {
            world.start_send(scope, 1 - world.rank(), 0, &data)?;
            Err(ErrorKind::BadState.into())
        });
        assert_eq!(kind(failed), ErrorKind::BadState);
        Ok(())
    });
}

#[test]
fn a_scope_refuses_another_jobs_group() {
    job(1, |world| {
        let other = tagwire::join_by(settings("self"), 0, |card| Ok(vec![card.to_vec()]))?;
        assert_eq!(
            kind(world.scope(|s| other.start_send(s, 0, 0, b"").map(drop))),
            ErrorKind::Invalid
        );
        Ok(())
    });
}
