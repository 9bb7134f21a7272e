//! What `GPUMEMPROF` asks for, and writing it.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use super::format::Format;
use super::page::printable;
use crate::Summary;

const VARIABLE: &str = "GPUMEMPROF";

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
            format!(
                "{VARIABLE} has {}; expected `off`, or a list of `text` and files that end in {}",
                wrong.join(", "),
                Format::endings()
            )
        });
        outputs
    }

    /// Never fails: whatever cannot be written gets one line, and the text report takes its place.
    /// Returns whether the text report went to stderr.
    pub fn write(&self, summary: &Summary) -> bool {
        let failures = self
            .files
            .iter()
            .filter_map(|(path, format)| Some(summary.save_as(path, *format).err()?.to_string()));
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
        !text.is_empty()
    }
}

fn wants_colour() -> bool {
    io::stderr().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

/// Fills in the placeholders, and fixes the folder now, in case the program moves to another.
fn resolve(file: &str) -> PathBuf {
    let rank = crate::probe::process::rank();
    let file = file
        .replace("{pid}", &std::process::id().to_string())
        .replace("{rank}", &rank.unwrap_or(0).to_string());
    std::path::absolute(&file).unwrap_or_else(|_| file.into())
}
