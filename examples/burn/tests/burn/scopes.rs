//! Tensors reach the right scope, and leaks are found.

use burn::prelude::Device;
use gpumemprof::{Precision, Profiler, Space, profile_context};

use crate::{MB, assert_near, figures, flex, tensor, turn, wgpu};

fn known_tensor((device, space): (Device, Space), precision: Precision) {
    let profiler = Profiler::new();
    let kept = profile_context!(profiler, "outer", {
        profile_context!("before", {});
        let kept = profile_context!("make", { tensor(8 * MB, &device) });
        profile_context!("after", {});
        kept
    });
    profile_context!(profiler, "free", {
        drop(kept);
        device.sync().unwrap();
    });

    let make = figures(&profiler, &["outer", "make"], space);
    assert_eq!(make.precision, precision);
    assert_near(make.peak_bytes, 8 * MB);
    assert_near(make.net_bytes, 8 * MB);
    assert_near(figures(&profiler, &["outer"], space).net_bytes, 8 * MB);
    assert_near(-figures(&profiler, &["free"], space).net_bytes, 8 * MB);
    for idle in ["before", "after"] {
        assert_eq!(figures(&profiler, &["outer", idle], space).peak_bytes, 0);
    }
}

#[test]
fn a_tensor_on_flex_is_in_its_scope() {
    let _turn = turn();
    known_tensor(flex(), Precision::Exact);
}

#[test]
fn a_tensor_on_wgpu_is_in_its_scope() {
    let _turn = turn();
    known_tensor(wgpu(), Precision::Sampled);
}

/// Leak verdicts need a fair share of the process's work, so the test runs again in a process of its own.
fn alone(body: fn()) {
    const MARK: &str = "BURN_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let (thread, program) = (std::thread::current(), std::env::current_exe().unwrap());
    let mut test = std::process::Command::new(program);
    let output = test
        .args(["--exact", thread.name().unwrap()])
        .env(MARK, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

fn planted_leak((device, space): (Device, Space)) {
    let growth = |leaks: bool| {
        let (profiler, mut history) = (Profiler::new(), Vec::with_capacity(60));
        // The first call compiles the kernel.
        drop((tensor(MB, &device) * 2.0).into_data());
        for _ in 0..60 {
            profile_context!(profiler, "step", {
                // burn's thread frees the upload, which must not pass for a leak on the heap.
                let output = tensor(MB, &device) * 2.0;
                device.sync().unwrap();
                history.extend(leaks.then_some(output));
                device.sync().unwrap();
            });
        }
        let summary = profiler.get_summary();
        let findings = summary.findings().iter();
        let growth = findings.filter(|found| found.kind == "growth");
        growth
            .map(|found| (found.space.clone(), found.path.clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(growth(false), []);
    let planted = (space.to_string(), Some(vec!["step".to_owned()]));
    assert_eq!(growth(true), [planted]);
}

#[test]
fn a_leak_on_flex_is_found() {
    alone(|| planted_leak(flex()));
}

#[test]
fn a_leak_on_wgpu_is_found() {
    alone(|| planted_leak(wgpu()));
}

#[test]
fn fusion_is_left_to_defer_work_and_the_report_says_so() {
    let _turn = turn();
    let (device, space) = wgpu();
    let input = tensor(4 * MB, &device);
    drop((input.clone() * 3.0).into_data());
    device.sync().unwrap();

    let profiler = Profiler::new();
    let _deferred = profile_context!(profiler, "called", { input.clone() * 3.0 });
    profile_context!(profiler, "later", { device.flush().unwrap() });
    let _flushed = profile_context!(profiler, "flushed", {
        let output = input.clone() * 3.0;
        device.flush().unwrap();
        output
    });

    let has_fusion = cfg!(feature = "fusion");
    let net = |name| figures(&profiler, &[name], space).net_bytes;
    assert_near(net("called"), if has_fusion { 0 } else { 4 * MB });
    assert_near(net("later"), if has_fusion { 4 * MB } else { 0 });
    assert_near(net("flushed"), 4 * MB);
    let summary = profiler.get_summary();
    let reason = summary.space(space).unwrap().reason.as_deref().unwrap();
    assert_eq!(reason.contains("a later scope"), has_fusion, "{reason}");
}
