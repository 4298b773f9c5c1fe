//! Atomics through the endpoint. The library's own tests hold the arithmetic to the same oracle
//! on hard values.

#[path = "../../src/atomic/tests/oracle.rs"]
mod oracle;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use tagwire::atomic::{Op as Atomic, Type, supported};

use crate::harness::*;

/// Every way that a region's atomics get applied.
const REGIONS: [(Backing, Access); 3] = [
    (Backing::Registered, READ_WRITE),
    (Backing::Registered, READ_WRITE.union(Access::CPU_ATOMICS)),
    (Backing::Allocated, READ_WRITE),
];

/// `count` elements from -2 to 2, so that every comparison goes both ways.
fn elements(ty: Type, count: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    let real = oracle::real(ty);
    let part = real.map_or(ty.size(), oracle::Real::size);
    let values = (0..count * ty.size() / part).map(|_| rng.i8(-2..=2));
    let words = values.map(|n| real.map_or(n as u128, |real| real.encode(n.into())));
    words.flat_map(|word| word.to_le_bytes().into_iter().take(part)).collect()
}

/// The operands and compare values that `op` takes.
fn inputs<'a>(op: Atomic, operands: &'a [u8], compare: &'a [u8]) -> [&'a [u8]; 2] {
    [if op == Atomic::Read { &[] } else { operands }, if op.compares() { compare } else { &[] }]
}

fn pairs() -> impl Iterator<Item = (Atomic, Type)> {
    Type::ALL.into_iter().flat_map(|ty| Atomic::ALL.map(|op| (op, ty)))
}

/// The error that a post returns or that its entry reports.
fn failure(
    a: &Node,
    target: Target,
    (op, ty): (Atomic, Type),
    inputs: [&[u8]; 2],
    fetch: usize,
) -> Option<ErrorKind> {
    let (op, posted) = a.post(&blank(fetch), Options::default(), |at, result, how| {
        Ok(unsafe { at.atomic(target, op, ty, inputs[0], inputs[1], result, how) })
    });
    posted.map_or_else(|error| Some(error.kind()), |_| op.wait().error)
}

#[apply(everywhere)]
fn every_valid_pair_agrees_with_the_oracle_in_every_form(on: Fabric) {
    let [a, b] = on.nodes();
    let mut rng = fastrand::Rng::with_seed(1);
    let checkable =
        |ty| oracle::real(ty) != Some(oracle::Real::Extended) || cfg!(target_arch = "x86_64");
    for (backing, access) in REGIONS {
        let window = b.window(backing, access, &[0; 512]);
        for (op, ty) in pairs().filter(|&(op, ty)| supported(ty, op) && checkable(ty)) {
            for (count, fetches) in [(1, true), (9, true), (9, op.compares() || op == Atomic::Read)]
            {
                let [old, operands, compare] = [0; 3].map(|_| elements(ty, count, &mut rng));
                let mut wanted = [&blank(32)[..], &old, &blank(480 - old.len())].concat();
                window.write(&wanted);
                let fetched = if fetches { &old[..] } else { &[] };
                let posted = a.atomic(
                    a.target(&window, 32),
                    (op, ty),
                    inputs(op, &operands, &compare),
                    fetched.len(),
                );
                assert_eq!(posted.ok().kind, if fetches { Kind::Read } else { Kind::Write });
                assert_eq!(posted.memory.read(), fetched, "{op:?} {ty:?}");
                let others = operands.chunks(ty.size()).zip(compare.chunks(ty.size()));
                for (t, (b, c)) in wanted[32..].chunks_mut(ty.size()).zip(others) {
                    oracle::apply(ty, op, t, b, c);
                }
                assert_eq!(window.read(), wanted, "{op:?} {ty:?} on {backing:?} memory");
            }
        }
    }
}

#[apply(everywhere)]
fn bad_pairs_forms_and_alignments_are_errors_that_change_nothing(on: Fabric) {
    let [a, b] = on.nodes();
    for (backing, access) in REGIONS {
        let window = b.window(backing, access, &[5; 64]);
        let start = a.target(&window, 0);
        for _ in 0..3 {
            a.get(start, 1).ok();
        }
        for (op, ty) in pairs().filter(|&(op, ty)| !supported(ty, op)) {
            let error = failure(&a, start, (op, ty), inputs(op, &[1; 32], &[1; 32]), 32);
            assert_eq!(error, Some(ErrorKind::Unsupported), "{op:?} {ty:?}");
        }
        for (offset, op, operands, compare, fetch, wanted) in [
            (4, Atomic::Sum, 8, 0, 8, ErrorKind::Invalid),
            (1, Atomic::Sum, 8, 0, 0, ErrorKind::Invalid),
            (0, Atomic::Sum, 12, 0, 0, ErrorKind::Invalid),
            (0, Atomic::Sum, 16, 0, 8, ErrorKind::Invalid),
            (0, Atomic::Sum, 8, 8, 8, ErrorKind::Invalid),
            (0, Atomic::Cswap, 8, 0, 8, ErrorKind::Invalid),
            (0, Atomic::Cswap, 8, 8, 0, ErrorKind::Invalid),
            (0, Atomic::Read, 8, 0, 0, ErrorKind::Invalid),
            (56, Atomic::Sum, 16, 0, 0, ErrorKind::Access),
            (64, Atomic::Read, 0, 0, 8, ErrorKind::Access),
            (0, Atomic::Sum, limits::MAX_ATOMIC_BYTES + 8, 0, 0, ErrorKind::TooLarge),
        ] {
            let inputs = [&vec![1; operands][..], &vec![5; compare]];
            let error = failure(&a, a.target(&window, offset), (op, Type::U64), inputs, fetch);
            assert_eq!(error, Some(wanted), "{op:?} of {operands}+{compare}+{fetch} at {offset}");
        }
        a.get(start, 64).holds(&[5; 64]);
    }
}

#[apply(everywhere)]
fn each_form_needs_its_own_rights(on: Fabric) {
    let [a, b] = on.nodes();
    for backing in BACKINGS {
        for access in [Access::READ, Access::WRITE, READ_WRITE] {
            let window = b.window(backing, access, &[0; 8]);
            let mut sum = 0;
            for (op, fetch, needs) in [
                (Atomic::Sum, 0, Access::WRITE),
                (Atomic::Read, 8, Access::READ),
                (Atomic::Sum, 8, READ_WRITE),
                (Atomic::Cswap, 8, READ_WRITE),
            ]
            .repeat(2)
            {
                let inputs = inputs(op, &[1, 0, 0, 0, 0, 0, 0, 0], &[9; 8]);
                let error = failure(&a, a.target(&window, 0), (op, Type::U64), inputs, fetch);
                assert_eq!(error, (!access.contains(needs)).then_some(ErrorKind::Access), "{op:?}");
                sum += u64::from(op == Atomic::Sum && error.is_none());
            }
            assert_eq!(word(&window.read()), sum);
        }
    }
}

#[apply(everywhere)]
fn the_longest_atomics_apply_to_every_element(on: Fabric) {
    let [a, b] = on.nodes();
    let len = limits::MAX_ATOMIC_BYTES;
    for (backing, access) in REGIONS {
        let [old, new] = [1, 2].map(|seed| payload(seed, len));
        let window = b.window(backing, access, &old);
        let target = a.target(&window, 0);
        a.atomic(target, (Atomic::Cswap, Type::U32), [&new, &old], len).holds(&old);
        a.atomic(target, (Atomic::Read, Type::U128), [&[], &[]], len).holds(&new);
        a.atomic(target, (Atomic::Diff, Type::I16), [&new, &[]], 0).ok();
        assert_bytes(&window.read(), &vec![0; len]);
    }
}

#[apply(everywhere)]
fn overlapping_atomics_apply_in_posting_order(on: Fabric) {
    let [a, b] = on.nodes();
    for (backing, access) in REGIONS {
        let window = b.window(backing, access, &[0; 1024]);
        let target = a.target(&window, 0);
        let mut reads = Vec::new();
        for n in 1..=200u64 {
            // Wide elements and long arrays may take another path than single words.
            let (ty, words) = [(Type::U64, 1), (Type::U128, 2), (Type::U64, 128)][n as usize % 3];
            a.atomic(target, (Atomic::Write, ty), [&n.to_ne_bytes().repeat(words), &[]], 0);
            reads.push((n, a.fetch_add(target, 1000)));
            reads.push((n + 1000, a.atomic(target, (Atomic::Read, Type::U64), [&[], &[]], 8)));
            (0..n % 5).for_each(|_| a.world.step());
        }
        for (wanted, read) in reads {
            read.holds(&wanted.to_ne_bytes());
        }
    }
}

/// Adds 1 to an element `times` times over, and returns the values that it replaced.
fn count_up(endpoint: &Endpoint, target: Target, ty: Type, times: usize) -> Vec<u64> {
    let one = &1u128.to_le_bytes()[..ty.size()];
    let add = |_| {
        let old = Memory::new(&blank(ty.size()));
        unsafe {
            endpoint.atomic(target, Atomic::Sum, ty, one, &[], old.buffer(), Options::new(0))
        }
        .unwrap();
        assert_eq!(await_entry(endpoint).error, None);
        word(&old.read())
    };
    (0..times).map(add).collect()
}

#[apply(over_real_links)]
fn concurrent_atomics_from_peers_and_the_owner_sum_exactly(on: Fabric) {
    const EACH: usize = 500;
    let nodes @ [_, b, _, _] = &on.nodes_with(|builder| builder.crowded(true));
    for (backing, access) in REGIONS {
        for ty in [Type::U64, Type::U128] {
            let window = b.window(backing, access, &[0; 16]);
            let mut seen = thread::scope(|scope| {
                let threads = nodes.each_ref().map(|node| {
                    let (endpoint, target) = (&node.endpoint, node.target(&window, 0));
                    scope.spawn(move || count_up(endpoint, target, ty, EACH))
                });
                threads.map(|thread| thread.join().unwrap()).concat()
            });
            seen.sort();
            assert!(seen.into_iter().eq(0..4 * EACH as u64), "{ty:?} on {backing:?} memory");
            assert_eq!(word(&window.read()), 4 * EACH as u64);
        }
    }
}

#[apply(in_real_time)]
fn cpu_atomics_hold_against_the_applications_own(on: Fabric) {
    let [a, b] = on.nodes();
    for &(backing, access) in &REGIONS[1..] {
        let window = b.window(backing, access, &[0; 8]);
        let total = unsafe { AtomicU64::from_ptr(window.region.as_ptr().cast()) };
        let (endpoint, target, mut own) = (&a.endpoint, a.target(&window, 0), 0);
        thread::scope(|scope| {
            let remote = scope.spawn(|| count_up(endpoint, target, Type::U64, 500));
            while !remote.is_finished() {
                for _ in 0..100 {
                    total.fetch_add(1, Ordering::Relaxed);
                }
                own += 100;
                thread::yield_now();
            }
        });
        assert_eq!(total.load(Ordering::Relaxed), own + 500);
    }
}
