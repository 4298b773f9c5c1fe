//! The operations.

/// An operation, described by the new value of a target element `t`, given the operand `b` and
/// the compare value `c`.
///
/// A failed condition leaves `t` as it is. Integers wrap. Comparisons are numeric: −0 equals +0,
/// and NaN satisfies only `!=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    /// `b` if `b < t`.
    Min,
    /// `b` if `b > t`.
    Max,
    /// `t + b`.
    Sum,
    /// `t - b`.
    Diff,
    /// `t * b`.
    Prod,
    /// 1 if either is nonzero, else 0.
    Lor,
    /// 1 if both are nonzero, else 0.
    Land,
    /// 1 if exactly one is nonzero, else 0.
    Lxor,
    /// `t | b`.
    Bor,
    /// `t & b`.
    Band,
    /// `t ^ b`.
    Bxor,
    /// `t`, unchanged.
    Read,
    /// `b`.
    Write,
    /// `b` if `c == t`.
    Cswap,
    /// `b` if `c != t`.
    CswapNe,
    /// `b` if `c <= t`.
    CswapLe,
    /// `b` if `c < t`.
    CswapLt,
    /// `b` if `c >= t`.
    CswapGe,
    /// `b` if `c > t`.
    CswapGt,
    /// Bits from `b` where `c` has ones, else from `t`.
    Mswap,
}

impl Op {
    /// Every operation, in the order of their codes.
    pub const ALL: [Self; 20] = [
        Self::Min,
        Self::Max,
        Self::Sum,
        Self::Diff,
        Self::Prod,
        Self::Lor,
        Self::Land,
        Self::Lxor,
        Self::Bor,
        Self::Band,
        Self::Bxor,
        Self::Read,
        Self::Write,
        Self::Cswap,
        Self::CswapNe,
        Self::CswapLe,
        Self::CswapLt,
        Self::CswapGe,
        Self::CswapGt,
        Self::Mswap,
    ];

    /// The operation whose `as u8` is `code`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// Whether the operation takes compare values: the compare-swaps and `Mswap`.
    #[inline]
    pub const fn compares(self) -> bool {
        self as u8 >= Self::Cswap as u8
    }
}
