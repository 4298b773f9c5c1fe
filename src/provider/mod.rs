//! Providers move frames between endpoints.

pub(crate) mod contract;
mod discovery;
mod framing;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod loopback;
mod numa;
mod ofi;
mod pool;
mod reliable;
mod set;
#[cfg(target_os = "linux")]
mod shm;
#[cfg(feature = "sim")]
pub mod sim;
mod slowness;
mod sockets;
#[cfg(all(test, target_os = "linux"))]
mod strangers;
mod survey;
mod tcp;
mod udp;
#[cfg_attr(not(all(feature = "verbs", target_os = "linux")), path = "verbs/absent.rs")]
mod verbs;

pub use discovery::{Abilities, ProviderInfo, providers};
pub use survey::{PortState, RdmaPort, RdmaSurvey};
pub(crate) use {
    discovery::{Opened, Request},
    set::{Class, Link, Providers},
};

/// Looks at what the `verbs` providers need, without opening them.
pub fn rdma_survey(settings: &crate::settings::Settings) -> RdmaSurvey {
    verbs::survey(settings)
}
