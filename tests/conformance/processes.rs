//! Forks, namespaces, signals and leftovers.

use std::{
    env, fs, panic,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::harness::*;

/// Runs `part` in a forked copy of the process, and returns a check that it went well.
fn forked(part: impl FnOnce()) -> impl FnOnce() {
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
        let failed = panic::catch_unwind(panic::AssertUnwindSafe(part)).is_err();
        unsafe { libc::_exit(failed.into()) }
    }
    move || {
        let (_, status) = waitpid(Pid::from_raw(pid), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0), "{status:?}");
    }
}

/// Passes a message of each size there and back, with blocking calls.
fn converse(endpoint: &Endpoint, other: &Address, first: bool) {
    let peer = endpoint.insert(other).unwrap();
    for len in SIZES {
        if first {
            send_blocking(endpoint, peer, &payload(len, len));
        }
        assert_bytes(&recv_blocking(endpoint, ANY.from(peer), len), &payload(len, len));
        if !first {
            send_blocking(endpoint, peer, &payload(len, len));
        }
    }
}

#[apply(between_survivors)]
fn a_child_forked_during_traffic_opens_its_own_endpoint_and_harms_nothing(on: Fabric) {
    isolated(|| {
        let [a, b] = on.nodes();
        a.reach(&b);
        let transfers =
            SIZES.map(|len| (len, a.send(&b, TAG, &payload(len, len)), b.recv(b.from(&a), len)));
        a.world.step();
        let join = forked(|| {
            let [c] = on.nodes();
            c.send_with(&b, 1, TAG, &payload(1, LARGE), Options::default()).ok();
        });
        b.recv(ANY.group(1), LARGE).holds(&payload(1, LARGE));
        join();
        for (len, sent, received) in transfers {
            received.holds(&payload(len, len));
            sent.ok();
        }
        b.reach(&a);
    });
}

#[apply(between_survivors)]
fn a_forked_child_that_drops_its_copy_leaves_the_parents_endpoint_alone(on: Fabric) {
    isolated(|| {
        let [a, b] = on.nodes();
        let mut window = Some(b.window(Backing::Allocated, READ_WRITE, &[0; 8]));
        let target = a.target(window.as_ref().unwrap(), 0);
        for n in 0..3u64 {
            a.fetch_add(target, 1).holds(&n.to_ne_bytes());
        }
        forked(|| {
            window.take();
            a.endpoint.close();
            b.endpoint.close();
        })();
        a.fetch_add(target, 1).holds(&3u64.to_ne_bytes());
        a.reach(&b);
        b.reach(&a);
    });
}

#[apply(between_survivors)]
fn registered_private_memory_stays_private_across_a_fork(on: Fabric) {
    isolated(|| {
        let [a, b] = on.nodes();
        let window = b.window(Backing::Registered, READ_WRITE, &blank(LARGE));
        let target = a.target(&window, 0);
        a.put(target, &payload(1, LARGE)).ok();
        let (mut written, mut tell) = std::io::pipe().unwrap();
        let join = forked(|| {
            std::io::Read::read_exact(&mut written, &mut [0]).unwrap();
            assert_bytes(&window.read(), &payload(1, LARGE));
            window.write(&payload(3, LARGE));
        });
        a.put(target, &payload(2, LARGE)).ok();
        std::io::Write::write_all(&mut tell, &[0]).unwrap();
        join();
        assert_bytes(&window.read(), &payload(2, LARGE));
        a.get(target, LARGE).holds(&payload(2, LARGE));
    });
}

/// Whether users may make namespaces here. If not, says so; in CI that is a failure.
pub fn namespaces_allowed(mut unshare: Command) -> bool {
    let allowed = unshare.arg("true").status().is_ok_and(|status| status.success());
    assert!(allowed || env::var_os("CI").is_none(), "CI must be able to make user namespaces");
    if !allowed {
        let note =
            format!("NOT RUN: {} needs user namespaces\n", thread::current().name().unwrap());
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    allowed
}

#[apply(between_survivors)]
fn peers_with_equal_pids_in_separate_namespaces_exchange_data(on: Fabric) {
    role(|other: String| {
        assert_eq!(std::process::id(), 1);
        let [me] = on.nodes_with(|builder| builder.auto_progress(true));
        if let Ok(other) = other.parse::<Address>() {
            send_blocking(&me.endpoint, me.peer(&other), &me.address().to_bytes());
            let key = Key(word(&recv_blocking(&me.endpoint, ANY, 8)));
            let target = Target { peer: me.peer(&other), key, offset: 0 };
            me.get(target, LARGE).holds(&payload(1, LARGE));
            me.put(target, &payload(2, LARGE)).ok();
            converse(&me.endpoint, &other, true);
        } else {
            let window = me.window(Backing::Registered, READ_WRITE, &payload(1, LARGE));
            say(me.address());
            let other = Address::from_bytes(&recv_blocking(&me.endpoint, ANY, 4096)).unwrap();
            send_blocking(&me.endpoint, me.peer(&other), &window.region.key().0.to_ne_bytes());
            converse(&me.endpoint, &other, false);
            assert_bytes(&window.read(), &payload(2, LARGE));
        }
    });
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-current-user", "--pid", "--kill-child"]);
        command
    };
    let start = |argument: String| {
        let mut command = unshare();
        command.arg(env::current_exe().unwrap());
        Child::start_with(command, argument)
    };
    if namespaces_allowed(unshare()) {
        let mut first = start(String::new());
        start(first.hear()).succeeds();
        first.succeeds();
    }
}

#[apply(between_processes)]
fn a_job_killed_at_any_point_leaves_nothing_behind_and_runs_again(on: Fabric) {
    role(|rounds: usize| {
        say("starting");
        let [a, b] = on.nodes();
        let _window = b.window(Backing::Allocated, READ_WRITE, &blank(LARGE));
        (0..rounds).for_each(|_| a.reach(&b));
    });
    let folder = env::temp_dir().join(format!("conformance-{}-{on:?}", std::process::id()));
    fs::create_dir(&folder).unwrap();
    let start = |rounds: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.current_dir(&folder).env("TMPDIR", &folder).env("XDG_RUNTIME_DIR", &folder);
        Child::start_with(command, rounds)
    };
    let mut named_files = Vec::new();
    for micros in [0, 300, 1_000, 3_000, 50_000] {
        let job = start(usize::MAX);
        job.hear::<String>();
        thread::sleep(Duration::from_micros(micros));
        // Shared mappings are what a job could leave in /dev/shm.
        let maps = fs::read_to_string(format!("/proc/{}/maps", job.id())).unwrap();
        let shared = maps.lines().filter(|line| line.contains(" rw-s "));
        named_files.extend(shared.filter(|line| !line.ends_with("(deleted)")).map(String::from));
    }
    start(3).succeeds();
    fs::remove_dir(&folder).expect("files were left behind");
    assert_eq!(named_files, [""; 0]);
}

#[apply(between_survivors)]
fn a_storm_of_signals_fails_nothing_and_keeps_timeouts(on: Fabric) {
    extern "C" fn ignore(_: libc::c_int) {}
    isolated(|| {
        // Without SA_RESTART, so that every blocking system call is interrupted.
        let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
        action.sa_sigaction = ignore as *const () as usize;
        assert_eq!(unsafe { libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()) }, 0);
        // An interval timer would signal only the main thread.
        thread::spawn(|| {
            loop {
                for task in fs::read_dir("/proc/self/task").unwrap().flatten() {
                    let task: i32 = task.file_name().to_str().unwrap().parse().unwrap();
                    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), task, libc::SIGALRM) };
                }
                thread::sleep(Duration::from_micros(200));
            }
        });
        for _ in 0..5 {
            let [a, b] = on.nodes();
            let (one, other) = (&a.endpoint, &b.endpoint);
            thread::scope(|scope| {
                scope.spawn(|| converse(other, one.address(), false));
                converse(one, other.address(), true);
            });
            let (start, timeout) = (Instant::now(), Duration::from_millis(30));
            assert_eq!(one.wait(Some(timeout), drop), 0);
            assert!((timeout..PATIENCE).contains(&start.elapsed()));
        }
    });
}
