//! What `GPUMEMPROF` asks for, and writing it.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::page::printable;
use crate::Summary;

const VARIABLE: &str = "GPUMEMPROF";
/// As torchrun, Open MPI, MPICH, PMIx and Slurm set them; the more specific launcher first.
const RANK_VARIABLES: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

#[derive(Clone, Copy)]
enum Format {
    Json,
    Text,
}

impl Format {
    fn of(file: &str) -> Option<Self> {
        match file.to_ascii_lowercase() {
            // Kept for a timeline, so that the name never changes its meaning.
            file if file.ends_with(".trace.json") => None,
            file if file.ends_with(".json") => Some(Self::Json),
            file if file.ends_with(".txt") => Some(Self::Text),
            _ => None,
        }
    }

    fn render(self, summary: &Summary) -> String {
        match self {
            Self::Json => summary.to_json() + "\n",
            Self::Text => summary.to_string(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Outputs {
    text: bool,
    files: Vec<(PathBuf, Format)>,
    complaint: Option<String>,
}

impl Outputs {
    /// `None` when profiling is turned off.
    pub fn from_environment() -> Option<Self> {
        let value = match env::var(VARIABLE) {
            Err(env::VarError::NotUnicode(_)) => {
                return Some(Self {
                    complaint: Some(format!("{VARIABLE} is not valid Unicode")),
                    ..Self::default()
                });
            }
            value => value.unwrap_or_default(),
        };
        (!value.trim().eq_ignore_ascii_case("off")).then(|| Self::parse(&value))
    }

    fn parse(value: &str) -> Self {
        let (mut outputs, mut wrong) = (Self::default(), Vec::new());
        for item in value
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            match Format::of(item) {
                Some(format) => outputs.files.push((resolve(item), format)),
                None if item.eq_ignore_ascii_case("text") => outputs.text = true,
                None => wrong.push(format!("`{item}`")),
            }
        }
        outputs.text |= outputs.files.is_empty();
        outputs.complaint = (!wrong.is_empty()).then(|| {
            format!("{VARIABLE} has {}; expected `off`, or a list of `text` and files that end in .json or .txt", wrong.join(", "))
        });
        outputs
    }

    /// Never fails: whatever cannot be written gets one line, and the text report takes its place.
    pub fn write(&self, summary: &Summary) {
        let failures = self.files.iter().filter_map(|(path, format)| {
            let error = replace_file(path, format.render(summary).as_bytes()).err()?;
            Some(format!("cannot write {}: {error}", path.display()))
        });
        let complaints = self.complaint.iter().cloned().chain(failures);
        let mut text: String = complaints
            .map(|complaint| format!("gpumemprof: {}\n", printable(&complaint)))
            .collect();
        if self.text || !text.is_empty() {
            text += &if wants_colour() {
                format!("\n{summary:#}")
            } else {
                format!("\n{summary}")
            };
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}

fn wants_colour() -> bool {
    io::stderr().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

/// Fills in the placeholders, and fixes the folder now, in case the program moves to another.
fn resolve(file: &str) -> PathBuf {
    let rank = RANK_VARIABLES
        .iter()
        .find_map(|name| env::var(name).ok()?.trim().parse::<u32>().ok());
    let file = file
        .replace("{pid}", &std::process::id().to_string())
        .replace("{rank}", &rank.unwrap_or(0).to_string());
    std::path::absolute(&file).unwrap_or_else(|_| file.into())
}

/// Writes beside the file and renames, so that a full disk leaves an earlier report whole.
fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    if fs::metadata(&path).is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, contents);
    }
    let draft = path.with_file_name(format!(".gpumemprof-{}.tmp", std::process::id()));
    let written = fs::write(&draft, contents).and_then(|()| fs::rename(&draft, &path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}
