//! The formats that a summary can be written in.

use super::export;
use crate::Summary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Html,
    Json,
    Text,
    ChromeTrace,
    Pprof,
    Folded,
    Csv,
    MemoryViz,
}

/// An ending that continues another comes before it.
const BY_ENDING: &[(&str, Format)] = &[
    (".trace.json", Format::ChromeTrace),
    (".json", Format::Json),
    (".html", Format::Html),
    (".txt", Format::Text),
    (".pprof", Format::Pprof),
    (".folded", Format::Folded),
    (".csv", Format::Csv),
    (".pickle", Format::MemoryViz),
];

impl Format {
    pub fn of(file: &str) -> Option<Self> {
        let file = file.to_ascii_lowercase();
        BY_ENDING
            .iter()
            .find_map(|(ending, format)| file.ends_with(ending).then_some(*format))
    }

    pub fn ending_of(file: &str) -> Option<&'static str> {
        let file = file.to_ascii_lowercase();
        BY_ENDING
            .iter()
            .map(|(ending, _)| *ending)
            .find(|ending| file.ends_with(ending))
    }

    /// Every ending, for a message.
    pub fn endings() -> String {
        BY_ENDING
            .iter()
            .map(|(ending, _)| *ending)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Whether a program that is to write this format should record a timeline.
    pub fn shows_timeline(self) -> bool {
        match self {
            Self::Json | Self::Text | Self::Pprof | Self::Folded | Self::Csv => false,
            Self::Html | Self::ChromeTrace | Self::MemoryViz => true,
        }
    }

    /// Why this format would show nothing of `summary`, if that is so. Ask before rendering.
    pub fn refusal(self, summary: &Summary) -> Option<&'static str> {
        match self {
            Self::ChromeTrace | Self::MemoryViz => export::lacks_timeline(summary.profile()),
            Self::Pprof | Self::Folded => export::lacks_exact_space(summary.profile()),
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
            Self::Folded => export::folded::render(summary.profile()),
            Self::Csv => export::csv::render(summary.profile()),
            Self::MemoryViz => export::memory_viz::render(summary.profile()),
        }
    }
}
