//! What only `ofi` has to get right: when it runs, and how it fails.

use std::{env, fs, process::Command};

use tagwire::Settings;

use crate::{harness::*, processes::namespaces_allowed};

fn mapped(name: &str) -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().filter(|it| it.contains(name)).count()
}

fn over(providers: &str, ofi: &str) -> Endpoint {
    builder(providers, &[("TAGWIRE_OFI", ofi), ("TAGWIRE_TIMEOUT", "1s")]).build().unwrap()
}

/// Why a send to `address` fails.
fn failure(from: &Endpoint, address: &Address) -> String {
    from.inject(from.insert(address).unwrap(), 0, TAG, b"x", Options::default()).unwrap();
    let entry = await_entry(from);
    assert_eq!(entry.error, Some(ErrorKind::PeerLost));
    from.explain(&entry).unwrap_err().to_string()
}

#[test]
fn libfabric_is_loaded_only_when_it_is_used_and_takes_no_signals() {
    under_deadline("::ofi::libfabric_is_loaded_only_when_it_is_used_and_takes_no_signals", || {
        isolated(|| {
            let handler = |signal| unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            };
            let before = [libc::SIGSEGV, libc::SIGINT, libc::SIGTERM].map(handler);
            let mut settings = Settings::default();
            settings.set("TAGWIRE_IFACE", "lo").unwrap();
            let found = tagwire::providers(&settings).unwrap();
            let ofi = found.iter().find(|provider| provider.name == "ofi").unwrap();
            let lacks_hardware = ofi.rejected.as_ref().is_some_and(|why| why.contains("adapter"));
            assert_eq!(mapped("libfabric") == 0, lacks_hardware, "{ofi:?}");
            drop(over("ofi", "tcp"));
            assert!(mapped("libfabric") > 0);
            assert_eq!([libc::SIGSEGV, libc::SIGINT, libc::SIGTERM].map(handler), before);
        })
    });
}

#[test]
fn the_endpoints_of_a_process_share_one_of_libfabric() {
    under_deadline("::ofi::the_endpoints_of_a_process_share_one_of_libfabric", || {
        isolated(|| {
            // Each endpoint of libfabric's shm maps a file.
            let endpoints = [(); 3].map(|()| over("ofi", "shm"));
            assert_eq!(mapped("/dev/shm/tagwire-"), 1);
            drop(endpoints);
            assert_eq!(mapped("/dev/shm/tagwire-"), 0);
        })
    });
}

#[test]
fn a_provider_that_is_named_must_exist_and_be_another() {
    let error = builder("all", &[("TAGWIRE_OFI", "pigeon")]).build().unwrap_err().to_string();
    assert!(error.contains("pigeon") && error.contains("fi_info"), "{error}");
    for own in ["tagwire", " TagWire", "tagwire;ofi_rxm", "^tcp", "tcp,tagwire"] {
        assert_eq!(refusal(Settings::default().set("TAGWIRE_OFI", own)), ErrorKind::Invalid);
    }
}

#[test]
fn peers_on_unlike_providers_are_told_so_or_take_another_route() {
    let [a, b] = ["tcp", "shm"].map(|ofi| over("ofi", ofi));
    let why = failure(&a, b.address());
    assert!(why.contains("libfabric's shm") && why.contains("TAGWIRE_OFI"), "{why}");

    let [a, b] = ["tcp", "shm"].map(|ofi| over("ofi,tcp", ofi));
    send_blocking(&a, a.insert(b.address()).unwrap(), b"x");
    assert_eq!(recv_blocking(&b, ANY, 1), b"x");
    assert_eq!(a.stats().iter().map(|traffic| traffic.provider).collect::<Vec<_>>(), ["tcp"]);
}

#[test]
fn a_running_peer_that_the_fabric_does_not_reach_is_reported() {
    under_deadline("::ofi::a_running_peer_that_the_fabric_does_not_reach_is_reported", || {
        role(|_: String| {
            let endpoint = over("ofi", "shm");
            say(endpoint.address());
            stay()
        });
        // With a /dev/shm of its own, only the child's sockets lead to it.
        let unshare = || {
            let mut command = Command::new("unshare");
            command.args(["--user", "--map-root-user", "--mount"]);
            command
        };
        if namespaces_allowed(unshare()) {
            let mut command = unshare();
            command.args(["sh", "-c", r#"mount -t tmpfs none /dev/shm && exec "$@""#, "sh"]);
            command.arg(env::current_exe().unwrap());
            let child = Child::start_with(command, "");
            let why = failure(&over("ofi", "shm"), &child.hear());
            assert!(why.contains("has carried nothing to it"), "{why}");
        }
    });
}
