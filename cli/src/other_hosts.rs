//! Putting tagwire into hosts other than Open MPI. One library serves them, under several names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::ompi::plugin;
use crate::settings::Variables;

/// Unpacks the NCCL plug-in in `folder`, and returns the variables that force it on NCCL.
pub fn nccl(folder: &Path) -> Result<Variables> {
    let library = unpack(folder, "libnccl-net-tagwire.so")?;
    // Without NCCL_NET, a plug-in that does not load is passed over in silence.
    Ok([("NCCL_NET_PLUGIN".into(), library.into()), ("NCCL_NET".into(), "tagwire".into())].into())
}

fn unpack(folder: &Path, name: &str) -> Result<PathBuf> {
    static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/other-hosts.so"));
    ensure!(!LIBRARY.is_empty(), "{name} is built only for Linux");
    plugin::write_library(LIBRARY, folder, name)
        .with_context(|| format!("cannot unpack {name} in {}", folder.display()))?;
    Ok(folder.join(name))
}
