//! Child processes. Each is this binary running the current test again, up to [`role`].

use std::{
    env,
    fmt::{Debug, Display},
    io::{self, BufRead, BufReader},
    process::{self, Command, Stdio},
    str::FromStr,
    sync::mpsc::{self, Receiver},
    thread,
};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, kill_process, setrlimit,
    waitid,
};

use super::*;

const ARGUMENT: &str = "CONFORMANCE_CHILD";
const MARK: &str = "child says: ";

/// In a child, runs `part` with the parent's argument and exits. It comes first in a test.
pub fn role<T: FromStr<Err: Debug>>(part: impl FnOnce(T)) {
    let Ok(argument) = env::var(ARGUMENT) else { return };
    // The parent holds the other end, so no child outlives it.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(2)
    });
    part(argument.parse().unwrap());
    process::exit(0)
}

/// Runs `test` in a process of its own, for tests that change or measure the whole process.
pub fn isolated(test: impl FnOnce()) {
    role(|_: String| test());
    Child::start("").succeeds();
}

pub fn raise_the_limit_on_open_files() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

/// Passes a value to the parent's [`Child::hear`].
pub fn say(value: impl Display) {
    println!("{MARK}{value}");
}

/// Leaves the child's endpoints to their own threads until the process is ended.
pub fn stay() -> ! {
    loop {
        thread::park();
    }
}

pub struct Child {
    process: process::Child,
    said: Receiver<String>,
}

impl Child {
    pub fn start(argument: impl Display) -> Self {
        Self::start_with(Command::new(env::current_exe().unwrap()), argument)
    }

    /// `command` ends with the path of this binary.
    pub fn start_with(mut command: Command, argument: impl Display) -> Self {
        command.args([
            thread::current().name().unwrap(),
            "--exact",
            "--include-ignored",
            "--nocapture",
        ]);
        command.env(ARGUMENT, argument.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let (tell, said) = mpsc::channel();
        thread::spawn(move || {
            let mut values = lines.filter_map(|line| Some(line.split_once(MARK)?.1.to_owned()));
            values.try_for_each(|value| tell.send(value))
        });
        Self { process, said }
    }

    #[track_caller]
    pub fn hear<T: FromStr<Err: Debug>>(&self) -> T {
        self.said.recv_timeout(PATIENCE).expect("the child said nothing").parse().unwrap()
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn status(&mut self) -> Option<process::ExitStatus> {
        self.process.try_wait().unwrap()
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Sends SIGSTOP, and returns once the process has stopped.
    pub fn stop(&self) {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP).unwrap();
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    #[track_caller]
    pub fn succeeds(&mut self) {
        // `wait` would close the pipe that keeps the child alive.
        let _lifeline = self.process.stdin.take();
        let status = self.process.wait().unwrap();
        assert!(status.success(), "the child ended with {status}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
