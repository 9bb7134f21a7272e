//! Summaries as files: the formats, and reading and writing them.

use std::path::Path;

use super::{capture, export};
use crate::base::disk::{decode_text, read_bounded, replace_file};
use crate::{Error, Precision, Result, Space, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Html,
    Json,
    Text,
    ChromeTrace,
    Pprof,
    HeapProfile,
    Folded,
    Csv,
    MemoryViz,
}

/// An ending that continues another comes before it.
const BY_ENDING: [(&str, Format); 9] = [
    (".trace.json", Format::ChromeTrace),
    (".json", Format::Json),
    (".html", Format::Html),
    (".txt", Format::Text),
    (".pprof", Format::Pprof),
    (".pb.gz", Format::HeapProfile),
    (".folded", Format::Folded),
    (".csv", Format::Csv),
    (".pickle", Format::MemoryViz),
];

fn by_ending(file: &str) -> Option<(&'static str, Format)> {
    let file = file.to_ascii_lowercase();
    BY_ENDING.into_iter().find(|(end, _)| file.ends_with(end))
}

impl Format {
    pub fn of(file: &str) -> Option<Self> {
        Some(by_ending(file)?.1)
    }

    /// As [`of`](Self::of), for a file that is to be written.
    pub fn for_output(path: &Path) -> Result<Self> {
        let cause = || format!("its name must end in one of {}", Self::endings());
        Self::of(&path.to_string_lossy()).ok_or_else(|| unwritable(path, cause()))
    }

    pub fn ending_of(file: &str) -> Option<&'static str> {
        Some(by_ending(file)?.0)
    }

    /// Every ending, for a message.
    pub fn endings() -> String {
        BY_ENDING.map(|(ending, _)| ending).join(", ")
    }

    /// Whether a program that is to write this format should record a timeline.
    pub fn shows_timeline(self) -> bool {
        match self {
            Self::Json
            | Self::Text
            | Self::Pprof
            | Self::HeapProfile
            | Self::Folded
            | Self::Csv => false,
            Self::Html | Self::ChromeTrace | Self::MemoryViz => true,
        }
    }

    /// Why this format would show nothing of `summary`, if that is so. Ask before rendering.
    pub fn refusal(self, summary: &Summary) -> Option<&'static str> {
        match self {
            Self::ChromeTrace | Self::MemoryViz => export::lacks_timeline(summary.profile()),
            Self::Pprof | Self::HeapProfile | Self::Folded => {
                export::lacks_exact_space(summary.profile())
            }
            _ => None,
        }
    }

    pub fn render(self, summary: &Summary) -> Vec<u8> {
        match self {
            Self::Html => super::html::render(summary.profile()).into(),
            Self::Json => (summary.to_json() + "\n").into(),
            Self::Text => summary.to_string().into(),
            Self::ChromeTrace => export::chrome_trace::render(summary.profile()),
            Self::Pprof => export::pprof::render(summary.profile()),
            Self::HeapProfile => (export::stacks::exact_spaces(summary.profile()).first())
                .map_or_else(Vec::new, |space| {
                    export::pprof::heap_profile(summary.profile(), space)
                }),
            Self::Folded => export::stacks::folded(summary.profile()),
            Self::Csv => export::csv::render(summary.profile()),
            Self::MemoryViz => export::memory_viz::render(summary.profile()),
        }
    }
}

impl Summary {
    /// Reads a JSON summary or a `.gmp` capture, whatever the file is called.
    ///
    /// # Errors
    /// [`Error::Unreadable`], saying whether the file is missing, empty, cut off, newer, foreign or
    /// over 256 MB.
    #[inline]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || match read_bounded(path) {
            Ok(bytes) => Self::from_bytes(&bytes),
            Err(error) => Err(Error::Unreadable(error.to_string())),
        };
        let summary = match read() {
            // A running program may rewrite both of a capture's summaries while it is being read.
            Err(error) if error.to_string().starts_with("the capture is") && path.is_file() => {
                read()
            }
            summary => summary,
        };
        summary.map_err(|error| Error::Unreadable(format!("{}: {error}", path.display())))
    }

    #[inline]
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if capture::is_capture(bytes) {
            let profile = capture::read(bytes).map_err(Error::Unreadable)?;
            return Ok(Self::copy_of(&profile));
        }
        let foreign = || Error::Unreadable("this is not a gpumemprof summary or capture".into());
        Self::from_json(&decode_text(bytes).ok_or_else(foreign)?)
    }

    /// Writes the summary in the format that the file's name ends in, replacing the file whole or
    /// not at all.
    ///
    /// # Errors
    /// [`Error::Unwritable`], for an unknown ending, a format that needs what was not recorded, or
    /// a failure to write.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_as(path.as_ref(), Format::for_output(path.as_ref())?)
    }

    /// One space as a gzipped pprof profile with the sample types of Go's heap profiles:
    /// `alloc_objects`, `alloc_space`, `inuse_objects` and `inuse_space`.
    ///
    /// A server that answers a route with it can be read by `go tool pprof` and by continuous profilers.
    ///
    /// # Errors
    /// [`Error::Unwritable`], if the space was not measured exactly.
    pub fn to_pprof(&self, space: Space) -> Result<Vec<u8>> {
        let exact = self
            .space(space)
            .filter(|it| it.precision == Precision::Exact)
            .ok_or_else(|| {
                Error::Unwritable(format!(
                    "{space} was not measured exactly, so its bytes have no known owners"
                ))
            })?;
        let own = crate::base::internal();
        let bytes = export::pprof::heap_profile(self.profile(), exact);
        // Only the result is the program's memory.
        drop(own);
        let result = bytes.clone();
        let _own = crate::base::internal();
        drop(bytes);
        Ok(result)
    }

    pub(crate) fn save_as(&self, path: &Path, format: Format) -> Result<()> {
        let own = crate::base::internal();
        if let Some(cause) = format.refusal(self) {
            drop(own);
            return Err(unwritable(path, cause));
        }
        let written = replace_file(path, &format.render(self));
        drop(own);
        written.map_err(|error| unwritable(path, error))
    }
}

pub(crate) fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Unwritable(format!("cannot write {}: {cause}", path.display()))
}
