//! C's `long double`, in software, since Rust has no such type.

use std::marker::PhantomData;

use rustc_apfloat::Float;

use super::number::Number;

#[cfg(target_arch = "x86_64")]
pub(super) type LongDouble = Soft<rustc_apfloat::ieee::X87DoubleExtended>;
#[cfg(all(not(target_arch = "x86_64"), target_vendor = "apple"))]
pub(super) type LongDouble = f64;
#[cfg(not(any(target_arch = "x86_64", target_vendor = "apple")))]
pub(super) type LongDouble = Soft<rustc_apfloat::ieee::Quad>;

/// Whether [`LongDouble`] is this platform's format. On POWER, for one, it varies by distribution.
pub(super) const KNOWN: bool =
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"));

/// A float of format `F` in the low bits of 16 bytes. The rest is padding, with any content.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Soft<F>(pub u128, PhantomData<F>);

impl<F: Float> Soft<F> {
    pub fn new(value: F) -> Self {
        Self(value.to_bits(), PhantomData)
    }

    fn value(self) -> F {
        F::from_bits(self.0 & (u128::MAX >> (128 - F::BITS)))
    }
}

impl<F: Float> Number for Soft<F> {
    const VECTORISES: bool = false;

    fn sum(self, other: Self) -> Self {
        Self::new((self.value() + other.value()).value)
    }
    fn diff(self, other: Self) -> Self {
        Self::new((self.value() - other.value()).value)
    }
    fn prod(self, other: Self) -> Self {
        Self::new((self.value() * other.value()).value)
    }
    fn less(self, other: Self) -> bool {
        self.value() < other.value()
    }
    fn equal(self, other: Self) -> bool {
        self.value() == other.value()
    }
    fn from_truth(truth: bool) -> Self {
        Self::new(F::from_u128(truth.into()).value)
    }
}

/// The quotient of a 16-byte long double, given as its bits.
pub(super) fn divide_long_double(bits: u128, by: u32) -> u128 {
    #[cfg(not(target_arch = "x86_64"))]
    use rustc_apfloat::ieee::Quad as Format;
    #[cfg(target_arch = "x86_64")]
    use rustc_apfloat::ieee::X87DoubleExtended as Format;
    (Soft::<Format>(bits, PhantomData).value() / Format::from_u128(by.into()).value).value.to_bits()
}
