//! Helpers for unit tests.

use std::{env, process::Command, thread};

/// For a test that changes its whole process. Runs the calling test again in a child, under the
/// `wrapper` command if any, and returns false once that has passed. In the child it returns true.
pub(crate) fn in_own_process(wrapper: &[&str]) -> bool {
    const MARK: &str = "TEST_IN_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        return true;
    }
    let program = env::current_exe().unwrap();
    let mut command = Command::new("env");
    command.args(wrapper).arg(program).args(["--exact", thread::current().name().unwrap()]);
    let output = command.env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    false
}

/// The same in a network namespace of its own, as its root. Where the system allows none, this says
/// so and returns false, or fails in CI.
#[cfg(target_os = "linux")]
pub(crate) fn in_own_network() -> bool {
    use std::io::Write;
    const UNSHARE: [&str; 3] = ["unshare", "--map-root-user", "--net"];
    let trial = Command::new("env").args(UNSHARE).args(["ip", "link"]).output().unwrap();
    if trial.status.success() {
        return in_own_process(&UNSHARE);
    }
    let test = thread::current().name().unwrap().to_owned();
    let notice = format!("NOT RUN: {test} needs user namespaces and the ip command\n");
    assert!(env::var_os("CI").is_none(), "{notice}");
    // Not `eprint`, which the harness would capture.
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
    false
}
