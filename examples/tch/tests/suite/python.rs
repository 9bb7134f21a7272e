//! The same network in Python, under PyTorch's own profiler.

use std::process::Command;

use gpumemprof::prelude::*;
use gpumemprof::{NoteKind, Profiled, Space, get_summary, profile_context};
use gpumemprof_tests::{figures, isolated};
use serde_json::Value;
use tch::{CModule, Tensor};

use crate::variable;

const BATCH: i64 = 8;
const THREADS: i32 = 2;

#[test]
fn a_forward_pass_agrees_with_pytorchs_profiler() {
    isolated(|| {
        let weights = resnet::weights().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("resnet.pt");
        let output = Command::new(variable("TORCH_PYTHON"))
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/torch_profiler.py"
            ))
            .arg(&weights)
            .args([BATCH.to_string(), THREADS.to_string()])
            .arg(&script)
            .output()
            .unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{complaints}");
        let python: Value = serde_json::from_slice(&output.stdout).unwrap();

        tch::set_num_threads(THREADS);
        let (_variables, network) = resnet::load(&weights).unwrap();
        let images = resnet::images(BATCH);
        for mode in ["no_grad", "autograd"] {
            let _no_grad = (mode == "no_grad").then(tch::no_grad_guard);
            drop(network.forward_t(&images, false));
            let scores = profile_context!(mode, { network.forward_t(&images, false) });
            assert_same_scores(&scores, &python[mode]["scores"]);

            let ours = figures(&get_summary(), &[mode, "resnet_forward"], Space::NATIVE);
            let theirs = |key| python[mode][key].as_u64().unwrap();
            let (peak, net) = (theirs("peak"), theirs("net"));
            println!("{mode}: peak {} against {peak}", ours.peak_bytes);
            println!("{mode}: net {} against {net}", ours.net_bytes);
            assert!(ours.peak_bytes.abs_diff(peak) <= peak / 50);
            assert!((ours.net_bytes as u64).abs_diff(net) <= peak / 50);
        }
        assert_eq!(network.footprint().parameters(), python["parameters"]);

        let traced = Profiled::new(CModule::load(&script).unwrap(), "traced");
        assert_same_scores(&images.apply(&traced), &python["no_grad"]["scores"]);
        assert_eq!(get_summary().scope(&["traced_forward"]).unwrap().calls, 1);
        let footprint = traced.footprint();
        assert_eq!(footprint.parameters(), python["parameters"]);
        assert_eq!(footprint.notes()[0].kind, NoteKind::LowerBound);
    });
}

#[track_caller]
fn assert_same_scores(ours: &Tensor, theirs: &Value) {
    let theirs: Vec<f32> = serde_json::from_value(theirs.clone()).unwrap();
    let theirs = Tensor::from_slice(&theirs);
    assert!(ours.get(0).allclose(&theirs, 1e-4, 1e-4, false));
}
