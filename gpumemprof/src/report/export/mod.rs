//! Formats for other people's viewers.

pub(super) mod chrome_trace;
pub(super) mod csv;
pub(super) mod memory_viz;
mod pickle;
pub(super) mod pprof;
pub(super) mod stacks;

use std::fmt::Write;

use super::page::printable;
use crate::record::{Precision, Profile};

/// Why `profile` cannot be shown over time, if it cannot.
pub(super) fn lacks_timeline(profile: &Profile) -> Option<&'static str> {
    profile.timeline.is_none().then_some(
        "no timeline was recorded; build the profiler with `.timeline(true)`, or name a \
         `.trace.json` file in GPUMEMPROF",
    )
}

/// Why `profile` has no flame graph, if it has none.
pub(super) fn lacks_exact_space(profile: &Profile) -> Option<&'static str> {
    stacks::exact_spaces(profile).is_empty().then_some(
        "no space was measured exactly, so no byte has a known owner; install the profiler with \
         `#[gpumemprof::main]` or `install!()`",
    )
}

/// A path as one printable text that no other path has: its names between `/`, with `/`, `%`, `\`
/// and unprintable characters percent-encoded.
pub(crate) fn joined(path: &[String]) -> String {
    let mut text = String::new();
    for (depth, name) in path.iter().enumerate() {
        if depth > 0 {
            text.push('/');
        }
        for c in name.chars() {
            let mut buffer = [0; 4];
            let encoded = &*c.encode_utf8(&mut buffer);
            if matches!(c, '/' | '%' | '\\')
                || !c.is_ascii_graphic() && printable(encoded) != encoded
            {
                for byte in encoded.bytes() {
                    let _ = write!(text, "%{byte:02X}");
                }
            } else {
                text.push(c);
            }
        }
    }
    text
}

/// A space's name, with a warning where its peaks are lower bounds.
fn space_title(profile: &Profile, space: &str) -> String {
    let mut spaces = profile.spaces.iter();
    let is_sampled =
        spaces.any(|known| known.name == space && known.precision == Precision::Sampled);
    printable(space) + if is_sampled { " (sampled)" } else { "" }
}
