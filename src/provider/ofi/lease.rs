//! The process's one libfabric endpoint, which its tagwire endpoints share.
//!
//! Adapters have few hardware contexts, and PSM allows a process only one that receives.

use std::{process, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use super::{choice, port::Port, station::Station};
use crate::{
    error::{Error, ErrorKind, Result},
    provider::tcp::Interfaces,
};

/// What decides the choice of a port. A forked child needs its own.
#[derive(PartialEq)]
struct Wish {
    process: u32,
    location: Option<u64>,
    providers: Vec<String>,
    ips: Vec<ipnet::IpNet>,
}

type Shared = Arc<Mutex<Station>>;

/// Stations open and close under this lock, as PSM cannot do one during the other.
static OPEN: Mutex<Vec<(Wish, Shared)>> = Mutex::new(Vec::new());

/// Keeps a station open. It is `None` only while it is dropped.
pub struct Lease(Option<Shared>);

impl Lease {
    pub fn new(providers: Vec<String>, interfaces: &Interfaces) -> Result<Self> {
        let ips = interfaces.chosen().map(|interface| interface.net).collect();
        let wish = Wish { process: process::id(), location: interfaces.location, providers, ips };
        let mut open = OPEN.lock();
        if let Some((_, station)) = open.iter().find(|(other, _)| *other == wish) {
            return Ok(Self(Some(station.clone())));
        }
        let offer = choice::choose(&wish.providers, interfaces)?;
        let what = format!("cannot open libfabric's {} on {}", offer.provider(), offer.domain());
        let station = Port::open(offer)
            .and_then(Station::new)
            .map_err(|cause| Error::new(ErrorKind::System, format!("{what}: {cause}")))?;
        let station = Arc::new(Mutex::new(station));
        open.push((wish, station.clone()));
        Ok(Self(Some(station)))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Station> {
        self.0.as_ref().expect("it has not been dropped").lock()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut open = OPEN.lock();
        self.0 = None;
        open.retain(|(_, station)| Arc::strong_count(station) > 1);
    }
}
