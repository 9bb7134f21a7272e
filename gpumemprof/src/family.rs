//! Families: sibling scopes whose names differ only in digits.

/// A family with more members than this becomes one row.
pub(crate) const MAX_MEMBERS: usize = 256;

/// The row that takes names beyond a limit.
pub(crate) const OTHER: &str = "(other)";

pub(crate) fn pattern_chars(name: &str) -> impl Iterator<Item = char> {
    let mut after_digit = false;
    name.chars().filter_map(move |c| {
        let continues = std::mem::replace(&mut after_digit, c.is_ascii_digit());
        if c.is_ascii_digit() {
            (!continues).then_some('#')
        } else {
            Some(c)
        }
    })
}

/// Writes the family's name, which has `#` for each run of digits, over `pattern`.
pub(crate) fn write_pattern(name: &str, pattern: &mut String) {
    pattern.clear();
    pattern.extend(pattern_chars(name));
}

pub(crate) fn pattern(name: &str) -> String {
    pattern_chars(name).collect()
}

/// Whether `wanted` is this name or the name of its family.
pub(crate) fn matches(name: &str, wanted: &str) -> bool {
    name == wanted || pattern_chars(name).eq(wanted.chars())
}

/// Whether `wanted` names this path, each step by name or by family.
pub(crate) fn path_matches(path: &[String], wanted: &[impl AsRef<str>]) -> bool {
    path.len() == wanted.len()
        && path
            .iter()
            .zip(wanted)
            .all(|(name, wanted)| matches(name, wanted.as_ref()))
}
