use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use tagwire::{Any, ErrorKind, Group, Result};

use crate::job::{LARGE, block_on, job, kind, pattern};

/// Polls until the future has surely parked, with a waker that does nothing.
pub fn park(future: &mut (impl Future + Unpin)) {
    for _ in 0..3 {
        assert!(Pin::new(&mut *future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn handles_and_futures_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    shared::<(Group, tagwire::Window<u8>, tagwire::Port, tagwire::Transfer<Vec<u8>>)>();
}

#[test]
fn messages_match_in_the_order_of_the_calls_not_of_the_awaits() {
    job(2, |world| {
        let (other, sizes) = (1 - world.rank(), [LARGE, 1, 9000]);
        let recvs = sizes.map(|_| world.recv_vec_async::<u8>(other, 0));
        let sends = sizes.map(|len| world.send_async(other, 0, pattern(len, len)));
        block_on(async {
            for ((recv, send), len) in recvs.into_iter().zip(sends).zip(sizes).rev() {
                assert!(recv.await?.1 == pattern(len, len) && send.await? == pattern(len, len));
            }
            Ok(())
        })
    });
}

#[test]
fn transfers_go_on_while_nobody_polls() {
    let sent = Barrier::new(2);
    job(2, move |world| {
        if world.rank() == 0 {
            world.send(1, 0, &pattern(LARGE, 0))?;
            assert!(world.recv_vec::<u8>(1, 0)?.1 == pattern(LARGE, 1));
            sent.wait();
            return Ok(());
        }
        let recv = world.recv_async(0, 0, vec![0; LARGE]);
        let send = world.send_async(0, 0, pattern(LARGE, 1));
        sent.wait();
        assert!(block_on(recv)?.1 == pattern(LARGE, 0));
        Ok(block_on(send).map(drop)?)
    });
}

#[test]
fn a_failed_future_gives_its_buffer_back() {
    job(1, |world| {
        let failed = block_on(world.send_async(3, 0, vec![7u8])).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Invalid, vec![7]));
        let recv = world.recv_async(Any, Any, vec![8u8]);
        recv.cancel();
        let failed = block_on(recv).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Cancelled, vec![8]));
        Ok(())
    });
}

#[test]
fn a_waiting_future_sleeps_and_is_woken_despite_one_that_is_never_polled_again() {
    job(2, |world| {
        if world.rank() == 1 {
            thread::sleep(Duration::from_millis(500));
            return world.send(0, 0, b"late");
        }
        let mut neglected = world.recv_async(Any, 1, vec![0u8]);
        park(&mut neglected);
        let (mut recv, mut polls) = (world.recv_async(1, 0, vec![0u8; 4]), 0);
        let (_, got) = block_on(poll_fn(|context| {
            polls += 1;
            Pin::new(&mut recv).poll(context)
        }))?;
        assert_eq!(got, b"late");
        assert!(polls < 2000, "it was polled {polls} times");
        assert_eq!(kind(block_on(world.recv_async(1, 0, got))), ErrorKind::PeerLost);
        Ok(())
    });
}

#[test]
fn a_message_does_not_wake_every_sleeping_task() {
    const TASKS: u64 = 200;
    job(2, |world| {
        if world.rank() == 1 {
            world.barrier()?;
            return (0..TASKS).try_for_each(|tag| {
                thread::sleep(Duration::from_millis(1));
                world.send(0, tag, &[tag])
            });
        }
        let (executor, polls) = (smol::LocalExecutor::new(), Arc::new(AtomicUsize::new(0)));
        let task = |tag| {
            let (mut recv, polls) = (world.recv_async(1, tag, vec![0u64]), polls.clone());
            executor.spawn(poll_fn(move |context| {
                polls.fetch_add(1, Ordering::Relaxed);
                Pin::new(&mut recv).poll(context)
            }))
        };
        let tasks: Vec<_> = (0..TASKS).map(task).collect();
        while executor.try_tick() {}
        polls.store(0, Ordering::Relaxed);
        world.barrier()?;
        for (task, tag) in tasks.into_iter().zip(0..) {
            assert_eq!(block_on(executor.run(task))?.1, [tag]);
        }
        let polls = polls.load(Ordering::Relaxed);
        assert!(polls < 10 * TASKS as usize, "they were polled {polls} times");
        Ok(())
    });
}

async fn converse(world: Group, tag: u64) -> Result<()> {
    let other = 1 - world.rank();
    for turn in 0..100u64 {
        if turn % 2 == world.rank() as u64 {
            world.send_async(other, tag, vec![turn, tag]).await?;
        } else {
            assert_eq!(world.recv_async(other, tag, vec![0u64; 2]).await?.1, [turn, tag]);
        }
    }
    Ok(())
}

#[test]
fn tokio_smol_and_a_blocking_thread_share_a_group() {
    job(2, |world| {
        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let on_tokio: Vec<_> =
            (0..20).map(|tag| tokio.spawn(converse(world.clone(), tag))).collect();
        let on_smol: Vec<_> =
            (20..25).map(|tag| smol::spawn(converse(world.clone(), tag))).collect();
        (0..100).try_for_each(|_| world.barrier())?;
        on_tokio.into_iter().try_for_each(|task| block_on(task).unwrap())?;
        on_smol.into_iter().try_for_each(block_on)
    });
}

#[test]
fn a_task_may_drop_the_last_handle_while_it_is_being_woken() {
    type Held = (Box<dyn Send>, Sender<()>);
    struct Holder(Mutex<Option<Held>>);
    impl std::task::Wake for Holder {
        fn wake(self: Arc<Self>) {
            let (future, dropped) = self.0.lock().unwrap().take().unwrap();
            drop(future);
            dropped.send(()).unwrap();
        }
    }

    job(2, |world| {
        if world.rank() == 1 {
            world.recv_vec::<u8>(0, 0)?;
            thread::sleep(Duration::from_millis(100));
            return world.send(0, 0, b"x");
        }
        let (mut recv, (dropped, told)) = (world.recv_async(1, 0, vec![0u8]), channel());
        park(&mut recv);
        let holder = Arc::new(Holder(None.into()));
        let mut held = holder.0.lock().unwrap();
        assert!(
            Pin::new(&mut recv).poll(&mut Context::from_waker(&holder.clone().into())).is_pending()
        );
        *held = Some((Box::new(recv), dropped));
        world.send(1, 0, b"")?;
        drop((world, held));
        told.recv_timeout(Duration::from_secs(60)).unwrap();
        Ok(())
    });
}
