//! What only a provider with RDMA does.

use rustix::{
    process::{Resource, Rlimit, Uid, setrlimit},
    thread::set_thread_uid,
};

use crate::harness::*;

fn rdma_operations(node: &Node) -> u64 {
    node.endpoint.stats().iter().map(|traffic| traffic.rdma).sum()
}

/// Root may lock any amount, so this thread and those that it starts become someone else.
fn limit_locked_memory(bytes: u64) {
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
    if rustix::process::geteuid().is_root() {
        set_thread_uid(Uid::from_raw(65534)).unwrap();
    }
}

#[apply(over_rdma)]
fn long_sends_puts_and_gets_move_by_rdma_from_first_contact_on(on: Fabric) {
    // The last takes two loans.
    for (len, operations) in [(9_001, 0), (200_000, 1), (17 << 20, 2)] {
        let [a, b] = on.nodes();
        let bytes = payload(len, len);
        let sent = a.send(&b, TAG, &bytes);
        b.recv(ANY, len).holds(&bytes);
        sent.ok();
        assert_eq!(rdma_operations(&a), operations);
        let window = b.window(Backing::Registered, READ_WRITE, &blank(len));
        a.put(a.target(&window, 0), &bytes).ok();
        assert_bytes(&window.read(), &bytes);
        assert_eq!(rdma_operations(&a), 2 * operations);
        a.get(a.target(&window, 0), len).holds(&bytes);
        assert_eq!(rdma_operations(&a), 3 * operations);
    }
}

#[apply(over_rdma)]
fn too_little_locked_memory_for_the_provider_is_named(on: Fabric) {
    isolated(|| {
        limit_locked_memory(64 << 10);
        let error = on.builder().build().expect_err("it cannot open").to_string();
        assert!(error.contains("limited to 64 KiB") && error.contains("ulimit -l"), "{error}");
    });
}

#[apply(over_rdma)]
fn a_buffer_too_long_to_lock_goes_in_frames(on: Fabric) {
    isolated(|| {
        limit_locked_memory(4 << 20);
        let [a, b] = on.nodes();
        let bytes = payload(1, 4 << 20);
        let window = b.window(Backing::Registered, READ_WRITE, &blank(bytes.len()));
        a.put(a.target(&window, 0), &bytes).ok();
        a.get(a.target(&window, 0), bytes.len()).holds(&bytes);
        assert_eq!(rdma_operations(&a), 0);
    });
}
