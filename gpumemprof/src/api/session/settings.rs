//! What the environment asks for.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use crate::report::format::Format;

const OUTPUTS: &str = "GPUMEMPROF";
const INTERVAL: &str = "GPUMEMPROF_INTERVAL";
const SIGNAL: &str = "GPUMEMPROF_SIGNAL";

#[derive(Clone, Copy, Default)]
pub(crate) enum Signals {
    /// Ctrl-C and SIGTERM.
    #[default]
    Endings,
    /// Those, and this one for a report now.
    AndReportOn(&'static str),
    None,
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub text: bool,
    pub files: Vec<(Name, Format)>,
    pub capture: Option<Name>,
    pub interval: Option<Duration>,
    pub signals: Signals,
    /// What was not understood.
    pub complaints: Vec<String>,
}

impl Settings {
    /// `None` when profiling is turned off.
    pub fn from_environment() -> Option<Self> {
        let mut settings = Self::default();
        let outputs = settings.variable(OUTPUTS);
        if outputs.eq_ignore_ascii_case("off") {
            return None;
        }
        settings.read_outputs(&outputs);
        let (interval, signal) = (settings.variable(INTERVAL), settings.variable(SIGNAL));
        settings.read_interval(&interval);
        settings.read_signal(&signal);
        Some(settings)
    }

    pub fn needs_timeline(&self) -> bool {
        self.capture.is_some() || self.files.iter().any(|(_, format)| format.shows_timeline())
    }

    fn variable(&mut self, name: &str) -> String {
        let value = env::var_os(name).unwrap_or_default().into_string();
        value
            .inspect_err(|_| self.complaints.push(format!("{name} is not valid Unicode")))
            .unwrap_or_default()
            .trim()
            .to_owned()
    }

    fn read_outputs(&mut self, value: &str) {
        let mut wrong = Vec::new();
        for item in value
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            match Format::of(item) {
                Some(format) => self.files.push((Name::new(item), format)),
                None if item.eq_ignore_ascii_case("text") => self.text = true,
                None if item.to_ascii_lowercase().ends_with(".gmp") && self.capture.is_none() => {
                    self.capture = Some(Name::new(item))
                }
                None => wrong.push(format!("`{item}`")),
            }
        }
        self.text |= self.files.is_empty() && self.capture.is_none();
        if !wrong.is_empty() {
            let (wrong, endings) = (wrong.join(", "), Format::endings());
            self.complaints.push(format!("{OUTPUTS} has {wrong}; expected `off`, or a list of `text`, one .gmp and files that end in {endings}"));
        }
    }

    fn read_interval(&mut self, value: &str) {
        if value.is_empty() {
            return;
        }
        let (number, unit) = value.split_at(
            value
                .find(|c: char| c.is_alphabetic())
                .unwrap_or(value.len()),
        );
        let units = [
            ("ms", 0.001),
            ("", 1.0),
            ("s", 1.0),
            ("m", 60.0),
            ("min", 60.0),
            ("h", 3600.0),
        ];
        let seconds = units
            .iter()
            .find(|(name, _)| unit.eq_ignore_ascii_case(name))
            .zip(number.trim().parse::<f64>().ok());
        self.interval = seconds
            .and_then(|((_, scale), number)| Duration::try_from_secs_f64(number * scale).ok())
            .filter(|interval| !interval.is_zero());
        if self.interval.is_none() {
            self.complaints.push(format!(
                "{INTERVAL} is `{value}`; expected a time such as 500ms, 30s or 5min"
            ));
        } else if self.files.is_empty() {
            self.complaints.push(format!(
                "{INTERVAL} rewrites report files, and {OUTPUTS} names none"
            ));
        }
    }

    fn read_signal(&mut self, value: &str) {
        self.signals = match value.to_ascii_uppercase().trim_start_matches("SIG") {
            "" => Signals::Endings,
            "NONE" => Signals::None,
            "USR1" if cfg!(unix) => Signals::AndReportOn("USR1"),
            "USR2" if cfg!(unix) => Signals::AndReportOn("USR2"),
            _ => {
                self.complaints.push(format!(
                    "{SIGNAL} is `{value}`; expected none or, on Unix, USR1 or USR2"
                ));
                Signals::Endings
            }
        };
    }
}

/// A file's name, which each process completes for itself.
#[derive(Clone)]
pub(crate) struct Name {
    /// That in which the program started, in case it moves to another.
    folder: PathBuf,
    /// It may still have `{pid}`.
    file: String,
    ending_length: usize,
}

impl Name {
    fn new(file: &str) -> Self {
        let rank = crate::summary::process::rank();
        let is_own = file.contains("{rank}") || file.contains("{pid}");
        let ending_length = Format::ending_of(file).map_or(".gmp".len(), str::len);
        let mut file = file.replace("{rank}", &rank.unwrap_or(0).to_string());
        // Each process of a job needs a file of its own, whether or not the name allows for that.
        if let Some(rank) = rank.filter(|_| crate::summary::process::is_one_of_several() && !is_own)
        {
            file.insert_str(file.len() - ending_length, &format!(".rank{rank}"));
        }
        Self {
            folder: env::current_dir().unwrap_or_default(),
            file,
            ending_length,
        }
    }

    pub fn path(&self) -> PathBuf {
        let file = self.file.replace("{pid}", &std::process::id().to_string());
        self.folder.join(file).components().collect()
    }

    /// For a process whose ancestor has the plain name. A pipe or a device is for all to write to.
    pub fn path_of_child(&self) -> PathBuf {
        let mut own = self.clone();
        let is_shared = std::fs::metadata(self.path()).is_ok_and(|it| !it.is_file());
        if !self.file.contains("{pid}") && !is_shared {
            own.file
                .insert_str(self.file.len() - self.ending_length, ".{pid}");
        }
        own.path()
    }
}
