//! What the CPU and CUDA tests share.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use gpumemprof::Summary;
use gpumemprof_examples::encoder::{FILES, MODEL};
use gpumemprof_hub::Hub;
use serde_json::{Map, Value};

pub const EMBED: &str = env!("CARGO_BIN_EXE_embed");
pub const TRAIN: &str = env!("CARGO_BIN_EXE_train");

/// The real model's folder.
pub fn model() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| Hub::from_env().fetch(MODEL, &FILES).unwrap());
    &FOLDER
}

/// Runs a program to success, and returns what it printed and the profile that it saved.
pub fn profile(program: &mut Command) -> (String, Summary) {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("profile.json");
    let output = program.env("GPUMEMPROF", &json).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let summary = Summary::from_json(&fs::read_to_string(json).unwrap()).unwrap();
    (String::from_utf8(output.stdout).unwrap(), summary)
}

/// Checks that the line which keeps each leak of `diagnose` gets nine tenths of it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn assert_keepers_are_named(space: &str, command: impl Fn(&str) -> Command) {
    use gpumemprof_tests::{KEEPERS, Keepers};
    let losses = include_str!("../../src/bin/diagnose/losses.rs");
    let history = include_str!("../../src/bin/diagnose/history.rs");
    // 60 steps keep six activations of 128 × 128 floats each, and 200 tokens a cache of 64 × 128.
    for (case, source, call, function, leaked) in [
        (
            "losses",
            losses,
            "losses.push(",
            "::run",
            60 * 6 * (64 << 10),
        ),
        (
            "history",
            history,
            "Tensor::cat(",
            "::slide",
            200 * (32 << 10),
        ),
    ] {
        let mut program = command(env!("CARGO_BIN_EXE_diagnose"));
        let (_, summary) = profile(program.arg(case).env(KEEPERS.0, KEEPERS.1));
        let line = 1 + source.lines().position(|it| it.contains(call)).unwrap();
        let keepers = Keepers::of(&summary, space);
        let keeper = keepers.assert_keeps(function, leaked, leaked + leaked / 8);
        let mut frames = keeper["stack"].as_array().unwrap().iter();
        assert!(frames.any(|frame| frame["line"] == line), "{keeper:#}");
        keepers.assert_says(&["growing: ", &format!("{case}.rs:{line} keep")]);
    }
}

/// The bytes of the tensors that the encoder uses, by the header of the model's weights file.
pub fn weight_bytes() -> i64 {
    let file = fs::read(model().join("model.safetensors")).unwrap();
    let (length, rest) = file.split_first_chunk().unwrap();
    let header = &rest[..u64::from_le_bytes(*length) as usize];
    let tensors: Map<String, Value> = serde_json::from_slice(header).unwrap();
    tensors
        .iter()
        .filter(|(name, tensor)| tensor["dtype"] == "F32" && !name.starts_with("pooler."))
        .map(|(_, tensor)| {
            let offset = |end: usize| tensor["data_offsets"][end].as_i64().unwrap();
            offset(1) - offset(0)
        })
        .sum()
}
