//! The example's network, and its report.

use std::process::Command;

use gpumemprof::Summary;
use gpumemprof_tensorflow::resnet::{self, ResNet};

use crate::{native, with_settings};

#[test]
fn the_logits_are_timms() {
    with_settings(&[], || {
        let weights = resnet::read_weights(&resnet::download().unwrap()).unwrap();
        let model = ResNet::new(weights).unwrap();
        let logits = model.classify(&resnet::chequerboards(2)).unwrap();
        // `reference.py` wrote it.
        let expected: Vec<_> = include_str!("reference.txt").split_whitespace().collect();
        assert_eq!(logits.len(), expected.len());
        for (logit, expected) in logits.iter().zip(expected) {
            let error = logit - expected.parse::<f32>().unwrap();
            assert!(error.abs() < 1e-3, "{logit} is not {expected}");
        }
    });
}

#[test]
fn the_example_reports_the_stems_tensors() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("profile.json");
    let output = Command::new(env!("CARGO_BIN_EXE_resnet"))
        .envs([crate::ON_CALLER, ("TF_ENABLE_ONEDNN_OPTS", "0")])
        .env("GPUMEMPROF", &file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let summary = Summary::from_json(&std::fs::read_to_string(file).unwrap()).unwrap();

    let graph = &summary.graphs()[0];
    let stem = &graph.tensors[0];
    assert_eq!(stem.shape, [8, 112, 112, 64]);
    assert_eq!(stem.bytes, 8 * 112 * 112 * 64 * 4);

    // The stem's output and its pooled quarter are the most that is alive at once.
    let traced = graph.allocators[0].run_peak_bytes;
    assert_eq!(traced, stem.bytes + stem.bytes / 4);
    // A convolution's scratch comes straight from `malloc`, and depends on the processor.
    let hooked = native(&summary, &["batch_of_8", "resnet_forward"]).peak_bytes;
    assert!(hooked >= traced, "{hooked} is below {traced}");
}
