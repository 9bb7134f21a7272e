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

/// Whether `pattern` is the name of this name's family.
#[inline]
pub(crate) fn has_pattern(name: &str, pattern: &str) -> bool {
    let mut rest = name.as_bytes();
    for &wanted in pattern.as_bytes() {
        rest = match rest {
            [b'0'..=b'9', ..] if wanted == b'#' => {
                &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..]
            }
            [byte, rest @ ..] if *byte == wanted && !byte.is_ascii_digit() => rest,
            _ => return false,
        };
    }
    rest.is_empty()
}

/// Whether `wanted` is this name or the name of its family.
pub(crate) fn matches(name: &str, wanted: &str) -> bool {
    name == wanted || has_pattern(name, wanted)
}

/// Whether `wanted` names this path, each step by name or by family.
pub(crate) fn path_matches(path: &[String], wanted: &[impl AsRef<str>]) -> bool {
    path.len() == wanted.len()
        && path
            .iter()
            .zip(wanted)
            .all(|(name, wanted)| matches(name, wanted.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_its_own_pattern_and_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name = || -> String {
            (0..random.usize(..5))
                .map(|_| ['a', '#', '1', '7', 'é'][random.usize(..5)])
                .collect()
        };
        for _ in 0..20_000 {
            let (name, other) = (name(), name());
            assert!(has_pattern(&name, &pattern(&name)), "{name}");
            assert_eq!(
                has_pattern(&name, &other),
                pattern(&name) == other,
                "{name} {other}"
            );
        }
    }
}
