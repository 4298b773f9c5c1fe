//! Regions, puts and gets.

use std::collections::HashSet;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::harness::*;

#[apply(everywhere)]
fn puts_and_gets_move_exactly_the_bytes_named(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        for len in SIZES.into_iter().chain([1, 4097, 65_536]) {
            let mut wanted = payload(0, len + 20);
            let window = b.window(backing, READ_WRITE, &wanted);
            for offset in [0, 13, 20] {
                let (target, bytes) = (a.target(&window, offset), payload(offset + 1, len));
                assert_eq!(a.get(target, len).holds(&wanted[offset..][..len]).kind, Kind::Read);
                let entry = a.put(target, &bytes).ok();
                assert_eq!((entry.kind, entry.len), (Kind::Write, len));
                wanted[offset..][..len].copy_from_slice(&bytes);
                assert_bytes(&window.read(), &wanted);
            }
        }
    }
    b.assert_no_entries();
    let one_sided = a.endpoint.stats().iter().map(|traffic| traffic.one_sided).sum::<u64>();
    assert_eq!(one_sided, 2 * 10 * 3 * 2);
}

#[apply(everywhere)]
fn empty_transfers_take_null_buffers_and_empty_regions(on: Fabric) {
    let [a, b] = on.nodes();
    let null = Buffer::new(std::ptr::null_mut(), 0);
    let registered = unsafe { b.endpoint.register(std::ptr::null_mut(), 0, READ_WRITE, None) };
    for region in [registered.unwrap(), b.endpoint.allocate(0, READ_WRITE).unwrap()] {
        let target = Target { peer: a.peer(&b), key: region.key(), offset: 0 };
        unsafe { a.endpoint.put(target, null, Options::new(1)) }.unwrap();
        unsafe { a.endpoint.get(target, null, Options::new(2)) }.unwrap();
        assert_eq!([1, 2].map(|context| a.entry(context).error), [None; 2]);
    }
}

#[apply(everywhere)]
fn a_put_with_data_tells_the_target_once_its_bytes_are_visible(on: Fabric) {
    let [a, b] = on.nodes();
    let source = Source::Peer(b.peer(&a));
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &blank(LARGE + 3));
        for (len, data) in SIZES.into_iter().zip([0, u64::MAX].into_iter().cycle()) {
            let put =
                a.put_with(a.target(&window, 3), &payload(len, len), Options::default().data(data));
            let entry = b.entry(window.region.key().0);
            assert_bytes(&window.read()[3..][..len], &payload(len, len));
            assert_eq!(
                (entry.kind, entry.source, entry.data),
                (Kind::RemoteWrite, source, Some(data))
            );
            assert_eq!((entry.error, entry.offset, entry.len), (None, 3, len));
            put.ok();
        }
    }
    b.assert_no_entries();
}

#[apply(everywhere)]
fn a_wrong_key_or_range_fails_at_the_initiator_and_changes_nothing(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        for len in [8, 9_001, LARGE] {
            let window = b.window(backing, READ_WRITE, &payload(1, len));
            let good = a.target(&window, 0);
            let wrong_key = Target { key: Key(!good.key.0), ..good };
            let offsets = [1, len as u64, 1 << 40, u64::MAX - 3, u64::MAX];
            // Before and after the initiator has learnt of the region.
            for _ in 0..2 {
                for bad in
                    offsets.map(|offset| Target { offset, ..good }).into_iter().chain([wrong_key])
                {
                    a.put_with(bad, &blank(len), Options::default().data(1))
                        .fails(ErrorKind::Access);
                    a.put(bad, &blank(len)).fails(ErrorKind::Access);
                    let got = a.get(bad, len);
                    got.fails(ErrorKind::Access);
                    got.assert_untouched();
                }
                a.get(good, len).holds(&payload(1, len));
            }
        }
    }
    b.assert_no_entries();
}

#[apply(everywhere)]
fn reads_and_writes_each_need_their_right(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        for access in [Access::empty(), Access::READ, Access::WRITE] {
            let window = b.window(backing, access, b"old");
            let denied = |right| (!access.contains(right)).then_some(ErrorKind::Access);
            for _ in 0..3 {
                assert_eq!(a.get(a.target(&window, 0), 3).wait().error, denied(Access::READ));
                assert_eq!(a.put(a.target(&window, 0), b"new").wait().error, denied(Access::WRITE));
            }
            assert_eq!(window.read(), if access == Access::WRITE { b"new" } else { b"old" });
        }
    }
}

#[apply(everywhere)]
fn a_closed_key_is_refused(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        let window = b.window(backing, READ_WRITE, &[0; 8]);
        let target = a.target(&window, 0);
        for _ in 0..3 {
            a.put(target, &[1; 8]).ok();
        }
        drop(window);
        let successor = b.window(backing, READ_WRITE, &[2; 8]);
        for late in [a.put(target, &[3; 8]), a.get(target, 8), a.fetch_add(target, 1)] {
            late.fails(ErrorKind::Access);
        }
        assert_eq!(successor.read(), [2; 8]);
    }
}

#[apply(everywhere)]
fn no_write_lands_after_its_region_is_closed(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    for len in [8, 70_001, LARGE] {
        for head_start in [0, 1, 2, 5, 40] {
            let Window { region, memory, .. } =
                b.window(Backing::Registered, READ_WRITE, &blank(len));
            let target = Target { peer: a.peer(&b), key: region.key(), offset: 0 };
            let (put, memory) = (a.put(target, &payload(1, len)), memory.unwrap());
            (0..head_start).for_each(|_| a.world.step());
            drop(region);
            let complete = memory.read() == payload(1, len);
            memory.write(&payload(2, len));
            let error = put.wait().error;
            assert!(error == Some(ErrorKind::Access) || error.is_none() && complete, "{error:?}");
            a.reach(&b);
            assert_bytes(&memory.read(), &payload(2, len));
        }
    }
}

#[apply(everywhere)]
fn no_read_sees_memory_after_its_region_is_closed(on: Fabric) {
    let [a, b] = on.nodes();
    a.reach(&b);
    for head_start in [0, 1, 2, 5, 40] {
        let window = b.window(Backing::Registered, READ_WRITE, &vec![1; LARGE]);
        let got = a.get(a.target(&window, 0), LARGE);
        (0..head_start).for_each(|_| a.world.step());
        drop(window.region);
        window.memory.unwrap().write(&vec![2; LARGE]);
        match got.wait().error {
            None => _ = got.holds(&vec![1; LARGE]),
            Some(error) => assert_eq!(error, ErrorKind::Access),
        }
        assert!(!got.memory.read().contains(&2));
    }
}

#[apply(everywhere)]
fn a_requested_key_is_granted_unless_it_is_occupied(on: Fabric) {
    let [a, b] = on.nodes();
    let memories = [b"first", b"other"].map(|bytes| b.world.keep(Memory::new(bytes)));
    let register = |n: usize| unsafe {
        b.endpoint.register(memories[n].start(), 5, READ_WRITE, Some(Key(99)))
    };
    let target = Target { peer: a.peer(&b), key: Key(99), offset: 0 };
    let first = register(0).unwrap();
    assert_eq!(first.key(), Key(99));
    assert!(register(1).is_err());
    a.get(target, 5).holds(b"first");
    drop(first);
    let _other = register(1).unwrap();
    a.get(target, 5).holds(b"other");
}

#[apply(everywhere)]
fn generated_keys_are_never_reissued(on: Fabric) {
    let [b] = on.nodes();
    b.world.expect_no_traffic();
    let key = |n: usize| b.window(BACKINGS[n % 2], READ_WRITE, &[0]).region.key();
    assert_eq!((0..500).map(key).collect::<HashSet<_>>().len(), 500);
}

#[apply(everywhere)]
fn new_memory_at_an_old_address_is_what_travels(on: Fabric) {
    let [a, b] = on.nodes();
    let map = |at, flags| unsafe {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        mmap_anonymous(at, LARGE, rights, MapFlags::PRIVATE | flags).unwrap()
    };
    let start = map(std::ptr::null_mut(), MapFlags::empty());
    for round in 0..3 {
        let bytes = payload(round, LARGE);
        // Unmaps and maps in one step, so that no other thread can take the address.
        let start = map(start, MapFlags::FIXED).cast::<u8>();
        unsafe { start.copy_from(bytes.as_ptr(), LARGE) };
        let region = unsafe { b.endpoint.register(start, LARGE, Access::READ, None) }.unwrap();
        a.get(Target { peer: a.peer(&b), key: region.key(), offset: 0 }, LARGE).holds(&bytes);
        let sent = crate::buffers::send_from(&b, &a, Buffer::new(start, LARGE));
        a.recv(ANY, LARGE).holds(&bytes);
        sent.ok();
    }
    unsafe { munmap(start, LARGE) }.unwrap();
}

#[apply(over_real_links)]
fn one_sided_operations_complete_while_the_target_makes_no_calls(on: Fabric) {
    for backing in BACKINGS {
        let [a, b] = on.nodes();
        let window = b.window(backing, READ_WRITE, &vec![0; LARGE]);
        let target = a.target(&window, 0);
        b.pause(true);
        a.fetch_add(target, 1).holds(&[0; 8]);
        for len in SIZES {
            a.put(target, &payload(len, len)).ok();
            a.get(target, len).holds(&payload(len, len));
        }
        a.flush(None).ok();
    }
}
