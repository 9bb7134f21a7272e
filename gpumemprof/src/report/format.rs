//! The formats that a summary can be written in.

use crate::Summary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Text,
}

/// An ending that continues another comes before it.
const BY_ENDING: &[(&str, Format)] = &[(".json", Format::Json), (".txt", Format::Text)];

impl Format {
    pub fn of(file: &str) -> Option<Self> {
        let file = file.to_ascii_lowercase();
        BY_ENDING
            .iter()
            .find_map(|(ending, format)| file.ends_with(ending).then_some(*format))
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
            Self::Json | Self::Text => false,
        }
    }

    pub fn render(self, summary: &Summary) -> Vec<u8> {
        match self {
            Self::Json => (summary.to_json() + "\n").into(),
            Self::Text => summary.to_string().into(),
        }
    }
}
