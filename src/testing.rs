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
