//! Putting tagwire into a stock Open MPI.

pub mod builds;
mod command_line;
pub mod compile;
pub mod components;
mod environment;
mod headers;
mod hosts;
mod installation;
mod route;

pub use environment::check_variables;
pub use installation::{Installation, SEARCH_PATH};
pub use route::Route;
