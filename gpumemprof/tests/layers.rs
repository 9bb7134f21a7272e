//! Data flows one way: no stage names a later one.

use std::fs;
use std::path::Path;

/// Each may use those before it. docs/architecture.md says what they do.
const STAGES: [&str; 16] = [
    "record",
    "probe",
    "scope",
    "aggregate",
    "analysis",
    "summarise",
    "report",
    "capture",
    "files",
    "profiler",
    "session",
    "feed",
    "model",
    "toolbox",
    "adapter",
    "cli",
];

/// These adapters must hear of a model or a cleanup although the program never calls them.
const EXCEPTIONS: [&str; 2] = [
    "crate::adapter::ort::Watch",
    "crate::adapter::tch::cache::clear",
];

fn sources(path: &Path) -> Vec<(String, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![(
            path.display().to_string(),
            fs::read_to_string(path.with_extension("rs")).unwrap_or_default(),
        )],
    }
}

/// The first word of each path that starts at the crate's root, those in braces too.
fn modules_named_in(source: &str) -> Vec<String> {
    let lines = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let code: String = lines.flat_map(|line| line.split_whitespace()).collect();
    let code = EXCEPTIONS
        .iter()
        .fold(code, |code, path| code.replace(path, ""));
    let word = |text: &str| {
        text.chars()
            .take_while(|&c| c.is_alphanumeric() || c == '_')
            .collect()
    };
    code.split("crate::")
        .skip(1)
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(list) => list
                .split(';')
                .next()
                .unwrap()
                .split(',')
                .map(word)
                .collect(),
            None => vec![word(rest)],
        })
        .collect()
}

#[test]
fn no_stage_names_a_later_one() {
    let (mut forward, mut back) = (0, Vec::new());
    for (at, stage) in STAGES.iter().enumerate() {
        let files = sources(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("src")
                .join(stage),
        );
        assert!(
            files.iter().any(|(_, source)| !source.is_empty()),
            "there is no {stage}"
        );
        for (file, source) in files {
            for named in modules_named_in(&source) {
                match STAGES.iter().position(|stage| *stage == named) {
                    Some(other) if other > at => back.push(format!("{file} names {named}")),
                    Some(_) => forward += 1,
                    None => {}
                }
            }
        }
    }
    assert_eq!(back, [""; 0]);
    assert!(forward > 100, "only {forward} imports were recognised");
}
