//! torchrun's variables. Ranks meet at `MASTER_ADDR:MASTER_PORT`: in the store that torchrun's
//! agent keeps there or, with no agent, at a hub that rank 0 opens until all have joined.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    thread,
    time::Duration,
};

use super::{
    Place,
    detect::{parsed, variable},
    hub::{self, Hub},
    wire::{Deadline, MAX_VALUE, Wire},
};
use crate::error::{Error, Result};

// c10d's TCPStore: a query is its code, then arguments in the host's byte order.
const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const ADD: u8 = 4;
const WAIT: u8 = 6;
const MAGIC: u32 = 0x3C85_F7CE;

pub(super) fn all_gather(place: Place, value: &[u8], deadline: Deadline) -> Result<Vec<Vec<u8>>> {
    let (host, port): (String, u16) = (parsed("MASTER_ADDR")?, parsed("MASTER_PORT")?);
    let host = host.trim_matches(['[', ']']);
    if variable("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|v| v.eq_ignore_ascii_case("true")) {
        return through_store(Wire::dial(host, port, deadline)?, place, value, deadline);
    }
    if place.rank != 0 {
        return hub::all_gather(Wire::dial(host, port, deadline)?, place, value);
    }
    let mut hub = Hub::new(place.size);
    hub.record(0, place.size, value.to_vec())?;
    hub.serve(Some(listen(host, port)?), Some(deadline))
}

/// Listens on loopback alone if that is what the ranks dial. Otherwise the name may stand for a
/// different address here than elsewhere, so any will do.
fn listen(host: &str, port: u16) -> Result<TcpListener> {
    let listener = match host.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => TcpListener::bind((address, port)),
        _ if host.eq_ignore_ascii_case("localhost") => {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        }
        _ => {
            let any: [IpAddr; 2] = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
            TcpListener::bind(&any.map(|address| (address, port).into())[..])
        }
    };
    listener.map_err(|why| Error::system(&format!("listen on MASTER_PORT={port}"), why))
}

/// The store outlives restarts, and agents do not agree on how many there have been. So rank 0
/// opens a new round each time, and closes it once every rank is in. An earlier round cannot
/// mislead: a rank finds itself in it already, or else that round is never closed.
pub(super) fn through_store(
    wire: Wire,
    place: Place,
    value: &[u8],
    deadline: Deadline,
) -> Result<Vec<Vec<u8>>> {
    let mut store = Store(wire);
    store.0.write(&[&[VALIDATE][..], &MAGIC.to_ne_bytes()].concat())?;
    let rounds = format!("/tagwire/{}", variable("TORCHELASTIC_RUN_ID").unwrap_or_default());
    let mut entered = None;
    let mut pause = Duration::from_millis(1);
    let round = loop {
        let latest = format!("{rounds}/{}", store.add(&rounds, (place.rank == 0).into())?);
        if let Some(round) = entered.clone()
            && store.add(&format!("{round}/closed"), 0)? > 0
        {
            break round;
        }
        if store.add(&format!("{latest}/visits/{}", place.rank), 1)? == 1 {
            store.query(SET, &format!("{latest}/{}", place.rank), &counted(value))?;
            entered = Some(latest.clone());
        }
        if place.rank == 0 {
            break latest;
        }
        thread::sleep(pause.min(deadline.left().unwrap_or_default()));
        pause = (2 * pause).min(Duration::from_millis(100));
    };
    let values = (0..place.size).map(|rank| store.get(&format!("{round}/{rank}")));
    let values = values.collect::<Result<_>>()?;
    store.add(&format!("{round}/closed"), 1)?;
    Ok(values)
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}

struct Store(Wire);

impl Store {
    fn query(&mut self, code: u8, key: &str, rest: &[u8]) -> Result<()> {
        self.0.write(&[&[code][..], &counted(key.as_bytes()), rest].concat())
    }

    fn number(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.0.read(&mut bytes).map(|()| u64::from_ne_bytes(bytes))
    }

    /// Adds to a counter that starts at 0, and returns the sum.
    fn add(&mut self, key: &str, amount: u64) -> Result<u64> {
        self.query(ADD, key, &amount.to_ne_bytes())?;
        self.number()
    }

    /// Waits for the key to be set.
    fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        self.0.write(&[&[WAIT][..], &1u64.to_ne_bytes(), &counted(key.as_bytes())].concat())?;
        self.0.read(&mut [0])?;
        self.query(GET, key, &[])?;
        let len = self.number()?;
        if len > MAX_VALUE as u64 {
            return Err(self.0.unexpected(&format!("a value of {len} bytes")));
        }
        let mut value = vec![0; len as usize];
        self.0.read(&mut value).map(|()| value)
    }
}
