//! What a scope's name hints at.

/// In the names of scopes whose job it is to keep what they allocate.
const BUILDING_WORDS: [&str; 9] = [
    "load", "preload", "init", "build", "setup", "warm", "layer", "block", "weight",
];
/// In the names of scopes that are the body of a program's main loop.
const LOOP_WORDS: [&str; 6] = ["step", "batch", "epoch", "iter", "request", "token"];

pub(super) fn suggests_building(name: &str) -> bool {
    has_word(name, &BUILDING_WORDS)
}

pub(super) fn suggests_loop(name: &str) -> bool {
    has_word(name, &LOOP_WORDS)
}

/// Whether a word of `name`, in snake or camel case, starts with one of `stems`.
fn has_word(name: &str, stems: &[&str]) -> bool {
    let (name, lower) = (name.as_bytes(), name.to_ascii_lowercase());
    let starts_word =
        |at: usize| at == 0 || !name[at - 1].is_ascii_alphabetic() || name[at].is_ascii_uppercase();
    stems
        .iter()
        .any(|stem| lower.match_indices(stem).any(|(at, _)| starts_word(at)))
}
