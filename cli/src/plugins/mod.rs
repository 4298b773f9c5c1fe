//! The plug-in libraries that the command carries, and getting them to where hosts load them.

pub mod cache;
pub mod carried;
pub mod other_hosts;
pub mod remote;
pub mod unpack;
