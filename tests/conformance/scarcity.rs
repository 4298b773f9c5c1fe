//! Systems that deny or run short of what a provider would use.

use std::{env, fs::File, process::Command};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire::{Abilities, ProviderName};

use crate::{harness::*, processes::namespaces_allowed};

fn lower(resource: Resource, limit: u64) {
    setrlimit(resource, Rlimit { current: Some(limit), ..getrlimit(resource) }).unwrap();
}

/// Moves a large message, put and get from `a` to `b`.
fn transfer_in_bulk(a: &Node, b: &Node) {
    let sent = a.send(b, TAG, &payload(1, LARGE));
    b.recv(ANY, LARGE).holds(&payload(1, LARGE));
    sent.ok();
    let window = b.window(Backing::Registered, READ_WRITE, &blank(LARGE));
    a.put(a.target(&window, 0), &payload(2, LARGE)).ok();
    a.get(a.target(&window, 0), LARGE).holds(&payload(2, LARGE));
}

#[apply(over_shm)]
fn an_impossible_request_names_each_provider_and_why_it_falls_short(_on: Fabric) {
    let refusal = |builder: tagwire::Builder| builder.build().unwrap_err().to_string();
    let why = refusal(builder("shm", &[]).requiring(Abilities::REMOTE));
    assert!(why.contains("shm: it lacks REMOTE"), "{why}");
    assert!(why.contains("tcp: TAGWIRE_PROVIDERS leaves it out"), "{why}");
    assert!(ProviderName::ALL.iter().all(|name| why.contains(&format!("{name}: "))), "{why}");

    let why = refusal(builder("verbs", &[("TAGWIRE_VERBS_DEVICES", "absent0")]));
    assert!(why.starts_with("provider verbs: "), "{why}");
    let why = refusal(builder("tcp", &[("TAGWIRE_IFACE", "absent0")]));
    assert!(why.starts_with("provider tcp: ") && why.contains("TAGWIRE_IFACE"), "{why}");
    let why = tagwire::Settings::default().set("TAGWIRE_PROVIDERS", "psm2").unwrap_err();
    assert!(ProviderName::ALL.iter().all(|name| why.to_string().contains(name.as_str())), "{why}");
}

/// Makes this thread's calls to reach into other processes fail, and those of its future threads.
fn deny_cross_memory_attach() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_ptrace] {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1));
        steps.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    assert_eq!(
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) },
        0
    );
    let nothing = std::ptr::null();
    assert_eq!(unsafe { libc::process_vm_readv(libc::getpid(), nothing, 0, nothing, 0, 0) }, -1);
}

#[apply(over_shm)]
fn large_transfers_need_no_cross_memory_attach(on: Fabric) {
    isolated(|| {
        deny_cross_memory_attach();
        let [a, b] = on.nodes();
        transfer_in_bulk(&a, &b);
    });
}

#[apply(over_shm)]
fn a_tiny_dev_shm_limits_nothing(on: Fabric) {
    role(|_: String| {
        let mount = ["-t", "tmpfs", "-o", "size=4k", "tmpfs", "/dev/shm"];
        assert!(Command::new("mount").args(mount).status().unwrap().success());
        let [a, b] = on.nodes();
        transfer_in_bulk(&a, &b);
        let window = b.window(Backing::Allocated, READ_WRITE, &payload(3, LARGE));
        a.get(a.target(&window, 0), LARGE).holds(&payload(3, LARGE));
    });
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]);
        command
    };
    if namespaces_allowed(unshare()) {
        let mut command = unshare();
        command.arg(env::current_exe().unwrap());
        Child::start_with(command, "").succeeds();
    }
}

#[apply(over_shm)]
fn shared_memory_that_cannot_be_had_is_named_with_its_size_or_done_without(on: Fabric) {
    isolated(|| {
        lower(Resource::Fsize, 1 << 20);
        let why = on.builder().build().unwrap_err().to_string();
        assert!(why.contains("bytes of shared memory") && why.contains("ulimit -f"), "{why}");
        let world = Fabric::Tcp.world();
        let [a, b] = [(); 2].map(|()| world.node_with(&[("TAGWIRE_PROVIDERS", "all")], |it| it));
        transfer_in_bulk(&a, &b);
        let why = a.endpoint.allocate(2 << 20, READ_WRITE).unwrap_err().to_string();
        assert!(why.contains("bytes of shared memory"), "{why}");
    });
}

/// With two to spare, `shm` accepts and offers its own ring, but cannot take the sender's.
#[apply(without_adapters)]
fn a_first_send_to_a_peer_short_of_descriptors_arrives_or_fails_visibly(on: Fabric) {
    role(|argument: String| {
        let (spare, friend) = argument.split_once(' ').unwrap();
        let endpoint = on.builder().build().unwrap();
        let friend = endpoint.insert(&friend.parse().unwrap()).unwrap();
        send_blocking(&endpoint, friend, b"hello");
        lower(Resource::Nofile, 100);
        let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/").ok()).collect();
        hoard.truncate(hoard.len() - spare.parse::<usize>().unwrap());
        say(endpoint.address());
        recv_blocking(&endpoint, ANY.group(1), 0);
        drop(hoard);
        send_blocking(&endpoint, friend, b"freed");
        say(String::from_utf8(recv_blocking(&endpoint, ANY, 5)).unwrap());
        stay();
    });
    for spare in 0..if on == Fabric::Shm { 5 } else { 1 } {
        let [a, friend] = on.nodes();
        let child = Child::start(format!("{spare} {}", friend.address()));
        let address: Address = child.hear();
        let first = a.endpoint.explain(&a.send(&address, TAG, b"first").wait());
        if let Err(why) = &first {
            assert!(why.to_string().contains("open files"), "{why}");
        }
        friend.send_with(&address, 1, TAG, b"", Options::default()).ok();
        [b"hello", b"freed"].iter().for_each(|word| _ = friend.recv(ANY, 5).holds(*word));
        a.send(&address, TAG, b"again").ok();
        assert_eq!(child.hear::<String>(), if first.is_ok() { "first" } else { "again" });
    }
}
