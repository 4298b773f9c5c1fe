//! The providers' fuzzing scripts, and the two parties that they set against each other.

use std::sync::Arc;

use arbitrary::Arbitrary;

#[cfg(target_os = "linux")]
pub use super::shm::fuzz::Script as Rings;
use super::sockets::Identity;
pub use super::{
    reliable::fuzz::Script as Datagrams, sockets::fuzz::Script as Admission,
    tcp::fuzz::Script as Stream,
};
use crate::address::Address;

#[derive(Arbitrary, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Peers,
    /// Each knows all of the other's address but the token.
    Strangers,
    OtherJobs,
}

pub(super) struct Party {
    pub me: Arc<Identity>,
    /// What it takes for the other's address.
    pub other: Address,
}

impl Standing {
    pub(super) fn parties(self) -> [Party; 2] {
        let addresses = [(); 2].map(|()| Address::random().unwrap());
        [0, 1].map(|side| {
            let job_key = (self == Self::OtherJobs).then(|| vec![side as u8]);
            let other = match &addresses[1 - side] {
                other if self == Self::Strangers => Address::new(other.id(), [0; 16]),
                other => other.clone(),
            };
            Party { me: Arc::new(Identity { address: addresses[side].clone(), job_key }), other }
        })
    }
}
