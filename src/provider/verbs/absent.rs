//! Stands in for the `verbs` providers in a build without them.

use std::sync::Arc;

use super::{reliable::Reliable, sockets::Identity, survey::RdmaSurvey, udp::Udp};
use crate::{
    address::Address,
    error::{Error, ErrorKind, Result},
    settings::Settings,
};

fn absent<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "it needs Linux and the cargo feature `verbs`"))
}

pub(crate) enum Ports {}

impl Ports {
    pub fn open(_settings: &Settings) -> Result<Self> {
        absent()
    }

    pub fn advertise(&self, _address: Address) -> Address {
        match *self {}
    }

    pub fn serve(self, _me: Arc<Identity>, _settings: &Settings) -> Result<(!, String)> {
        match self {}
    }
}

/// Only ever named, so any carrier will do.
type Unused = Udp;

pub(crate) enum Datagrams {}

impl Datagrams {
    pub fn open(_settings: &Settings) -> Result<Self> {
        absent()
    }

    pub fn advertise(&self, _address: Address) -> Address {
        match *self {}
    }

    pub fn serve(
        self,
        _wrap: impl FnOnce(Unused) -> Result<Reliable<Unused>>,
    ) -> Result<(!, String)> {
        match self {}
    }
}

pub(super) fn survey(_settings: &Settings) -> RdmaSurvey {
    RdmaSurvey { built: false, hardware: false, library: absent(), ports: absent() }
}
