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
