//! Which libfabric provider to use, if any, and on which of its domains.

use std::path::Path;

use super::library::{Library, Offer};
use crate::{
    error::{Error, ErrorKind, Result},
    provider::tcp::Interfaces,
    settings::Settings,
};

/// A file that shows such hardware, and a provider that drives it; the preferred ones first.
const HARDWARE: [(&str, &str); 6] = [
    ("/sys/class/cxi/cxi0", "cxi"),
    ("/sys/module/efa", "efa"),
    ("/dev/hfi1_0", "psm2"),
    ("/dev/hfi1_0", "opx"),
    ("/dev/ipath", "psm"),
    // The kernel's half of PSM3, which Intel's Ethernet Fabric Suite installs.
    ("/dev/rv", "psm3"),
];

/// The providers to try, in order. This loads nothing.
pub fn candidates(settings: &Settings) -> Result<Vec<String>> {
    if let Some(named) = &settings.ofi {
        return Ok(vec![named.clone()]);
    }
    let present = HARDWARE.iter().filter(|(file, _)| Path::new(file).exists());
    let present: Vec<_> = present.map(|&(_, provider)| provider.into()).collect();
    if present.is_empty() {
        let why = "this host has no PSM, Omni-Path, EFA or Slingshot adapter, and TAGWIRE_OFI \
                   names no other libfabric provider";
        return Err(Error::new(ErrorKind::Unsupported, why));
    }
    Ok(present)
}

/// The first candidate's best offer among those that `TAGWIRE_IFACE` allows.
pub fn choose(candidates: &[String], interfaces: &Interfaces) -> Result<Offer> {
    let library = Library::get()?;
    // Lower is better. Loopback leads to no other host.
    let rank = |offer: &Offer| match offer.ip() {
        Some(ip) => {
            let place = interfaces.chosen().position(|own| own.net.addr() == ip)?;
            Some((ip.is_loopback(), place))
        }
        None => Some((true, usize::MAX)),
    };
    let best = |provider: &String| {
        let ranked = library.offers(provider).into_iter().filter_map(|it| Some((rank(&it)?, it)));
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, offer)| offer)
    };
    candidates.iter().find_map(best).ok_or_else(|| {
        let (version, names) = (library.version(), candidates.join(" or "));
        let why = format!(
            "cannot find a reliable-datagram endpoint of {names} in libfabric {}.{}, on an \
             interface in use (see `fi_info -t FI_EP_RDM`, and check TAGWIRE_OFI, TAGWIRE_IFACE and FI_PROVIDER)",
            version >> 16,
            version & 0xFFFF
        );
        Error::new(ErrorKind::System, why)
    })
}
