//! Holds the samples in the README and the guide against what the programs really print.

use std::process::Command;

const PAGES: [&str; 4] = [
    include_str!("../../README.md"),
    include_str!("../../docs/guide/start.md"),
    include_str!("../../docs/guide/language-models.md"),
    include_str!("../../docs/guide/walkthroughs.md"),
];

/// Runs each `console` block whose command is `typed`, with its variables and arguments, and
/// returns how many there were.
pub fn assert_samples(typed: &str, program: impl Fn() -> Command) -> usize {
    let blocks = PAGES
        .iter()
        .flat_map(|it| it.split("```console\n$ ").skip(1));
    let samples = blocks.filter_map(|block| {
        let (command, shown) = block.split("```").next()?.split_once('\n')?;
        Some((command, command.split_once(typed)?, shown))
    });
    let checked = samples.map(|(command, (variables, arguments), shown)| {
        let output = program()
            .env_remove("GPUMEMPROF")
            .envs(variables.split(' ').filter_map(|it| it.split_once('=')))
            .args(arguments.split_whitespace().filter(|it| *it != "--"))
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && shows(&printed, shown),
            "{command}:\n{shown}\nis not in\n{printed}"
        );
    });
    checked.fold(0, |count, ()| count + 1)
}

/// `…` stands for any words.
fn shows(printed: &str, shown: &str) -> bool {
    let (printed, shown) = (steady_words(printed), steady_words(shown));
    let parts = shown.split(|word| word == "…");
    let mut parts = parts.filter(|part| !part.is_empty());
    let found = parts.try_fold(&printed[..], |rest, part| {
        let is_part = |words: &[String]| words.iter().zip(part).all(|(a, b)| agree(a, b));
        Some(&rest[rest.windows(part.len()).position(is_part)? + part.len()..])
    });
    found.is_some()
}

/// Sizes have a sample of small blocks in them.
fn agree(printed: &str, shown: &str) -> bool {
    let number = |word: &str| word.replace(',', "").parse::<f64>();
    match (number(printed), number(shown)) {
        (Ok(printed), Ok(shown)) => (printed - shown).abs() <= 0.05 * shown,
        _ => printed == shown,
    }
}

/// Without what differs between runs: the checkout's folder, paces, times and counts of samples.
fn steady_words(text: &str) -> Vec<String> {
    let text = text.replace(env!("CARGO_MANIFEST_DIR").trim_end_matches("tests"), "");
    let mut kept = Vec::new();
    for word in text.split_whitespace().filter(|word| *word != "about") {
        kept.push(word);
        let (count, stays) = match kept[..] {
            [.., "at", _, _, "a", "second."] => (4, "pace"),
            [.., "reached", "in", _, _] => (3, "time"),
            [.., "is", _, "blocks"] => (2, "count"),
            _ => continue,
        };
        kept.truncate(kept.len() - count);
        kept.push(stays);
    }
    kept.into_iter().map(String::from).collect()
}

#[test]
fn a_sample_that_was_not_printed_is_refused() {
    let printed = "peak 82.02 MB in heap, at 3 MB a second. kept by main";
    assert!(shows(printed, "peak 81.90 MB … at 9 GB a second. kept"));
    for wrong in ["peak 70.00 MB", "peak 82.02 KB", "main … peak", "peak heap"] {
        assert!(!shows(printed, wrong), "{wrong}");
    }
}
