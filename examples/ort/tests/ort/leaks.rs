//! Outputs that are kept for ever.

use gpumemprof::{Finding, Profiled, get_summary, profile_context, share_ort_arena};
use gpumemprof_tests::{MB, isolated};
use ort::session::Session;

use crate::models::{ENVIRONMENT, filler, run, session, sharing_session};

fn growth(mut session: Profiled<Session>, leaks: bool) -> Vec<Finding> {
    let mut kept = Vec::with_capacity(100);
    for _ in 0..100 {
        profile_context!("step", {
            let output = run(&mut session, MB);
            kept.extend(leaks.then_some(output));
        });
    }
    let summary = get_summary();
    println!("{summary}");
    let findings = summary.findings().iter();
    findings
        .filter(|finding| finding.kind == "growth")
        .cloned()
        .collect()
}

#[track_caller]
fn assert_leak(findings: &[Finding], space: &str) {
    let finding = findings.iter().find(|finding| finding.space == space);
    let finding = finding.expect("the leak is found");
    assert_eq!(finding.path.as_ref().unwrap(), &["step", "model_forward"]);
    assert!(finding.bytes_per_call.unwrap().abs_diff(MB) < MB / 100);
}

#[test]
fn a_leak_in_a_sessions_arena_is_found() {
    isolated(|| assert_leak(&growth(session(&filler()), true), "ort:cpu"));
    isolated(|| assert_eq!(growth(session(&filler()), false), []));
}

#[test]
fn a_leak_in_the_shared_arena_is_found() {
    let session = || {
        share_ort_arena(&ENVIRONMENT, None).unwrap();
        sharing_session(&filler())
    };
    isolated(|| assert_leak(&growth(session(), true), "ort:shared"));
    isolated(|| assert_eq!(growth(session(), false), []));
}
