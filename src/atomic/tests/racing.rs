//! `apply_shared` from several threads at once.

use std::sync::{Barrier, atomic::AtomicU64};

use super::oracle;
use crate::atomic::{Op, Type, apply_shared};

const THREADS: usize = 4;
const ROUNDS: usize = 5000;

/// Eight shared bytes, as an array of `ty`.
struct Cell {
    ty: Type,
    memory: AtomicU64,
}

impl Cell {
    fn apply(&self, op: Op, operands: [u8; 8], compare: [u8; 8]) -> [u8; 8] {
        let (target, count, mut old) = (self.memory.as_ptr().cast(), 8 / self.ty.size(), [0; 8]);
        // SAFETY: the target is 8 aligned bytes, and all who race use atomics of one size.
        unsafe { apply_shared(self.ty, op, target, count, &operands, &compare, Some(&mut old)) };
        old
    }
}

/// The final value and every value that `step` returned.
fn race(ty: Type, step: impl Fn(&Cell) -> [u8; 8] + Sync) -> ([u8; 8], Vec<[u8; 8]>) {
    let (cell, start) = (Cell { ty, memory: AtomicU64::new(0) }, Barrier::new(THREADS));
    let seen = std::thread::scope(|scope| {
        let racer = || {
            start.wait();
            (0..ROUNDS).map(|_| step(&cell)).collect::<Vec<_>>()
        };
        [(); THREADS].map(|()| scope.spawn(racer)).map(|thread| thread.join().unwrap()).concat()
    });
    (cell.memory.into_inner().to_ne_bytes(), seen)
}

/// Eight bytes of elements that are 1; for complex numbers, 1 + i.
fn ones(ty: Type) -> [u8; 8] {
    let (one, size) =
        oracle::real(ty).map_or((1, ty.size()), |real| (real.encode(1.0), real.size()));
    std::array::from_fn(|n| one.to_le_bytes()[n % size])
}

fn serially(ty: Type, op: Op, mut value: [u8; 8]) -> [u8; 8] {
    let operands = ones(ty);
    for (t, b) in value.chunks_mut(ty.size()).zip(operands.chunks(ty.size())) {
        oracle::apply(ty, op, t, b, b);
    }
    value
}

/// Each element must have gone through the states of a serial run, each fetched once.
fn assert_serial(ty: Type, op: Op, (last, mut seen): ([u8; 8], Vec<[u8; 8]>)) {
    let states = std::iter::successors(Some([0; 8]), |&value| Some(serially(ty, op, value)));
    let mut states: Vec<_> = states.take(THREADS * ROUNDS + 1).collect();
    assert_eq!(Some(last), states.pop(), "{ty:?} {op:?}");
    let first_element = |value: &[u8; 8]| u64::from_le_bytes(*value) << (64 - 8 * ty.size());
    for values in [&mut seen, &mut states] {
        values.sort_unstable_by_key(first_element);
    }
    assert!(seen.iter().map(first_element).eq(states.iter().map(first_element)), "{ty:?} {op:?}");
}

#[test]
fn racing_updates_are_never_lost() {
    let sums = [Type::U8, Type::I16, Type::U32, Type::I64, Type::F32, Type::F64, Type::ComplexF32];
    // Small floats soon stop counting, so they toggle instead.
    let others = [(Type::U64, Op::Diff), (Type::Bf16, Op::Lxor), (Type::F8E4M3, Op::Lxor)];
    for (ty, op) in sums.map(|ty| (ty, Op::Sum)).into_iter().chain(others) {
        let operands = ones(ty);
        assert_serial(ty, op, race(ty, |cell| cell.apply(op, operands, [0; 8])));
    }
}

#[test]
fn racing_compare_swaps_have_one_winner() {
    for ty in [Type::U64, Type::F64] {
        let increment = |cell: &Cell| loop {
            let seen = cell.apply(Op::Read, [0; 8], [0; 8]);
            if cell.apply(Op::Cswap, serially(ty, Op::Sum, seen), seen) == seen {
                return seen;
            }
        };
        assert_serial(ty, Op::Sum, race(ty, increment));
    }
}
