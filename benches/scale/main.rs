//! What large jobs and faulty networks cost: `cargo bench --bench scale -- crowd|ranks|networks`.

mod crowd;
mod networks;
mod ranks;

use std::{
    env,
    io::{self, BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use tagwire::{Endpoint, Settings, Tag};

const TAG: Tag = Tag::bits(1);

fn endpoint(pairs: &[(&str, &str)]) -> Endpoint {
    let mut settings = Settings::default();
    pairs.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
    Endpoint::builder().settings(settings).build().unwrap()
}

/// This program again, in another role. It ends when its input does.
struct Helper {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Helper {
    fn start(wrapper: &[&str], arguments: &[&str]) -> Self {
        let mut command = Command::new("env");
        command.args(wrapper).arg(env::current_exe().unwrap()).args(arguments);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn hear(&mut self) -> String {
        self.lines.next().expect("the helper has ended").unwrap()
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

fn hear() -> Option<String> {
    io::stdin().lines().next().map(Result::unwrap)
}

fn main() {
    let arguments: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["crowd"] => crowd::run(),
        ["ranks"] => ranks::run(),
        ["rank"] => ranks::rank(),
        ["networks"] => networks::run(),
        ["near"] => networks::near(),
        ["far"] => networks::far(),
        _ => eprintln!("name one of crowd, ranks and networks"),
    }
}
