//! mpirun's arguments, understood just far enough to tell its options from the programs' own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// What turns an MCA parameter's name into its environment variable's.
pub const MCA: &str = "OMPI_MCA_";

/// The options that take one value, in Open MPI 4.1 or 5.0.
const VALUED: &str = "am amca app arch bind-to c cartofile cf cpu-list cpu-set cpus-per-proc \
    cpus-per-rank debugger default-hostfile display dvm file forward-signals H hnp host hostfile \
    initial-errhandler launch-agent machinefile map-by max-restarts max-vm-size memory-alloc-kinds \
    N n np npernode npersocket ompi-server output output-directory output-filename path personality \
    ppr prefix preload-files pset rank-by rankfile report-events report-pid report-uri rf \
    runtime-options spawn-timeout sstore-load stdin stream-buffering timeout tmpdir tune wd wdir \
    with-ft x xml-file xterm";

/// One of mpirun's options, with its values.
#[derive(Clone, PartialEq)]
pub struct Opt(pub Vec<OsString>);

impl Opt {
    /// The name without its dashes: mpirun takes one or two.
    pub fn name(&self) -> &str {
        self.0[0].to_str().unwrap_or_default().trim_start_matches('-')
    }

    /// The environment variable that this option gives to ranks, and its value.
    pub fn assignment(&self) -> Option<(String, OsString)> {
        match (self.name(), &self.0[1..]) {
            ("prtemca", [name, value]) => {
                Some((format!("PRTE_MCA_{}", name.display()), value.clone()))
            }
            ("mca" | "gmca" | "omca" | "gomca", [name, value]) => {
                Some((format!("{MCA}{}", name.display()), value.clone()))
            }
            ("x", [pair]) => {
                let mut halves = pair.as_bytes().splitn(2, |&byte| byte == b'=');
                let name = String::from_utf8_lossy(halves.next()?).into_owned();
                Some((name, OsStr::from_bytes(halves.next()?).to_owned()))
            }
            _ => None,
        }
    }

    /// Changes the value of an [`assignment`](Self::assignment) to `name`.
    pub fn reassign(&mut self, name: &str, value: &OsStr) {
        let mut word =
            OsString::from(if self.name() == "x" { format!("{name}=") } else { "".into() });
        word.push(value);
        self.0.pop();
        self.0.push(word);
    }
}

/// An app context: what stands between two colons.
#[derive(Default)]
pub struct Context {
    pub options: Vec<Opt>,
    program: Vec<OsString>,
}

impl Context {
    fn parse(mut words: &[OsString]) -> Self {
        let mut options = Vec::new();
        while let Some(flag) =
            words.first().filter(|w| w.as_bytes().starts_with(b"-") && *w != "--")
        {
            let values = match Opt(vec![flag.clone()]).name() {
                "mca" | "gmca" | "omca" | "gomca" | "prtemca" | "pmixmca" => 2,
                name => usize::from(VALUED.split(' ').any(|valued| valued == name)),
            };
            let (option, rest) = words.split_at(words.len().min(1 + values));
            options.push(Opt(option.to_vec()));
            words = rest;
        }
        Self { options, program: words.to_vec() }
    }

    pub fn has_program(&self) -> bool {
        !self.program.is_empty()
    }

    /// The options that have one of these names.
    pub fn named<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a Opt> {
        self.options.iter().filter(|option| names.contains(&option.name()))
    }
}

/// All of mpirun's arguments.
#[derive(Default)]
pub struct CommandLine {
    pub contexts: Vec<Context>,
    /// The lines of the `--app` file. mpirun reads the file itself, so changes to them are lost.
    pub app_file: Vec<Context>,
}

impl CommandLine {
    pub fn parse(arguments: Vec<OsString>) -> Self {
        let contexts: Vec<_> = arguments.split(|word| word == ":").map(Context::parse).collect();
        let path = contexts.iter().flat_map(|c| c.named(&["app"])).find_map(|app| app.0.get(1));
        // If it cannot be read, mpirun says so.
        let text = path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let app_file = text.lines().filter_map(|line| {
            let line = line.split('#').next()?.split("//").next()?;
            let words: Vec<_> = line.split_whitespace().map(OsString::from).collect();
            (!words.is_empty()).then(|| Context::parse(&words))
        });
        Self { app_file: app_file.collect(), contexts }
    }

    pub fn all_contexts(&self) -> impl Iterator<Item = &Context> {
        self.contexts.iter().chain(&self.app_file)
    }

    pub fn options_mut(&mut self) -> impl Iterator<Item = &mut Opt> {
        self.contexts.iter_mut().chain(&mut self.app_file).flat_map(|context| &mut context.options)
    }

    /// Every variable that the options give to ranks.
    pub fn assignments(&self) -> impl Iterator<Item = (String, OsString)> {
        self.all_contexts().flat_map(|context| &context.options).filter_map(Opt::assignment)
    }

    /// Adds an option to every context that names a program.
    pub fn add_everywhere(&mut self, option: &Opt) {
        for context in self.contexts.iter_mut().filter(|context| context.has_program()) {
            context.options.insert(0, option.clone());
        }
    }

    pub fn into_arguments(self) -> Vec<OsString> {
        let words = |context: Context| -> Vec<_> {
            context.options.into_iter().flat_map(|option| option.0).chain(context.program).collect()
        };
        self.contexts.into_iter().map(words).collect::<Vec<_>>().join(&OsString::from(":"))
    }
}
