//! Python's values as the library's.

use std::{ptr, time::Duration};

use pyo3::{exceptions::PyValueError, prelude::*};
use tagwire::{Reduction, Segment, atomic::Type, collective};

/// An address and a length in bytes.
pub type Span = (usize, usize);

pub fn segment((address, len): Span) -> Segment {
    Segment { start: ptr::with_exposed_provenance_mut(address), len }
}

/// A block for each rank.
#[derive(FromPyObject)]
pub enum Blocks {
    /// The first. The others follow it.
    Even(Span),
    Listed(Vec<Span>),
}

impl From<Blocks> for collective::Blocks {
    fn from(blocks: Blocks) -> Self {
        match blocks {
            Blocks::Even(first) => Self::even(segment(first).start, first.1),
            Blocks::Listed(all) => Self::listed(all.into_iter().map(segment)),
        }
    }
}

pub fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// A reduction on an element type, both named as in the library.
#[pyclass(frozen, module = "tagwire._native")]
pub struct Reducer(pub collective::Reducer);

#[pymethods]
impl Reducer {
    #[new]
    fn new(element: &str, reduction: &str) -> PyResult<Self> {
        collective::Reducer::new(named(Type::ALL, element)?, named(Reduction::ALL, reduction)?)
            .map(Self)
            .map_err(|error| PyValueError::new_err(format!("tagwire: {error}")))
    }
}

fn named<T: std::fmt::Debug>(all: impl IntoIterator<Item = T>, name: &str) -> PyResult<T> {
    all.into_iter()
        .find(|value| format!("{value:?}") == name)
        .ok_or_else(|| PyValueError::new_err(format!("tagwire has nothing named {name}")))
}
