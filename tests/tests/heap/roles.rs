//! What each site's memory does over a run.

use gpumemprof::{Finding, Summary, profile_context};
use gpumemprof_tests::{KB, MB, Sites, block, isolated};

use crate::named;

macro_rules! sites {
    ($($name:ident: $bytes:expr),*) => {$(
        #[inline(never)]
        fn $name() -> Vec<u8> {
            std::hint::black_box(block($bytes))
        }
    )*};
}
sites!(weight: 4 * MB, key_and_value: MB, activations: 6 * MB, log_entry: 100 * KB);

/// Each request has 50 tokens, and leaves one entry.
fn serve(requests: usize) -> Summary {
    let _weights: Vec<_> = (0..10).map(|_| weight()).collect();
    let mut log = Vec::with_capacity(requests);
    for _ in 0..requests {
        profile_context!("request", {
            let mut cache = Vec::with_capacity(50);
            for _ in 0..50 {
                profile_context!("decode", {
                    let _working = activations();
                    cache.push(key_and_value());
                });
            }
            log.push(log_entry());
        });
    }
    gpumemprof::get_summary()
}

fn finding<'a>(summary: &'a Summary, kind: &str) -> &'a Finding {
    let found = summary.findings().iter().find(|it| it.kind == kind);
    found.unwrap_or_else(|| panic!("no {kind} in\n{summary}"))
}

#[test]
fn the_first_screen_splits_the_peak_by_role() {
    isolated(|| {
        let summary = serve(20);
        let (sites, text) = (Sites::of(&summary, "heap"), summary.to_string());
        let expected = [
            ("weight", "kept", "40.0"),
            ("log_entry", "growing", "1.86 MB"),
            ("key_and_value", "accumulating", "50.0"),
            ("activations", "transient", " 6.0"),
        ];
        for ((function, role, size), line) in expected.into_iter().zip(text.lines().skip(1)) {
            assert_eq!(sites.through(function).only()["role"], role, "{text}");
            assert!(
                [function, role, size]
                    .iter()
                    .all(|part| line.contains(part)),
                "{text}"
            );
        }
    });
}

#[test]
fn a_cache_that_goes_with_its_request_accumulates_and_only_the_log_leaks() {
    isolated(|| {
        let summary = serve(20);
        let figures = |kind| {
            let finding = finding(&summary, kind);
            (named(&summary, kind), finding.bytes, finding.bytes_per_call)
        };
        assert_eq!(
            figures("accumulates"),
            (vec!["request/decode".into()], 50 * MB, Some(MB))
        );
        assert_eq!(
            figures("growth"),
            (vec!["request".into()], 2000 * KB, Some(100 * KB))
        );
    });
}

#[test]
fn one_generation_cannot_be_judged_and_the_report_says_what_would() {
    isolated(|| {
        let mut layers = vec![Vec::new(); 12];
        for token in 1..=100 {
            let _working = block(MB);
            layers
                .iter_mut()
                .for_each(|cache| *cache = block(token * 20 * KB));
        }
        let summary = gpumemprof::get_summary();
        assert_eq!(named(&summary, "growth"), [""; 0]);
        let doubt = finding(&summary, "accumulates");
        assert!(
            doubt.message.contains("cannot tell") && doubt.remedy.contains("checkpoint()"),
            "{summary}"
        );
    });
}

#[test]
fn what_a_loop_left_before_a_long_later_phase_is_in_doubt() {
    isolated(|| {
        let work = || drop([MB; 4].map(block));
        let step = |_| profile_context!("train", { (work(), log_entry()).1 });
        let _losses: Vec<_> = (0..200).map(step).collect();
        (0..100).for_each(|_| profile_context!("evaluate", { work() }));
        let summary = gpumemprof::get_summary();
        assert_eq!(named(&summary, "growth"), [""; 0]);
        assert_eq!(named(&summary, "accumulates"), ["train"], "{summary}");
        assert!(
            finding(&summary, "accumulates")
                .message
                .contains("cannot tell")
        );
    });
}

#[test]
fn the_roles_never_exceed_the_peak_that_they_explain() {
    isolated(|| {
        drop(block(500 * MB));
        let text =
            crate::profile(|own| profile_context!(own, "work", { drop(block(MB)) })).to_string();
        assert!(!text.contains("transient"), "{text}");
    });
}

#[test]
fn what_is_too_small_for_a_finding_is_not_called_a_leak() {
    isolated(|| {
        let _weight = weight();
        for _ in 0..100 {
            std::mem::forget(block(KB));
            drop(block(10 * KB));
        }
        let text = gpumemprof::get_summary().to_string();
        assert!(text.contains("growing (too little to judge)"), "{text}");
    });
}
