//! What dials and accepted connections both need.

use std::{sync::Arc, time::Duration};

use mio::{Poll, Registry};

use super::handshake::{Identity, Nonces};
use crate::error::Result;

pub(super) struct Office {
    pub poll: Poll,
    pub me: Arc<Identity>,
    pub timeout: Duration,
    pub nonces: Nonces,
}

impl Office {
    pub fn new(poll: Poll, me: Arc<Identity>, timeout: Duration) -> Result<Self> {
        Ok(Self { poll, me, timeout, nonces: Nonces::new()? })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }
}
