//! The README and the guide show what this program really prints.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::process::Command;

fn chat() -> Command {
    Command::new(env!("CARGO_BIN_EXE_chat"))
}

#[test]
fn each_command_prints_what_follows_it() {
    let samples = gpumemprof_tests::manual::assert_samples("cargo run -p chat", chat);
    assert_eq!(samples, 5);
}

#[test]
fn the_fix_leaves_no_finding() {
    let output = chat().arg("--fixed").env_remove("GPUMEMPROF").output();
    let report = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(report.contains("peak") && !report.contains("\n! "));
}
