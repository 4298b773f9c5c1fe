//! Putting tagwire into a stock Open MPI 4.1.

pub mod cache;
pub mod command_line;
mod components;
pub mod environment;
pub mod hosts;
pub mod plugin;
