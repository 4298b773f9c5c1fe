//! The specification, one element at a time, sharing no arithmetic with the implementation.
//!
//! Small floats compute in `f64` and round by searching their encodings. Long double runs on the
//! x87 unit. Elements are little-endian bytes.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::atomic::{Op, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Real {
    Small { exponent: i32, fraction: i32 },
    Single,
    Double,
    Extended,
}

/// The format of a float, or of each part of a complex number.
pub fn real(ty: Type) -> Option<Real> {
    Some(match ty {
        Type::F16 => Real::Small { exponent: 5, fraction: 10 },
        Type::Bf16 => Real::Small { exponent: 8, fraction: 7 },
        Type::F8E5M2 => Real::Small { exponent: 5, fraction: 2 },
        Type::F8E4M3 => Real::Small { exponent: 4, fraction: 3 },
        Type::F32 | Type::ComplexF32 => Real::Single,
        Type::F64 | Type::ComplexF64 => Real::Double,
        Type::LongDouble | Type::ComplexLongDouble => Real::Extended,
        _ => return None,
    })
}

pub fn word(bytes: &[u8]) -> u128 {
    let mut word = [0; 16];
    word[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(word)
}

/// The value of a sign-free encoding, as if none stood for infinity or NaN.
fn magnitude(code: u32, exponent: i32, fraction: i32) -> f64 {
    let (field, bits) = ((code >> fraction) as i32, code % (1 << fraction));
    let significand = if field == 0 { bits } else { bits + (1 << fraction) };
    let bias = (1 << (exponent - 1)) - 1;
    f64::from(significand) * 2f64.powi(field.max(1) - bias - fraction)
}

/// The first encoding past the finite ones.
fn limit(exponent: i32, fraction: i32) -> u32 {
    if exponent == 4 { 0x7F } else { ((1 << exponent) - 1) << fraction }
}

impl Real {
    pub fn size(self) -> usize {
        match self {
            Self::Small { exponent, fraction } => (1 + exponent + fraction) as usize / 8,
            Self::Single => 4,
            Self::Double => 8,
            Self::Extended => 16,
        }
    }

    pub fn decode(self, bits: u128) -> f64 {
        match self {
            Self::Small { exponent, fraction } => {
                let sign = 1 << (exponent + fraction);
                let code = bits as u32 % sign;
                let value = match code.cmp(&limit(exponent, fraction)) {
                    Less => magnitude(code, exponent, fraction),
                    Equal if exponent != 4 => f64::INFINITY,
                    _ => f64::NAN,
                };
                if bits as u32 >= sign { -value } else { value }
            }
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits as u64),
            Self::Extended => unreachable!("a long double does not fit an f64"),
        }
    }

    pub fn encode(self, value: f64) -> u128 {
        match self {
            Self::Small { exponent, fraction } => {
                let sign = 1 << (exponent + fraction);
                if value.is_nan() {
                    return (sign - 1).into();
                }
                let top = limit(exponent, fraction) - u32::from(exponent == 4);
                let (mut below, mut above) = (0, top);
                while above - below > 1 {
                    let middle = (below + above) / 2;
                    let fits = magnitude(middle, exponent, fraction) <= value.abs();
                    *(if fits { &mut below } else { &mut above }) = middle;
                }
                let tie = (magnitude(below, exponent, fraction)
                    + magnitude(above, exponent, fraction))
                    / 2.0;
                let up = value.abs() > tie || (value.abs() == tie && above % 2 == 0);
                (below + u32::from(up) + if value.is_sign_negative() { sign } else { 0 }).into()
            }
            Self::Single => (value as f32).to_bits().into(),
            Self::Double => value.to_bits().into(),
            Self::Extended => x87::from_f64(value),
        }
    }

    fn compute(self, op: Op, t: u128, b: u128) -> u128 {
        if self == Self::Extended {
            return x87::compute(op, t, b);
        }
        let (t, b) = (self.decode(t), self.decode(b));
        self.encode(match op {
            Op::Sum => t + b,
            Op::Diff => t - b,
            _ => t * b,
        })
    }

    pub fn order(self, left: u128, right: u128) -> Option<Ordering> {
        match self {
            Self::Extended => x87::order(left, right),
            _ => self.decode(left).partial_cmp(&self.decode(right)),
        }
    }
}

fn order(ty: Type, left: &[u8], right: &[u8]) -> Option<Ordering> {
    let size = left.len();
    match real(ty) {
        Some(real) if real.size() == size => real.order(word(left), word(right)),
        Some(real) => {
            let mut parts = left.chunks(size / 2).zip(right.chunks(size / 2));
            parts.all(|(l, r)| real.order(word(l), word(r)) == Some(Equal)).then_some(Equal)
        }
        None => {
            let signed = matches!(ty, Type::I8 | Type::I16 | Type::I32 | Type::I64 | Type::I128);
            let flip = u128::from(signed) << (8 * size - 1);
            Some((word(left) ^ flip).cmp(&(word(right) ^ flip)))
        }
    }
}

fn arithmetic(ty: Type, op: Op, t: &[u8], b: &[u8]) -> [u128; 2] {
    let Some(real) = real(ty) else {
        let (t, b) = (word(t), word(b));
        let wrapped = match op {
            Op::Sum => t.wrapping_add(b),
            Op::Diff => t.wrapping_sub(b),
            _ => t.wrapping_mul(b),
        };
        return [wrapped, 0];
    };
    let parts = |bytes: &[u8]| (word(&bytes[..real.size()]), word(&bytes[real.size()..]));
    let ((t_re, t_im), (b_re, b_im)) = (parts(t), parts(b));
    let times = |t, b| real.compute(Op::Prod, t, b);
    match op {
        _ if real.size() == t.len() => [real.compute(op, t_re, b_re), 0],
        Op::Prod => [
            real.compute(Op::Diff, times(t_re, b_re), times(t_im, b_im)),
            real.compute(Op::Sum, times(t_re, b_im), times(t_im, b_re)),
        ],
        _ => [real.compute(op, t_re, b_re), real.compute(op, t_im, b_im)],
    }
}

/// Replaces `t` with its new value.
pub fn apply(ty: Type, op: Op, t: &mut [u8], b: &[u8], c: &[u8]) {
    let nonzero = |x: &[u8]| order(ty, x, &[0; 32][..x.len()]) != Some(Equal);
    let truth = |yes| [if yes { real(ty).map_or(1, |real| real.encode(1.0)) } else { 0 }, 0];
    let parts = match op {
        Op::Sum | Op::Diff | Op::Prod => arithmetic(ty, op, t, b),
        Op::Lor => truth(nonzero(t) || nonzero(b)),
        Op::Land => truth(nonzero(t) && nonzero(b)),
        Op::Lxor => truth(nonzero(t) != nonzero(b)),
        Op::Bor => [word(t) | word(b), 0],
        Op::Band => [word(t) & word(b), 0],
        Op::Bxor => [word(t) ^ word(b), 0],
        Op::Mswap => [word(t) ^ ((word(t) ^ word(b)) & word(c)), 0],
        _ => {
            let stores = match op {
                Op::Min => order(ty, b, t) == Some(Less),
                Op::Max => order(ty, b, t) == Some(Greater),
                Op::Cswap => order(ty, c, t) == Some(Equal),
                Op::CswapNe => order(ty, c, t) != Some(Equal),
                Op::CswapLe => matches!(order(ty, c, t), Some(Less | Equal)),
                Op::CswapLt => order(ty, c, t) == Some(Less),
                Op::CswapGe => matches!(order(ty, c, t), Some(Greater | Equal)),
                Op::CswapGt => order(ty, c, t) == Some(Greater),
                _ => op == Op::Write,
            };
            if stores {
                t.copy_from_slice(b);
            }
            return;
        }
    };
    let size = real(ty).map_or(t.len(), Real::size);
    for (bytes, part) in t.chunks_mut(size).zip(parts) {
        bytes.copy_from_slice(&part.to_le_bytes()[..size]);
    }
}

#[cfg(target_arch = "x86_64")]
mod x87 {
    use super::*;

    /// Runs instructions that read the operands at `rdi` and `rsi`, and store at `rdi`.
    macro_rules! x87 {
        ($left:expr, $right:expr, $($line:literal),*) => {{
            let (mut left, right): (u128, u128) = ($left, $right);
            // SAFETY: only the two locals are accessed, and the x87 stack is left empty.
            unsafe {
                std::arch::asm!($($line),*, in("rdi") &raw mut left, in("rsi") &raw const right,
                    clobber_abi("C"));
            }
            left & ((1 << 80) - 1)
        }};
    }

    pub fn from_f64(value: f64) -> u128 {
        x87!(0, value.to_bits().into(), "fld qword ptr [rsi]", "fstp tbyte ptr [rdi]")
    }

    pub fn compute(op: Op, t: u128, b: u128) -> u128 {
        macro_rules! binary {
            ($line:literal) => {
                x87!(
                    t,
                    b,
                    "fld tbyte ptr [rdi]",
                    "fld tbyte ptr [rsi]",
                    $line,
                    "fstp tbyte ptr [rdi]"
                )
            };
        }
        match op {
            Op::Sum => binary!("faddp st(1), st"),
            Op::Diff => binary!("fsubp st(1), st"),
            _ => binary!("fmulp st(1), st"),
        }
    }

    pub fn order(left: u128, right: u128) -> Option<Ordering> {
        let status = x87!(
            left,
            right,
            "fld tbyte ptr [rsi]",
            "fld tbyte ptr [rdi]",
            "fucompp",
            "fnstsw word ptr [rdi]"
        );
        match status & 0x4500 {
            0 => Some(Greater),
            0x100 => Some(Less),
            0x4000 => Some(Equal),
            _ => None,
        }
    }
}

/// Other processors have no unit to compare with, so the tests leave long double out there.
#[cfg(not(target_arch = "x86_64"))]
mod x87 {
    use super::*;

    pub fn from_f64(_: f64) -> u128 {
        unreachable!()
    }
    pub fn compute(_: Op, _: u128, _: u128) -> u128 {
        unreachable!()
    }
    pub fn order(_: u128, _: u128) -> Option<Ordering> {
        unreachable!()
    }
}
