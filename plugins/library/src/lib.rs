//! One library for the hosts that need nothing linked in. Each finds it under a name of its own.

// Found through `libnccl-net-tagwire.so`.
use tagwire_nccl as _;

/// Found through `libtagwire-fi.so`.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut tagwire_libfabric::Provider {
    tagwire_libfabric::provider()
}
