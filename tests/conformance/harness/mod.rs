//! What the tests share: fabrics, nodes, guarded memory, child processes and deadlines.

mod child;
mod fabric;
mod memory;
mod node;
mod one_sided;

use std::{
    panic,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

pub use child::*;
pub use fabric::*;
pub use macro_rules_attribute::apply;
pub use memory::*;
pub use node::*;
pub use one_sided::*;
pub use tagwire::{
    Access, Address, Buffer, Completion, Endpoint, ErrorKind, Filter, Flags, Key, Kind, Level,
    Options, Peer, Posted, Received, Source, Tag, Target, limits,
};

/// The limit on any one wait. Only a failing test comes near it.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// The tag and the filter for tests that need only one.
pub const TAG: Tag = Tag::bits(7);
pub const ANY: Filter = Filter::new(TAG);

/// Every provider sends a message this long only once its receive is known.
pub const LARGE: usize = (2 << 20) + 3;

/// A length for each way that a message travels: in a header's cache line, in one frame, in
/// several frames at once, and by rendezvous.
pub const SIZES: [usize; 7] = [0, 8, 300, 4096, 9_001, 70_001, LARGE];

macro_rules! instantiate {
    ($(#[$doc:meta])* fn $name:ident $parameters:tt $body:block
     $($test:ident: $fabric:ident),* $(; $($rdma_test:ident: $rdma:ident),*)?) => {
        $(#[$doc])*
        fn $name $parameters $body

        mod $name {
            use crate::harness::{Fabric, under_deadline};
            $(
                #[test]
                fn $test() {
                    let path = concat!(module_path!(), "::", stringify!($test));
                    under_deadline(path, || super::$name(Fabric::$fabric));
                }
            )*
            $($(
                #[test]
                #[ignore = "it needs a device, such as the Soft-RoCE of tests/rdma"]
                fn $rdma_test() {
                    let path = concat!(module_path!(), "::", stringify!($rdma_test));
                    under_deadline(path, || super::$name(Fabric::$rdma));
                }
            )*)?
        }
    };
}

macro_rules! with_rdma {
    ($($test:tt)*) => {
        instantiate!($($test)*, ofi_tcp: OfiTcp, ofi_sockets: OfiSockets, ofi_shm: OfiShm;
            verbs: Verbs, rdmacm: Rdmacm, verbs_rails: VerbsRails, verbs_ud: VerbsUd,
            ofi_named: OfiNamed);
    };
}

macro_rules! everywhere {
    ($($test:tt)*) => {
        with_rdma!($($test)* on_self: Own, shm: Shm, tcp: Tcp, udp: Udp, mixed: Mixed, sim: Sim);
    };
}

/// For tests that need distinct endpoints.
macro_rules! between_endpoints {
    ($($test:tt)*) => { with_rdma!($($test)* shm: Shm, tcp: Tcp, udp: Udp, mixed: Mixed, sim: Sim); };
}

/// For tests that need threads, descriptors or real time.
macro_rules! in_real_time {
    ($($test:tt)*) => { with_rdma!($($test)* on_self: Own, shm: Shm, tcp: Tcp, udp: Udp, mixed: Mixed); };
}

/// For tests that need both.
macro_rules! over_real_links {
    ($($test:tt)*) => { with_rdma!($($test)* shm: Shm, tcp: Tcp, udp: Udp, mixed: Mixed); };
}

/// libfabric's shm is left out: a process that is killed or stopped can keep a lock in its peers'
/// memory, and leaves its file behind.
macro_rules! between_processes {
    ($($test:tt)*) => {
        instantiate!($($test)* shm: Shm, tcp: Tcp, udp: Udp, ofi_tcp: OfiTcp, ofi_sockets: OfiSockets;
            verbs: Verbs, rdmacm: Rdmacm, verbs_rails: VerbsRails, verbs_ud: VerbsUd,
            ofi_named: OfiNamed);
    };
}

/// For tests whose processes all run to their end.
macro_rules! between_survivors {
    ($($test:tt)*) => { with_rdma!($($test)* shm: Shm, tcp: Tcp, udp: Udp); };
}

macro_rules! over_rdma {
    ($($test:tt)*) => { instantiate!($($test)*; verbs: Verbs, rdmacm: Rdmacm); };
}

macro_rules! over_sockets {
    ($($test:tt)*) => { instantiate!($($test)* tcp: Tcp, udp: Udp); };
}

macro_rules! over_networks {
    ($($test:tt)*) => { instantiate!($($test)* tcp: Tcp, udp: Udp, switched: Switched); };
}

macro_rules! without_adapters {
    ($($test:tt)*) => { instantiate!($($test)* shm: Shm, tcp: Tcp, udp: Udp); };
}

macro_rules! over_shm {
    ($($test:tt)*) => { instantiate!($($test)* shm: Shm); };
}

macro_rules! over_udp {
    ($($test:tt)*) => { instantiate!($($test)* udp: Udp); };
}

macro_rules! switching {
    ($($test:tt)*) => { instantiate!($($test)* switched: Switched); };
}

macro_rules! simulated {
    ($($test:tt)*) => { instantiate!($($test)* sim: Sim); };
}

/// Runs a test on a thread named after it, and fails it if it hangs inside a call.
pub fn under_deadline(path: &str, test: impl FnOnce() + Send + 'static) {
    within(PATIENCE * 6 * seeds().div_ceil(DEFAULT_SEEDS) as u32, path, test);
}

pub fn within(limit: Duration, path: &str, test: impl FnOnce() + Send + 'static) {
    let (_, name) = path.split_once("::").unwrap();
    let (running, ended) = mpsc::channel::<()>();
    let run = move || {
        let _running = running;
        test()
    };
    let thread = thread::Builder::new().name(name.into()).spawn(run).unwrap();
    assert_ne!(ended.recv_timeout(limit), Err(RecvTimeoutError::Timeout), "the test hung");
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
}

const DEFAULT_SEEDS: u64 = 200;

/// How many seeds each randomised simulation tries: `SIM_SEEDS`, if it is set.
pub fn seeds() -> u64 {
    std::env::var("SIM_SEEDS").map_or(DEFAULT_SEEDS, |count| count.parse().expect("SIM_SEEDS"))
}

/// Repeats `attempt` until it yields, and calls no endpoint itself.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    for round in 0u64.. {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        if round % 64 == 63 {
            thread::yield_now();
        }
    }
    unreachable!()
}

/// Where the endpoint listens for TCP and UDP.
pub fn port_of(address: &Address) -> u16 {
    let words = format!("{address:?}");
    words.split("port ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

/// The kind of a call's error.
#[track_caller]
pub fn refusal<T>(result: tagwire::Result<T>) -> ErrorKind {
    result.err().expect("the call should have failed").kind()
}

/// Blocks on an endpoint that has one operation pending, and returns its entry.
#[track_caller]
pub fn await_entry(endpoint: &Endpoint) -> Completion {
    let mut entries = Vec::new();
    endpoint.wait(Some(PATIENCE), |entry| entries.push(entry));
    assert_eq!(entries.len(), 1, "{entries:?}");
    entries[0]
}

/// Sends `bytes` and blocks until that completes.
#[track_caller]
pub fn send_blocking(endpoint: &Endpoint, to: Peer, bytes: &[u8]) {
    unsafe { endpoint.send(to, 0, TAG, bytes.into(), Options::default()) }.unwrap();
    let entry = await_entry(endpoint);
    assert_eq!(entry.error, None, "{:?}", endpoint.explain(&entry));
}

/// Blocks until a message of up to `len` bytes is received.
#[track_caller]
pub fn recv_blocking(endpoint: &Endpoint, filter: Filter, len: usize) -> Vec<u8> {
    let mut bytes = blank(len);
    unsafe { endpoint.recv(filter, bytes.as_mut_slice().into(), Options::default()) }.unwrap();
    let entry = await_entry(endpoint);
    assert_eq!(entry.error, None, "{:?}", endpoint.explain(&entry));
    bytes.truncate(entry.len);
    bytes
}
