//! The NCCL plug-in and the libfabric provider, which are one library under two names.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::carried::OTHER_HOSTS;
use super::unpack::{self, Names};
use crate::settings::Variables;

const NCCL: Names = Names { file: "libnccl-net-tagwire.so", aliases: &[] };
pub const PROVIDER: Names = Names { file: "libtagwire-fi.so", aliases: &[] };

/// Unpacks the NCCL plug-in in `folder`, and returns the variables that force it on NCCL.
pub fn nccl(folder: &Path) -> Result<Variables> {
    let library = unpack(folder, NCCL)?;
    // Without NCCL_NET, a plug-in that does not load is passed over in silence.
    Ok([("NCCL_NET_PLUGIN".into(), library.into()), ("NCCL_NET".into(), "tagwire".into())].into())
}

/// The same for the libfabric provider.
pub fn libfabric(folder: &Path) -> Result<Variables> {
    unpack(folder, PROVIDER)?;
    let theirs = env::var_os("FI_PROVIDER_PATH").unwrap_or_default();
    let theirs = env::split_paths(&theirs).filter(|it| it != folder && it != Path::new(""));
    // Theirs stay first, since a leading @ or + there says how the whole list is read.
    let path = env::join_paths(theirs.chain([folder.to_owned()])).with_context(|| {
        format!(
            "libfabric cannot search {}; set XDG_CACHE_HOME to another folder",
            folder.display()
        )
    })?;
    Ok([("FI_PROVIDER".into(), "tagwire".into()), ("FI_PROVIDER_PATH".into(), path)].into())
}

fn unpack(folder: &Path, names: Names) -> Result<PathBuf> {
    ensure!(!OTHER_HOSTS.is_empty(), "{} is built only for Linux", names.file);
    unpack::unpack(OTHER_HOSTS, folder, names)?;
    Ok(folder.join(names.file))
}
