//! Every pair, on every path and instruction set, against the oracle.

mod oracle;
mod racing;

use oracle::{Real, word};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{arrays::Arrays, long_double::Soft, number::Number, simd::Simd, *};
use crate::ErrorKind;

const SMALL_FLOATS: [Type; 4] = [Type::F16, Type::Bf16, Type::F8E4M3, Type::F8E5M2];
const GUARD: u8 = 0xA5;

fn runner(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(1);
    // A failure names its element, so shrinking the arrays adds nothing.
    let config = Config { cases, rng_seed, max_shrink_iters: 0, ..Config::default() };
    TestRunner::new(Config { failure_persistence: None, ..config })
}

/// Runs `change` on a copy of `bytes` that is `offset` past a 16-byte boundary, between guards.
fn guarded(bytes: &[u8], offset: usize, change: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut memory = vec![GUARD; bytes.len() + 96];
    let start = memory.as_ptr().align_offset(16) + 16 + offset;
    let range = start..start + bytes.len();
    memory[range.clone()].copy_from_slice(bytes);
    change(&mut memory[range.clone()]);
    assert!(memory[..start].iter().chain(&memory[range.end..]).all(|&byte| byte == GUARD));
    memory[range].to_vec()
}

fn is_nan(real: Real, bytes: &[u8]) -> bool {
    real.order(word(bytes), word(bytes)).is_none()
}

fn check_pair(ty: Type, op: Op, t: &[u8], b: &[u8], c: &[u8]) {
    let (size, count) = (ty.size(), t.len() / ty.size());
    let mut expected = t.to_vec();
    for ((t, b), c) in expected.chunks_mut(size).zip(b.chunks(size)).zip(c.chunks(size)) {
        oracle::apply(ty, op, t, b, c);
    }
    // Which NaN arithmetic makes is left open; everything else is exact to the bit.
    let computed = oracle::real(ty).filter(|_| matches!(op, Op::Sum | Op::Diff | Op::Prod));
    let check = |path: &dyn std::fmt::Debug, offset, change: &mut dyn FnMut(&mut [u8])| {
        let actual = guarded(t, offset, change);
        if actual == expected {
            return;
        }
        let part = computed.map_or(size, Real::size);
        for (n, (actual, expected)) in actual.chunks(part).zip(expected.chunks(part)).enumerate() {
            let inputs = || [t, b, c].map(|array| &array[n * part / size * size..][..size]);
            assert!(
                actual == expected
                    || computed.is_some_and(|real| is_nan(real, actual) && is_nan(real, expected)),
                "{ty:?} {op:?} {path:?}: {:x?} gave {actual:x?}, not {expected:x?}",
                inputs()
            );
        }
    };
    let misaligned = [b, c].map(|array| [&[0], array].concat());
    let b = if op == Op::Read { &[] } else { &misaligned[0][1..] };
    let c = if op.compares() { &misaligned[1][1..] } else { &[] };
    for simd in Simd::available() {
        check(&simd, 1, &mut |target| {
            let (out, right, compare) = (target.as_mut_ptr(), b.as_ptr(), c.as_ptr());
            let arrays = Arrays { out, left: out, right, compare, bytes: t.len() };
            // SAFETY: the arrays are separate and equally long.
            unsafe { kernel::run(simd, ty, op, arrays) }
        });
    }
    for (name, function) in [("apply", apply as Apply), ("apply_shared", apply_shared)] {
        let mut old = vec![GUARD; t.len()];
        check(&name, 0, &mut |target| {
            // SAFETY: the target holds `count` elements.
            unsafe { function(ty, op, target.as_mut_ptr(), count, b, c, Some(&mut old)) }
        });
        assert!(old == t, "{ty:?} {op:?} {name} fetched something else");
    }
    if !op.compares() {
        let b = &misaligned[0][1..];
        check(&"combine", 3, &mut |out| {
            out.fill(GUARD);
            combine(ty, op, out, t, b).unwrap();
        });
        check(&"combine_into", 3, &mut |out| combine_into(ty, op, out, b).unwrap());
    }
}

type Apply = unsafe fn(Type, Op, *mut u8, usize, &[u8], &[u8], Option<&mut [u8]>);

fn ops(ty: Type) -> impl Iterator<Item = Op> {
    Op::ALL.into_iter().filter(move |&op| supported(ty, op))
}

/// Integers, or the parts of floats: random bits, edge cases, and values of like magnitude.
fn part(ty: Type) -> BoxedStrategy<u128> {
    let Some(real) = oracle::real(ty) else {
        let top = 1u128 << (8 * ty.size() - 1);
        return prop_oneof![any::<u128>(), select(vec![0, 0, 1, 2, !0, top, top - 1])].boxed();
    };
    let specials = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut edges = specials.map(|value| real.encode(value)).to_vec();
    let largest = if real == Real::Extended { (0x7FFF << 64) - 1 } else { edges[4] - 1 };
    edges.extend([1, 3, largest, largest | edges[1]]);
    if real == Real::Extended {
        // The integer bit is explicit, so a peer can send it at odds with the exponent.
        edges.extend([1 << 63, 3 << 62, 1 << 64, 0x3FFF << 64 | 1, 0x7FFF << 64, 0x7FFF << 64 | 1]);
    }
    let moderate = (-4.0..4.0).prop_map(move |value| real.encode(value));
    let sign = edges[1];
    let tiny = (0..256u128, 0..2u128).prop_map(move |(bits, negative)| bits | (negative * sign));
    prop_oneof![3 => any::<u128>(), 3 => select(edges), 2 => moderate, 1 => tiny].boxed()
}

fn check_random(ty: Type, cases: u32, counts: std::ops::Range<usize>) {
    let size = oracle::real(ty).map_or(ty.size(), Real::size);
    let parts = ty.size() / size;
    let triples = vec(vec([part(ty), part(ty), part(ty)], parts), counts);
    let outcome = runner(cases).run(&triples, |elements| {
        let array = |choose: &dyn Fn(usize) -> usize| -> Vec<u8> {
            let numbered = elements.iter().flatten().enumerate();
            let words = numbered.map(|(n, triple)| triple[choose(n / parts)]);
            words.flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect()
        };
        // Every third compare value equals its target.
        let (t, b, c) = (array(&|_| 0), array(&|_| 1), array(&|n| if n % 3 == 2 { 0 } else { 2 }));
        ops(ty).for_each(|op| check_pair(ty, op, &t, &b, &c));
        Ok(())
    });
    assert!(outcome.is_ok(), "{ty:?} disagrees with the oracle");
}

#[test]
fn every_pair_agrees_with_the_oracle() {
    for ty in Type::ALL {
        if oracle::real(ty) != Some(Real::Extended) || cfg!(target_arch = "x86_64") {
            check_random(ty, 6, 0..3);
            check_random(ty, 2, 260..330);
        }
    }
}

#[test]
fn f16_and_bf16_agree_with_the_oracle() {
    check_random(Type::F16, 4, 2100..4000);
    check_random(Type::Bf16, 4, 2100..4000);
}

#[test]
fn fp8_agrees_with_the_oracle_exhaustively() {
    let t: Vec<u8> = (0..=u16::MAX).map(|pair| pair as u8).collect();
    let other: Vec<u8> = (0..=u16::MAX).map(|pair| (pair >> 8) as u8).collect();
    let unlike_t: Vec<u8> = t.iter().map(|t| !t).collect();
    for ty in [Type::F8E4M3, Type::F8E5M2] {
        for op in ops(ty) {
            check_pair(ty, op, &t, if op.compares() { &unlike_t } else { &other }, &other);
        }
    }
}

/// Where `f32` is subnormal too, and so rounds a product before it is narrowed.
#[test]
fn tiny_bf16_products_round_once() {
    let pairs = (1..256u16).flat_map(|t| (0x3B00..0x3C00u16).map(move |b| (t, b)));
    let (t, b): (Vec<u16>, Vec<u16>) = pairs.unzip();
    let (t, b) = (bytemuck::cast_slice(&t), bytemuck::cast_slice(&b));
    check_pair(Type::Bf16, Op::Prod, t, b, b);
}

#[test]
fn conversions_are_right_at_every_value_and_every_tie() {
    for ty in SMALL_FLOATS {
        let (real, size) = (oracle::real(ty).unwrap(), ty.size());
        // One short, so that the last vector is partial.
        let codes = 0..(1u128 << (8 * size)) - 1;
        let values: Vec<f32> = codes.clone().map(|code| real.decode(code) as f32).collect();
        let bytes: Vec<u8> = codes.flat_map(|n| n.to_le_bytes().into_iter().take(size)).collect();
        let mut inputs = vec![f32::MAX, f32::MIN, f32::from_bits(0x7F80_0001), 65520.0, 61440.0];
        inputs.extend([
            464.0,
            465.0,
            f32::INFINITY,
            f32::from_bits(0x7F7F_8000),
            f32::from_bits(1),
        ]);
        for pair in values.windows(2) {
            let tie = ((f64::from(pair[0]) + f64::from(pair[1])) / 2.0) as f32;
            inputs.extend([pair[0], tie.next_down(), tie, tie.next_up()]);
        }
        let rounded: Vec<u128> = inputs.iter().map(|&input| real.encode(input.into())).collect();
        for simd in Simd::available() {
            let mut wide = vec![0.5; values.len()];
            reduce::widen_with(simd, ty, &bytes, &mut wide);
            for (wide, value) in wide.iter().zip(&values) {
                assert!(wide.to_bits() == value.to_bits() || (wide.is_nan() && value.is_nan()));
            }
            let mut narrow = vec![GUARD; inputs.len() * size];
            reduce::narrow_with(simd, ty, &inputs, &mut narrow);
            for ((narrow, input), rounded) in narrow.chunks(size).zip(&inputs).zip(&rounded) {
                let right =
                    if input.is_nan() { is_nan(real, narrow) } else { word(narrow) == *rounded };
                assert!(right, "{ty:?} {simd:?}: {input:e} gave {narrow:x?}");
            }
        }
    }
}

#[test]
fn fp8_has_the_ocp_encodings() {
    assert_eq!(F8E4M3::from_bits(0x7E).to_f32(), 448.0);
    assert_eq!(F8E4M3::from_bits(0x01).to_f32(), 1.0 / 512.0);
    assert_eq!(F8E4M3::from_f32(f32::NEG_INFINITY).to_bits(), 0xFE);
    assert_ne!(F8E4M3::from_bits(0xFF), F8E4M3::from_bits(0xFF));
    assert_eq!(F8E5M2::from_bits(0x7B).to_f32(), 57344.0);
    assert_eq!(F8E5M2::from_f32(1e6).to_bits(), 0x7C);
    assert!(F8E5M2::from_f32(-2.0) < F8E5M2::from_f32(-1.0));
}

#[test]
fn binary128_keeps_113_bits() {
    use rustc_apfloat::{Float, ieee::Quad};
    let power_of_two = |n: i32| Soft::new(Quad::from_bits(((16383 + n) as u128) << 112));
    let one = Soft::<Quad>::from_truth(true);
    assert_eq!(one.sum(power_of_two(-112)).0, (16383 << 112) + 1);
    assert_eq!(one.sum(power_of_two(-113)).0, 16383 << 112);
    assert!(power_of_two(9000).prod(power_of_two(-9000)).equal(one));
}

#[test]
fn the_table_is_as_specified() {
    for (code, ty) in Type::ALL.into_iter().enumerate() {
        assert_eq!(Type::from_code(code as u8).map(|ty| ty as usize), Some(code));
        let expected = match oracle::real(ty) {
            None => 20,
            Some(_) if format!("{ty:?}").starts_with("Complex") => 10,
            Some(_) => 16,
        };
        assert_eq!(ops(ty).count(), expected, "{ty:?}");
        assert!(ty.size().is_power_of_two() && ty.align() >= ty.size().min(8));
    }
    for (code, op) in Op::ALL.into_iter().enumerate() {
        assert_eq!(Op::from_code(code as u8).map(|op| op as usize), Some(code));
        assert_eq!(op.compares(), format!("{op:?}").contains("swap"));
    }
    assert_eq!((Type::from_code(20), Op::from_code(20)), (None, None));
}

#[test]
fn bad_pairs_and_lengths_are_errors_that_change_nothing() {
    let kind = |result: crate::Result<()>| result.unwrap_err().kind();
    let mut out = [7; 8];
    assert_eq!(kind(combine_into(Type::F32, Op::Bor, &mut out, &[1; 8])), ErrorKind::Unsupported);
    assert_eq!(kind(combine_into(Type::U8, Op::Cswap, &mut out, &[1; 8])), ErrorKind::Unsupported);
    assert_eq!(kind(combine_into(Type::U8, Op::Sum, &mut out, &[1; 7])), ErrorKind::Invalid);
    assert_eq!(kind(combine_into(Type::U128, Op::Sum, &mut out, &[1; 8])), ErrorKind::Invalid);
    assert_eq!(kind(combine(Type::U8, Op::Sum, &mut out, &[1; 4], &[1; 8])), ErrorKind::Invalid);
    assert_eq!(kind(narrow(Type::F16, &[1.0; 3], &mut out)), ErrorKind::Invalid);
    assert_eq!(kind(widen(Type::U8, &out, &mut [0.0; 8])), ErrorKind::Unsupported);
    assert_eq!(out, [7; 8]);
}
