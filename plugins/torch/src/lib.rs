//! `tagwire._native`: a group's calls on raw addresses, made without the GIL.
//!
//! The module is private to the Python package, which vouches for every address that it passes.

mod arguments;
mod group;
mod message;

use pyo3::prelude::*;
// This library is also the package's NCCL plug-in.
use tagwire_nccl as _;

pyo3::import_exception!(torch.distributed, DistBackendError);

fn raise(error: tagwire::Error) -> PyErr {
    DistBackendError::new_err(format!("tagwire: {error}"))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{arguments::Reducer, group::Group, message::Message};
}
