//! The README and the guide show what this program really prints.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::process::Command;

const PAGES: [&str; 2] = [
    include_str!("../../../README.md"),
    include_str!("../../../docs/guide/start.md"),
];

/// Without what differs between runs: the checkout's folder, paces, times and a count of samples.
fn steady_words(text: &str) -> Vec<String> {
    let checkout = env!("CARGO_MANIFEST_DIR").trim_end_matches("examples/chat");
    let words = text.split_whitespace().filter(|word| *word != "about");
    let mut words: Vec<_> = words.map(|it| it.replace(checkout, "")).collect();
    for (after, count) in [
        (["far,", "at"], 2),
        (["reached", "in"], 2),
        (["It", "is"], 1),
    ] {
        if let Some(at) = words.windows(2).position(|pair| pair == after) {
            words.drain(at + 2..at + 2 + count);
        }
    }
    words
}

/// Sizes have a sample of small blocks in them.
fn is_in(printed: &str, shown: &str) -> bool {
    let agree = |(a, b): (&String, &String)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() <= 0.05 * b,
        _ => a == b,
    };
    let (printed, shown) = (steady_words(printed), steady_words(shown));
    shown.is_empty()
        || printed
            .windows(shown.len())
            .any(|part| part.iter().zip(&shown).all(agree))
}

fn report(command: &str) -> String {
    let mut program = Command::new(env!("CARGO_BIN_EXE_chat"));
    program.env_remove("GPUMEMPROF");
    program.envs(command.split(' ').filter_map(|word| word.split_once('=')));
    let output = program
        .args(command.ends_with("--fixed").then_some("--fixed"))
        .output()
        .unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_command_prints_what_follows_it() {
    let samples = PAGES
        .iter()
        .flat_map(|page| page.split("```console\n$ ").skip(1));
    let samples: Vec<_> = samples
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    assert!(samples.len() >= 4);
    for sample in samples {
        let (command, shown) = sample.split_once('\n').unwrap();
        assert!(command.contains("cargo run -p chat"), "{command}");
        let printed = report(command);
        for part in shown.split("…\n") {
            assert!(
                is_in(&printed, part),
                "{command}:\n{part}\nis not in\n{printed}"
            );
        }
    }
}

#[test]
fn the_fix_leaves_no_finding() {
    assert!(!report("--fixed").contains("\n! "));
}
