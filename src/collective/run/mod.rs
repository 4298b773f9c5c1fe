//! Carrying out steps.
//!
//! A rank that has failed still takes every step, or others would wait for it. It sends the news
//! in place of its data and drops what it receives, so the failure reaches whoever depends on it.

mod meetings;
mod shortcut;
mod state;
mod steps;

pub(super) use self::{state::Run, steps::Halt};
