//! The element types and operations of atomics and reductions, and their arithmetic.
//!
//! ```
//! use tagwire::atomic::{Element, Op, combine_into};
//!
//! let mut totals = [1.0f32, 2.0];
//! let more = [0.5f32, 40.0];
//! let bytes = bytemuck::cast_slice_mut(&mut totals);
//! combine_into(f32::TYPE, Op::Sum, bytes, bytemuck::cast_slice(&more))?;
//! assert_eq!(totals, [1.5, 42.0]);
//! # Ok::<(), tagwire::Error>(())
//! ```

mod arrays;
mod average;
mod convert;
mod element;
#[cfg(target_arch = "x86_64")]
mod f16c;
mod kernel;
mod long_double;
mod number;
mod op;
mod reduce;
mod simd;
mod small_float;
mod table;
mod target;
#[cfg(test)]
mod tests;

pub(crate) use average::{divide, narrow_integers, widen_integers};
pub use element::Element;
pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use op::Op;
pub(crate) use reduce::combine_unchecked;
pub use reduce::{combine, combine_into, narrow, widen};
pub use small_float::{F8E4M3, F8E5M2};
pub use table::{Type, supported};
pub(crate) use target::{apply, apply_shared};
