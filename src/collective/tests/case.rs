//! A random collective call: every rank's memory, and what a serial oracle says it ends up holding.

use fastrand::Rng;

use crate::{
    Segment,
    atomic::{Type, narrow},
    collective::{Blocks, Call, Reducer, Reduction},
};

pub const KINDS: usize = 9;
const GUARD: usize = 3;

pub struct Case {
    pub calls: Vec<Call>,
    /// Each rank's inputs and outputs lie in one vector, so all else is seen to stay as it was.
    pub memory: Vec<Vec<u8>>,
    pub expected: Vec<Vec<u8>>,
    pub name: String,
}

/// An element is a pair of small integers, which every order of operations treats exactly.
type Value = (i64, i64);

fn encode(ty: Type, (re, im): (f64, f64)) -> Vec<u8> {
    match ty {
        Type::F32 => (re as f32).to_le_bytes().into(),
        Type::F64 => re.to_le_bytes().into(),
        Type::ComplexF32 => [re, im].map(|part| (part as f32).to_le_bytes()).concat(),
        Type::ComplexF64 => [re, im].map(f64::to_le_bytes).concat(),
        _ if ty.is_integer() => (re as i128).to_le_bytes()[..ty.size()].into(),
        _ => {
            let mut bytes = vec![0; ty.size()];
            narrow(ty, &[re as f32], &mut bytes).unwrap();
            bytes
        }
    }
}

fn oracle(reduction: Reduction, values: &[Value]) -> (f64, f64) {
    let truth = |value: Value| value != (0, 0);
    let combine = |a: Value, b: Value| match reduction {
        Reduction::Sum | Reduction::Average => (a.0 + b.0, a.1 + b.1),
        Reduction::Product => (a.0 * b.0 - a.1 * b.1, a.0 * b.1 + a.1 * b.0),
        Reduction::Min => a.min(b),
        Reduction::Max => a.max(b),
        Reduction::BitAnd => (a.0 & b.0, 0),
        Reduction::BitOr => (a.0 | b.0, 0),
        Reduction::BitXor => (a.0 ^ b.0, 0),
        Reduction::And => ((truth(a) && truth(b)).into(), 0),
        Reduction::Or => ((truth(a) || truth(b)).into(), 0),
        Reduction::Xor => ((truth(a) != truth(b)).into(), 0),
    };
    let (re, im) = values.iter().copied().reduce(combine).unwrap();
    let by = if reduction == Reduction::Average { values.len() as f64 } else { 1.0 };
    (re as f64 / by, im as f64 / by)
}

fn repeated(period: &[u8], len: usize) -> Vec<u8> {
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

/// Each rank's `len` bytes of input, and their reduction.
fn operands(
    random: &mut Rng,
    reducer: Reducer,
    ranks: usize,
    len: usize,
) -> (Vec<Vec<u8>>, Vec<u8>) {
    let Reducer { ty, reduction } = reducer;
    let unsigned = ty.is_integer() && ty as u8 % 2 == 1;
    let mut value = || {
        let sign = if unsigned || random.bool() { 1 } else { -1 };
        let size = match reduction {
            // No product is a zero, whose sign would depend on the order.
            Reduction::Product => random.i64(1..4),
            // Sums of these overflow 8 bits, and need more digits than the small floats have.
            Reduction::Sum | Reduction::Average => [1, 3, 7, 96, 112][random.usize(..5)],
            _ => random.i64(0..8),
        };
        let imaginary = ty.is_complex() && reduction != Reduction::Product;
        (sign * size, if imaginary { random.i64(0..2) } else { 0 })
    };
    let columns: Vec<Vec<Value>> = (0..61).map(|_| (0..ranks).map(|_| value()).collect()).collect();
    let vector = |element: &dyn Fn(&[Value]) -> (f64, f64)| {
        repeated(&columns.iter().flat_map(|c| encode(ty, element(c))).collect::<Vec<_>>(), len)
    };
    let inputs = (0..ranks).map(|r| vector(&|c| (c[r].0 as f64, c[r].1 as f64))).collect();
    (inputs, vector(&|column| oracle(reduction, column)))
}

fn random_reducer(random: &mut Rng) -> Reducer {
    loop {
        let ty = random.choice(Type::ALL).unwrap();
        let reduction = random.choice(Reduction::ALL).unwrap();
        // The first two have no encoder here, and the last makes zeroes of either sign.
        let left_out = matches!(ty, Type::LongDouble | Type::ComplexLongDouble)
            || (ty.is_complex() && reduction == Reduction::Product);
        if let (Ok(reducer), false) = (Reducer::new(ty, reduction), left_out) {
            return reducer;
        }
    }
}

impl Case {
    /// A call of the `kind`th variant, on about `scale` bytes at most.
    pub fn new(random: &mut Rng, kind: usize, ranks: usize, scale: usize) -> Self {
        let (root, reducer) = (random.usize(..ranks), random_reducer(random));
        let (even, in_place) = (random.bool(), random.bool());
        let size = if (2..5).contains(&kind) { reducer.ty.size() } else { 1 };
        let mut some = |most: usize| {
            if random.u8(..8) == 0 {
                0
            } else {
                random.usize(most / 2..=most).div_ceil(size) * size
            }
        };
        let (len, each) = (some(scale), some(scale / ranks));
        // From each rank to each. Only a trade in place needs it symmetric.
        let mut sent = vec![vec![each; ranks]; ranks];
        for (from, to) in (0..ranks * ranks).map(|n| (n / ranks, n % ranks)).filter(|_| !even) {
            sent[from][to] =
                if in_place && to < from { sent[to][from] } else { some(scale / ranks) };
        }
        let lens = sent[0].clone();
        let total: usize = lens.iter().sum();
        let start = |lens: &[usize], rank: usize| lens[..rank].iter().sum::<usize>();
        let block = |bytes: &[u8], lens: &[usize], r| bytes[start(lens, r)..][..lens[r]].to_vec();

        let (inputs, result) = match kind {
            2 | 3 => operands(random, reducer, ranks, len),
            4 => operands(random, reducer, ranks, total),
            _ => {
                let len = |rank: usize| match kind {
                    1 => len,
                    5 | 7 => lens[rank],
                    6 => sent[rank].iter().sum(),
                    _ => total,
                };
                let mut period = || (0..251).map(|_| random.u8(..)).collect::<Vec<_>>();
                ((0..ranks).map(|rank| repeated(&period(), len(rank))).collect(), Vec::new())
            }
        };

        let name =
            format!("kind {kind}, {reducer:?}, root {root}, in place {in_place}, {len}, {sent:?}");
        let mut case = Self { calls: Vec::new(), memory: Vec::new(), expected: Vec::new(), name };
        for (rank, input) in inputs.iter().enumerate() {
            let received: Vec<_> = sent.iter().map(|row| row[rank]).collect();
            let output = match kind {
                1 => inputs[root].clone(),
                2 if rank == root => result.clone(),
                3 => result.clone(),
                4 => block(&result, &lens, rank),
                5 => inputs.concat(),
                6 => (0..ranks)
                    .map(|r| block(&inputs[r], &sent[r], rank))
                    .collect::<Vec<_>>()
                    .concat(),
                7 if rank == root => inputs.concat(),
                8 => block(&inputs[root], &lens, rank),
                _ => Vec::new(),
            };
            let own = start(&lens, rank);
            let (from, to) = match kind {
                1 => (0, 0),
                2 | 3 | 6 if in_place => (0, 0),
                4 | 8 if in_place => (0, own),
                5 | 7 if in_place => (own, 0),
                _ => (0, input.len() + GUARD),
            };
            let (from, to) = (from + GUARD, to + GUARD);
            let mut memory = vec![0xA5; (from + input.len()).max(to + output.len()) + GUARD];
            memory[from..][..input.len()].copy_from_slice(input);
            let mut expected = memory.clone();
            expected[to..][..output.len()].copy_from_slice(&output);

            let base = memory.as_mut_ptr();
            let (input, output) =
                (Segment::at(base, from, input.len()), Segment::at(base, to, output.len()));
            let blocks = |whole: Segment, lens: &[usize]| match even {
                true => Blocks::even(whole.start, each),
                false => Blocks::packed(whole.start, lens.iter().copied()),
            };
            case.calls.push(match kind {
                0 => Call::Barrier,
                1 => Call::Broadcast { root, data: input },
                2 => Call::Reduce { root, reducer, input, output: output.start },
                3 => Call::AllReduce { reducer, input, output: output.start },
                4 => Call::ReduceScatter {
                    reducer,
                    input: blocks(input, &lens),
                    output: output.start,
                },
                5 => Call::AllGather { input, output: blocks(output, &lens) },
                6 => Call::AllToAll {
                    input: blocks(input, &sent[rank]),
                    output: blocks(output, &received),
                },
                7 => Call::Gather { root, input, output: blocks(output, &lens) },
                _ => Call::Scatter { root, input: blocks(input, &lens), output },
            });
            case.memory.push(memory);
            case.expected.push(expected);
        }
        case
    }

    #[track_caller]
    pub fn check(&self, rank: usize, hosts: &str) {
        let (got, expected) = (&self.memory[rank], &self.expected[rank]);
        if got != expected {
            let at = got.iter().zip(expected).position(|(got, expected)| got != expected);
            panic!("rank {rank} of {hosts} differs at {at:?}: {}", self.name);
        }
    }
}
