//! Writing what the settings ask for, without ever failing the program.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use super::capture::{self, Capture};
use super::settings::{Name, Settings};
use super::{claims, forked};
use crate::Summary;
use crate::base::apart;
use crate::report::format::Format;
use crate::report::page::printable;

pub(super) struct Outputs {
    settings: Settings,
    files: Vec<(PathBuf, Format)>,
    capture: Option<Capture>,
    /// A forked child's capture. The places in the live section that it knows are its parent's.
    snapshot: Option<PathBuf>,
    capture_due: Instant,
    files_due: Option<Instant>,
    /// What has been complained of, so that a server does not say it at every interval.
    said: Vec<String>,
}

impl Outputs {
    /// Says at once what is wrong with the settings, since a server may run for weeks.
    pub fn open(mut settings: Settings) -> Self {
        let complaints = std::mem::take(&mut settings.complaints);
        let mut outputs = Self::new(settings, claims::take);
        complaints
            .into_iter()
            .for_each(|complaint| outputs.complain(complaint));
        if let Some(path) = outputs.settings.capture.as_ref().map(claims::take) {
            match Capture::create(&path, &crate::summary::routine(crate::global().registry())) {
                Ok(capture) => outputs.capture = Some(capture),
                Err(error) => outputs.complain(format!("cannot write {}: {error}", path.display())),
            }
        }
        outputs
    }

    pub fn of_forked(settings: Settings) -> Self {
        Self {
            snapshot: settings.capture.as_ref().map(Name::path_of_child),
            ..Self::new(settings, Name::path_of_child)
        }
    }

    fn new(settings: Settings, path_of: fn(&Name) -> PathBuf) -> Self {
        let now = Instant::now();
        Self {
            files: settings
                .files
                .iter()
                .map(|(name, format)| (path_of(name), *format))
                .collect(),
            files_due: settings
                .interval
                .and_then(|interval| now.checked_add(interval)),
            settings,
            capture: None,
            snapshot: None,
            capture_due: now,
            said: Vec::new(),
        }
    }

    /// One line now, and the text report at the end in place of whatever is lost.
    fn complain(&mut self, complaint: String) {
        self.settings.text = true;
        if !self.said.contains(&complaint) {
            to_stderr(&format!("gpumemprof: {}\n", printable(&complaint)));
            self.said.push(complaint);
        }
    }

    fn are_files_due(&self) -> bool {
        self.files_due.is_some_and(|due| Instant::now() >= due)
    }

    pub fn is_anything_due(&self) -> bool {
        let has_capture = self.capture.is_some() || self.snapshot.is_some();
        self.are_files_due() || has_capture && Instant::now() >= self.capture_due
    }

    /// The summary was begun at `started`.
    pub fn write_what_is_due(&mut self, summary: &Summary, started: Instant) {
        self.write_capture(summary, false);
        self.capture_due = capture::next_due(started);
        if self.are_files_due() {
            self.write_files(summary);
            self.files_due = self
                .settings
                .interval
                .and_then(|interval| Instant::now().checked_add(interval));
        }
    }

    fn write_capture(&mut self, summary: &Summary, is_final: bool) {
        let failure = self.capture.as_mut().and_then(|capture| {
            Some((
                capture.update(summary, is_final).err()?,
                capture.path.display().to_string(),
            ))
        });
        let failure = failure.or_else(|| {
            let path = self.snapshot.as_ref()?;
            let written = apart::run(|| match is_final {
                true => capture::write_finished(path, summary, true),
                false => capture::write_snapshot(path, summary),
            });
            Some((written.err()?, path.display().to_string()))
        });
        if let Some((error, path)) = failure {
            self.complain(format!("cannot write {path}: {error}"));
        }
    }

    pub fn write_files(&mut self, summary: &Summary) {
        let failures: Vec<String> = self
            .files
            .iter()
            .filter_map(|(path, format)| Some(summary.save_as(path, *format).err()?.to_string()))
            .collect();
        failures
            .into_iter()
            .for_each(|failure| self.complain(failure));
    }

    /// Returns whether the text report went to stderr.
    pub fn write_all(&mut self, summary: &Summary, is_final: bool) -> bool {
        self.write_capture(summary, is_final);
        self.write_files(summary);
        if self.settings.text {
            // In a child, the environment's lock may be held by a thread that is gone.
            let text = if !forked::is_child() && wants_colour(&io::stderr()) {
                format!("\n{summary:#}")
            } else {
                format!("\n{summary}")
            };
            to_stderr(&text);
        }
        self.settings.text
    }
}

#[cfg(unix)]
pub(super) fn raw_stderr() -> std::mem::ManuallyDrop<std::fs::File> {
    // SAFETY: the descriptor is the one that `io::stderr` writes to, and is never closed here.
    std::mem::ManuallyDrop::new(unsafe { std::os::fd::FromRawFd::from_raw_fd(libc::STDERR_FILENO) })
}

/// Writes past the lock of [`io::stderr`], which a logging thread may keep for as long as it lives.
pub(crate) fn to_stderr(text: &str) {
    #[cfg(unix)]
    let mut stderr = raw_stderr();
    #[cfg(not(unix))]
    let mut stderr = io::stderr();
    if !forked::has_lost_stderr() {
        let _ = stderr.write_all(text.as_bytes());
    }
}

pub(crate) fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}
