//! The example, with its pretrained weights.

use std::fs;
use std::process::Command;

use gpumemprof::{Space, Summary};
use gpumemprof_hub::Hub;

use crate::turn;

/// The classes that it printed, and its summary.
fn run(device: &str) -> (Vec<String>, Summary) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.json");
    let mut example = Command::new(env!("CARGO_BIN_EXE_gpumemprof-burn"));
    let output = example
        .arg(device)
        .env("GPUMEMPROF", &file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    let classes = printed
        .lines()
        .filter_map(|line| Some(line.split_once(',')?.0.to_owned()));
    let summary = Summary::from_json(&fs::read_to_string(file).unwrap()).unwrap();
    (classes.collect(), summary)
}

/// By the file's own header.
fn float_bytes_in_checkpoint() -> u64 {
    let folder = Hub::from_env().fetch("timm/resnet18.a1_in1k", &["model.safetensors"]);
    let file = fs::read(folder.unwrap().join("model.safetensors")).unwrap();
    let (length, rest) = file.split_first_chunk().unwrap();
    let header = &rest[..u64::from_le_bytes(*length) as usize];
    let header: serde_json::Value = serde_json::from_slice(header).unwrap();
    let floats = header
        .as_object()
        .unwrap()
        .values()
        .filter(|entry| entry["dtype"] == "F32");
    let offset = |entry: &serde_json::Value, at: usize| entry["data_offsets"][at].as_u64().unwrap();
    floats
        .map(|entry| offset(entry, 1) - offset(entry, 0))
        .sum()
}

#[test]
fn resnet_weighs_what_its_checkpoint_does_on_both_devices() {
    let _turn = turn();
    let weights = float_bytes_in_checkpoint();
    let classes =
        [("cpu", Space::HEAP), ("wgpu", Space::custom("burn:wgpu"))].map(|(device, space)| {
            let (classes, summary) = run(device);
            assert_eq!(summary.peak_space(), Some(space.to_string().as_str()));
            assert_eq!(summary.footprints()[0].bytes_on(device), weights);
            let loaded = summary
                .scope(&["load"])
                .unwrap()
                .memory(space)
                .unwrap()
                .net_bytes;
            assert!(
                loaded.unsigned_abs().abs_diff(weights) < weights / 100,
                "{summary}"
            );
            let stage = summary.scope(&["classify", "res_net_forward", "layer3"]);
            assert_eq!(stage.unwrap().calls, 3);
            classes
        });
    assert_eq!(classes[0].len(), 3);
    assert_eq!(classes[0], classes[1]);
}
