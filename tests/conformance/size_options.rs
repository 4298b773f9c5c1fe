//! The eight size options.

use tagwire::{
    SizeOption::{self, *},
    atomic::{Op as Atomic, Type},
};

use crate::harness::*;

const CATEGORIES: [[SizeOption; 2]; 4] = [
    [MaxMsg, InjectMsg],
    [MaxTagged, InjectTagged],
    [MaxRma, InjectRma],
    [MaxAtomic, InjectAtomic],
];

/// Posts `len` bytes of the kind of operation that `option` limits.
fn post(a: &Node, target: Target, option: SizeOption, len: usize) -> tagwire::Result<()> {
    let (at, how, bytes) = (&a.endpoint, Options::default(), a.world.keep(vec![1; len]));
    let (buffer, peer) = (Buffer::from(&bytes[..]), target.peer);
    unsafe {
        match option {
            MaxMsg => at.send(peer, 0, Tag::UNTAGGED, buffer, how).map(drop),
            MaxTagged => at.send(peer, 0, TAG, buffer, how).map(drop),
            MaxRma => at.put(target, buffer, how).map(drop),
            MaxAtomic => {
                at.atomic(target, Atomic::Sum, Type::U8, &bytes, &[], Buffer::EMPTY, how).map(drop)
            }
            InjectMsg => at.inject(peer, 0, Tag::UNTAGGED, &bytes, how),
            InjectTagged => at.inject(peer, 0, TAG, &bytes, how),
            InjectRma => at.inject_put(target, &bytes, how),
            InjectAtomic => at.inject_atomic(target, Atomic::Sum, Type::U8, &bytes, how),
        }
    }
}

#[apply(everywhere)]
fn each_limit_is_inclusive_and_binds_only_its_own_operations(on: Fabric) {
    for lowered in SizeOption::ALL {
        let [a, b] = on.nodes();
        a.endpoint.set_size(lowered, 100).unwrap();
        let window = b.window(Backing::Registered, READ_WRITE, &[0; 101]);
        let target = a.target(&window, 0);
        for option in SizeOption::ALL {
            let bound = option == lowered || CATEGORIES.contains(&[lowered, option]);
            assert_eq!(a.endpoint.size(option) == 100, bound, "{option:?} after {lowered:?}");
            let len = if bound { 100 } else { 101 };
            if bound {
                assert_eq!(refusal(post(&a, target, option, 101)), ErrorKind::TooLarge);
            }
            window.write(&[0; 101]);
            post(&a, target, option, len).unwrap();
            a.flush(None).ok();
            // A receive buffer may exceed the limits.
            match option {
                MaxMsg | InjectMsg => {
                    _ = b.recv(Filter::new(Tag::UNTAGGED), 500).holds(&vec![1; len])
                }
                MaxTagged | InjectTagged => _ = b.recv(ANY, 500).holds(&vec![1; len]),
                _ => assert_eq!(window.read(), [vec![1; len], vec![0; 101 - len]].concat()),
            }
        }
    }
}

#[apply(everywhere)]
fn limits_start_at_the_endpoints_own_and_only_fall(on: Fabric) {
    let [a] = on.nodes();
    a.world.expect_no_traffic();
    for [max, inject] in CATEGORIES {
        let widest = if max == MaxAtomic { limits::MAX_ATOMIC_BYTES } else { limits::MAX_MESSAGE };
        let sizes = || [max, inject].map(|option| a.endpoint.size(option));
        assert_eq!(sizes(), [widest, limits::MAX_INJECT]);
        a.endpoint.set_size(inject, 10).unwrap();
        a.endpoint.set_size(max, 64).unwrap();
        assert_eq!(refusal(a.endpoint.set_size(max, 65)), ErrorKind::Invalid);
        assert_eq!(refusal(a.endpoint.set_size(inject, 11)), ErrorKind::Invalid);
        assert_eq!(sizes(), [64, 10]);
    }
    assert_eq!(a.endpoint.atomic_limit(Type::F64, Atomic::Sum), Some(8));
    assert_eq!(a.endpoint.atomic_limit(Type::F64, Atomic::Bor), None);
}

#[apply(everywhere)]
fn the_first_operation_fixes_the_limits(on: Fabric) {
    for first in SizeOption::ALL.map(Some).into_iter().chain([None]) {
        let [a, b] = on.nodes();
        a.world.expect_no_traffic();
        let target = Target { peer: a.peer(&b), key: Key(1), offset: 0 };
        match first {
            Some(kind) => post(&a, target, kind, 1).unwrap(),
            None => drop(a.recv(ANY, 1)),
        }
        assert_eq!(refusal(a.endpoint.set_size(MaxRma, 1)), ErrorKind::BadState, "{first:?}");
        assert_eq!(a.endpoint.size(MaxRma), limits::MAX_MESSAGE);
    }
}
