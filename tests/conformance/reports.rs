//! Hang reports.

use std::{
    env,
    io::{BufRead, BufReader},
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

#[apply(between_endpoints)]
fn what_is_pending_is_listed_by_peer_group_and_tag(on: Fabric) {
    let [a, b, c] = on.nodes();
    a.endpoint.set_label(a.peer(&b), "rank 1").unwrap();
    assert_eq!(a.endpoint.pending(), [""; 0]);
    for _ in 0..2 {
        a.recv(Filter::new(Tag::mpi(5)).group(3).from(a.peer(&b)), 8);
    }
    a.recv(Filter::new(Tag::mpi(0)).ignore(Tag::MPI_TAG_FIELD).group(4), 1);
    a.send_with(&b, 6, Tag::mpi(-9), &blank(LARGE), Options::default());
    for sender in [&b, &c] {
        sender.send_with(&a, 3, Tag::bits(6), b"abc", Options::default()).ok();
        sender.reach(&a);
    }
    a.reach(&b);
    let stranger = format!("endpoint {:016x}", c.address().id());
    let expected = [
        "2 posted receives from rank 1, group 3, tag 5 (16 bytes)",
        "1 posted receive from any peer, group 4, any tag (1 byte)",
        "1 unexpected message from rank 1, group 3, tag 6 (3 bytes)",
        &format!("1 unexpected message from {stranger}, group 3, tag 6 (3 bytes)"),
        &format!("1 pending send to rank 1, group 6, tag -9 ({LARGE} bytes)"),
    ];
    a.world.linger();
    assert_eq!(a.endpoint.pending()[..5], expected);

    (0..1000).for_each(|tag| _ = c.recv(Filter::new(Tag::bits(tag)), 0));
    assert_eq!(c.endpoint.pending()[20], "and 980 more posted receives");
}

/// Starts a child that waits for a message for ever, and returns the lines of its stderr.
fn start_hanging(on: Fabric, after: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    role(|after: String| {
        let node =
            on.world().node_with(&[("TAGWIRE_REPORT_AFTER", &after)], |it| it.name("rank 4"));
        node.recv(ANY, 8);
        say("hanging");
        loop {
            node.endpoint.wait(None, drop);
        }
    });
    let (errors, stderr) = std::io::pipe().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.stderr(stderr);
    let child = Child::start_with(command, after);
    child.hear::<String>();
    let lines = BufReader::new(errors).lines().map(Result::unwrap);
    (child, lines.filter(|line| line.starts_with("tagwire rank 4")))
}

fn assert_report(lines: &mut impl Iterator<Item = String>, occasion: &str) {
    let [head, line] = [(); 2].map(|()| lines.next().expect("the child has ended"));
    assert!(head.contains("hang report") && head.ends_with(occasion), "{head}");
    assert_eq!(line, "tagwire rank 4:   1 posted receive from any peer, group 0, tag 7 (8 bytes)");
}

#[apply(over_shm)]
fn each_signal_prints_a_report_and_the_process_lives_on(on: Fabric) {
    let (child, mut lines) = start_hanging(on, "never");
    for _ in 0..2 {
        kill_process(Pid::from_raw(child.id() as i32).unwrap(), Signal::USR2).unwrap();
        assert_report(&mut lines, "asked for by a signal");
    }
}

#[apply(over_shm)]
fn a_lull_prints_one_report(on: Fabric) {
    let start = Instant::now();
    let (mut child, mut lines) = start_hanging(on, "1s");
    assert_report(&mut lines, "nothing sent or received for 1s");
    assert!(start.elapsed() >= Duration::from_secs(1));
    std::thread::sleep(Duration::from_millis(1600));
    child.kill();
    assert_eq!(lines.next(), None);
}

#[apply(over_shm)]
fn the_signal_stays_the_programs_if_it_has_a_handler_and_is_given_back_on_closing(on: Fabric) {
    static CAUGHT: AtomicBool = AtomicBool::new(false);
    extern "C" fn catch(_: libc::c_int) {
        CAUGHT.store(true, Ordering::Relaxed);
    }
    isolated(|| {
        let (first, second) = (on.builder().build().unwrap(), on.builder().build().unwrap());
        first.close();
        unsafe { libc::raise(libc::SIGUSR2) };
        second.close();
        let own = catch as *const () as usize;
        assert_eq!(unsafe { libc::signal(libc::SIGUSR2, own) }, libc::SIG_DFL);
        let third = on.builder().build().unwrap();
        unsafe { libc::raise(libc::SIGUSR2) };
        third.close();
        assert!(CAUGHT.load(Ordering::Relaxed));
        assert_eq!(unsafe { libc::signal(libc::SIGUSR2, libc::SIG_DFL) }, own);
    });
}
