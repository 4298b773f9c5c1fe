//! What dials and accepted connections both need.

use std::{sync::Arc, time::Duration};

use mio::{Poll, Registry};

use super::handshake::{Identity, Nonce};
use crate::{error::Result, mac};

pub(super) struct Office {
    pub poll: Poll,
    pub me: Arc<Identity>,
    pub timeout: Duration,
    seed: [u8; 32],
    nonces: u64,
}

impl Office {
    pub fn new(poll: Poll, me: Arc<Identity>, timeout: Duration) -> Result<Self> {
        Ok(Self { poll, me, timeout, seed: mac::random()?, nonces: 0 })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub fn nonce(&mut self) -> Nonce {
        self.nonces += 1;
        mac::sign(&self.seed, &[&self.nonces.to_le_bytes()])
    }
}
