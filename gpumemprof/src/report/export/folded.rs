//! Folded stacks of who held the peak. Flame graphs add up all lines, so a file has one space.

use super::stacks;
use crate::record::Profile;
use crate::report::page::printable;

pub fn render(profile: &Profile) -> Vec<u8> {
    let mut text = String::new();
    if let Some(space) = stacks::exact_spaces(profile).first() {
        let root = frame(&format!("peak of {}", printable(&space.name)));
        for (names, bytes) in stacks::held(&profile.at_peak, &space.name) {
            let frames: Vec<_> = names.iter().map(|name| frame(name)).collect();
            text += &format!("{root};{} {bytes}\n", frames.join(";"));
        }
    }
    text.into()
}

/// The format has no escapes, so what it would act on is replaced by a look-alike.
fn frame(name: &str) -> String {
    let name = name.replace(';', "；");
    // Readers take `batch 12 4096` for two counts of `batch`, and trim a trailing space.
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    match stem.strip_suffix(char::is_whitespace) {
        Some(start) => format!("{start}␣{}", &name[stem.len()..]),
        None => name,
    }
}
