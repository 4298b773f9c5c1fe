use std::thread;
use std::time::Duration;

use tagwire::{Any, ErrorKind};

use crate::job::{LARGE, job, kind, pattern};

const SIZES: [usize; 7] = [0, 1, LARGE, 8, 5000, 70_001, 3];

#[test]
fn messages_of_all_sizes_arrive_whole_and_in_order() {
    job(2, |world| {
        for (index, len) in SIZES.repeat(2).into_iter().enumerate() {
            let (status, got) = if world.rank() == 0 {
                world.send(1, u64::MAX - index as u64, &pattern(len, index))?;
                continue;
            } else if index < SIZES.len() {
                world.recv_vec::<u8>(Any, Any)?
            } else {
                let mut buffer = vec![0; len + 1];
                (world.recv(0, Any, &mut buffer)?, buffer[..len].to_vec())
            };
            assert_eq!(
                (status.source, status.tag, status.count),
                (0, u64::MAX - index as u64, len)
            );
            assert!(got == pattern(len, index));
        }
        Ok(())
    });
}

#[test]
fn a_vector_grows_through_pieces_that_split_its_elements() {
    job(2, |world| {
        let data: Vec<[u16; 7]> = (0..50_000).map(|index| [index; 7]).collect();
        match world.rank() {
            0 => world.send(1, 0, &data)?,
            _ => assert!(world.recv_vec::<[u16; 7]>(0, 0)?.1 == data),
        }
        Ok(())
    });
}

#[test]
fn mistakes_are_errors_and_leave_the_group_usable() {
    job(1, |world| {
        assert_eq!(
            world.send(1, 0, b"").unwrap_err().to_string(),
            "there is no rank 1 in a group of 1"
        );
        for _ in 0..4 {
            world.send(0, 0, b"abcde")?;
        }
        let mut short = [0u8; 2];
        assert_eq!(kind(world.sendrecv(1, 0, b"", 0, 0, &mut short)), ErrorKind::Invalid);
        assert_eq!((kind(world.recv(0, 0, &mut short)), &short), (ErrorKind::Truncated, b"ab"));
        assert_eq!(kind(world.recv(0, 0, &mut [0u32; 2])), ErrorKind::Invalid);
        assert_eq!(kind(world.recv_vec::<u32>(0, 0)), ErrorKind::Invalid);
        assert_eq!(world.recv_vec::<u8>(0, 0)?.1, b"abcde");
        assert_eq!(world.try_probe::<u8>(Any, Any)?, None);
        Ok(())
    });
}

#[test]
fn a_ring_of_large_sendrecvs_does_not_block() {
    job(3, |world| {
        let mut got = vec![0; LARGE];
        let (rank, data) = (world.rank(), pattern(LARGE, world.rank()));
        let status = world.sendrecv((rank + 1) % 3, 0, &data, Any, 0, &mut got)?;
        assert_eq!(status.source, (rank + 2) % 3);
        assert!(got == pattern(LARGE, status.source));
        Ok(())
    });
}

#[test]
fn a_sleeping_probe_wakes_and_does_not_release_a_synchronous_send() {
    job(2, |world| {
        if world.rank() == 0 {
            thread::sleep(Duration::from_millis(100));
            world.send_synchronous(1, 4, &[1u32; 9])?;
            return world.send(1, 5, b"");
        }
        let status = world.probe::<u32>(Any, Any)?;
        assert_eq!((status.source, status.tag, status.count), (0, 4, 9));
        thread::sleep(Duration::from_millis(50));
        assert_eq!(world.try_probe::<u8>(0, 5)?, None);
        assert_eq!(world.recv(0, 4, &mut [0u32; 9])?, status);
        world.recv_vec::<u8>(0, 5).map(drop)
    });
}

#[test]
fn a_rank_that_has_left_fails_the_calls_that_name_it() {
    job(3, |world| {
        match world.rank() {
            2 => return world.send(0, 1, b"last words"),
            1 => return world.send(0, 0, &world.recv_vec::<u8>(0, 0)?.1),
            _ => {}
        }
        assert_eq!(kind(world.probe::<u8>(2, 0)), ErrorKind::PeerLost);
        assert_eq!(kind(world.recv(2, 0, &mut [0u8])), ErrorKind::PeerLost);
        assert_eq!(kind(world.recv_vec::<u8>(2, 0)), ErrorKind::PeerLost);
        assert_eq!(
            kind(world.sendrecv(2, 0, &vec![0u8; LARGE], Any, 9, &mut [0u8])),
            ErrorKind::PeerLost
        );
        assert_eq!(world.probe::<u8>(2, 1)?.count, 10);
        assert_eq!(world.recv_vec::<u8>(2, 1)?.1, b"last words");
        world.send(1, 0, b"echo")?;
        assert_eq!(world.recv_vec::<u8>(1, 0)?.1, b"echo");
        Ok(())
    });
}

#[test]
fn threads_get_their_entries_whichever_of_them_polls() {
    job(2, |world| {
        let converse = |tag| {
            let other = 1 - world.rank();
            for turn in 0..600u64 {
                if turn % 2 == world.rank() as u64 {
                    // Long enough for the waiting threads to fall asleep.
                    thread::sleep(Duration::from_millis((turn % 23 == tag).into()));
                    world.send(other, tag, &[turn, tag]).unwrap();
                } else {
                    assert_eq!(world.recv_vec::<u64>(other, tag).unwrap().1, [turn, tag]);
                }
            }
        };
        thread::scope(|scope| (0..4).for_each(|tag| drop(scope.spawn(move || converse(tag)))));
        Ok(())
    });
}
