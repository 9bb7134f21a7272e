//! Families: sibling scopes whose names differ only in numbers and ids.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A family with more members than this becomes one row.
pub(crate) const MAX_MEMBERS: usize = 256;

/// The row that takes names beyond a limit.
pub(crate) const OTHER: &str = "(other)";

/// The length of the id that begins this word, or 0. An id is a UUID, or a whole word that is
/// hexadecimal or a long mix of letters and digits.
#[inline(never)]
fn id_length(text: &[u8]) -> usize {
    let word = &text[..text
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric())
        .count()];
    let fits = |(byte, wanted): (&u8, &u8)| {
        if *wanted == b'-' {
            byte == wanted
        } else {
            byte.is_ascii_hexdigit()
        }
    };
    const UUID: &[u8] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    if word.len() == 8 && text.len() >= UUID.len() && text.iter().zip(UUID).all(fits) {
        return UUID.len();
    }
    let letters_after_digits = word
        .windows(2)
        .filter(|pair| pair[0].is_ascii_digit() && !pair[1].is_ascii_digit())
        .count();
    let is_hex = word
        .strip_prefix(b"0x")
        .unwrap_or(word)
        .iter()
        .all(u8::is_ascii_hexdigit);
    // `add100` and `conv2d` are none.
    let is_id = match word.len() {
        ..6 => false,
        6..8 => is_hex && letters_after_digits > 0,
        8..16 => is_hex,
        _ => is_hex || letters_after_digits > 1,
    };
    if is_id { word.len() } else { 0 }
}

/// The length of what a `#` stands for at this place in a name, or 0.
#[inline]
fn varying_length(name: &[u8], at: usize) -> usize {
    let rest = &name[at..];
    let starts_word = at == 0 || !name[at - 1].is_ascii_alphanumeric();
    let may_be_id = || {
        rest.first_chunk::<6>()
            .is_some_and(|start| start.iter().all(u8::is_ascii_alphanumeric))
    };
    match if starts_word && may_be_id() {
        id_length(rest)
    } else {
        0
    } {
        0 => rest.iter().take_while(|byte| byte.is_ascii_digit()).count(),
        length => length,
    }
}

pub(crate) fn pattern_chars(name: &str) -> impl Iterator<Item = char> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let next = name[at..].chars().next()?;
        let varying = varying_length(name.as_bytes(), at);
        at += varying.max(next.len_utf8());
        Some(if varying > 0 { '#' } else { next })
    })
}

/// Writes the family's name, which has `#` for each id and run of digits, over `pattern`.
pub(crate) fn write_pattern(name: &str, pattern: &mut String) {
    pattern.clear();
    pattern.extend(pattern_chars(name));
}

pub(crate) fn pattern(name: &str) -> String {
    pattern_chars(name).collect()
}

pub(crate) fn patterns(path: &[String]) -> Vec<String> {
    path.iter().map(|name| pattern(name)).collect()
}

/// Whether `pattern` is the name of this name's family.
pub(crate) fn has_pattern(name: &str, pattern: &str) -> bool {
    let (name, mut at) = (name.as_bytes(), 0);
    for &wanted in pattern.as_bytes() {
        at += match name.get(at) {
            None => return false,
            // In the middle of a word, a letter stands for itself.
            Some(&byte)
                if byte == wanted
                    && byte.is_ascii_alphabetic()
                    && at > 0
                    && name[at - 1].is_ascii_alphanumeric() =>
            {
                1
            }
            Some(&byte) => match varying_length(name, at) {
                0 if byte == wanted => 1,
                length @ 1.. if wanted == b'#' => length,
                _ => return false,
            },
        };
    }
    at == name.len()
}

/// As `has_pattern`, where `family` is known to be a family's name. It is quicker for the
/// commonest kind, a separator and a number at the end.
#[inline]
pub(crate) fn is_member(name: &str, family: &str) -> bool {
    let stem = family.strip_suffix('#').unwrap_or_default().as_bytes();
    let is_numbered = stem
        .last()
        .is_some_and(|last| !last.is_ascii_alphanumeric())
        && (name.as_bytes().strip_prefix(stem))
            .is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit));
    is_numbered || has_pattern(name, family)
}

static HAS_GIVEN_POSITIONS: AtomicBool = AtomicBool::new(false);

/// If not, a name like `block[3]` is the program's own.
pub(crate) fn has_given_positions() -> bool {
    HAS_GIVEN_POSITIONS.load(Relaxed)
}

/// The name of one of several layers that are all called `name`.
pub(crate) fn with_position(name: &str, position: u16) -> String {
    if !has_given_positions() {
        HAS_GIVEN_POSITIONS.store(true, Relaxed);
    }
    format!("{name}[{position}]")
}

/// `block` for `block[3]` and `block[#]`, and any other name as it is.
pub(crate) fn without_position(name: &str) -> &str {
    let is_position = |text: &str| {
        text == "#" || !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
    };
    match name
        .strip_suffix(']')
        .and_then(|name| name.rsplit_once('['))
    {
        Some((stem, position)) if is_position(position) => stem,
        _ => name,
    }
}

/// Whether `wanted` is this name or the name of its family, with its position or without.
pub(crate) fn matches(name: &str, wanted: &str) -> bool {
    [name, without_position(name)]
        .iter()
        .any(|name| *name == wanted || has_pattern(name, wanted))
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
    fn ids_vary_and_words_do_not() {
        for (name, expected) in [
            ("req_9e3779b1", "req_#"),
            ("req_abcdefab/step_3", "req_#/step_#"),
            ("at 0x7f3a2c", "at #"),
            ("commit a66e25b", "commit #"),
            (
                "GET /user/550e8400-e29b-41d4-abcd-446655440000/x",
                "GET /user/#/x",
            ),
            ("job-01ARZ3NDEKTSV4RRFFQ69G5FAV", "job-#"),
            ("add100", "add#"),
            ("conv2d_f32", "conv#d_f#"),
            ("decade facade", "decade facade"),
            ("Qwen2ForCausalLM::forward", "Qwen#ForCausalLM::forward"),
        ] {
            assert_eq!(pattern(name), expected);
            assert!(has_pattern(name, expected), "{name}");
        }
    }

    #[test]
    fn a_name_has_its_own_pattern_and_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name = || -> String {
            (0..random.usize(..12))
                .map(|_| ['a', 'a', 'z', '_', '#', '1', '7', 'é'][random.usize(..8)])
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
            // A `#` in a name can split what its family's `#` joins.
            let (stem, number) = (name.replace('#', ""), other.replace('#', ""));
            let (member, family) = (format!("{stem}{number}"), pattern(&format!("{stem}1")));
            assert_eq!(
                is_member(&member, &family),
                pattern(&member) == family,
                "{member}"
            );
        }
    }
}
