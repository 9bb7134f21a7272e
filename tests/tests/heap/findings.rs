//! The findings other than growth, each with a twin that does not raise it.

use gpumemprof::{Space, profile_context};
use gpumemprof_tests::{Child, MB, block, isolated};

use crate::named;

#[track_caller]
fn assert_named<T>(kind: &str, expected: &[&str], program: impl FnOnce() -> T) {
    isolated(|| {
        let _kept = program();
        let summary = gpumemprof::get_summary();
        assert_eq!(named(&summary, kind), expected, "{summary}");
        assert!(
            summary
                .findings()
                .iter()
                .all(|finding| !finding.remedy.is_empty())
        );
    });
}

#[test]
fn a_spike_is_one_call_far_above_what_the_run_needs() {
    let run = |file, activations| {
        let weights = profile_context!("load", {
            let _file = profile_context!("read", { block(file) });
            profile_context!("convert", { block(100 * MB) })
        });
        (0..5).for_each(|_| profile_context!("forward", { drop(block(activations)) }));
        weights
    };
    assert_named("spike", &["load"], || run(100 * MB, 10 * MB));
    assert_named("spike", &[], || run(5 * MB, 10 * MB));
    assert_named("spike", &[], || run(100 * MB, 90 * MB));
    assert_named("spike", &[], || run(MB, 900 * MB));
    assert_named("spike", &[], || {
        profile_context!("train", {
            (0..9).for_each(|i| profile_context!("batch_{i}", { drop(block(90 * MB)) }))
        })
    });
}

#[test]
fn a_small_leak_does_not_explain_a_large_spike() {
    isolated(|| {
        profile_context!("load", { drop(block(200 * MB)) });
        for _ in 0..200 {
            std::mem::forget(block(MB / 50));
            drop(block(MB));
        }
        let summary = gpumemprof::get_summary();
        let found = ["growth", "spike"].map(|kind| named(&summary, kind));
        assert_eq!(found, [[""], ["load"]], "{summary}");
    });
}

#[test]
fn churn_is_within_one_call() {
    assert_named("churn", &["outer/copy"], || {
        profile_context!("outer", {
            profile_context!("copy", { (0..1000).for_each(|_| drop(block(MB))) })
        })
    });
    assert_named("churn", &[], || {
        profile_context!("outer", {
            (0..1000).for_each(|_| profile_context!("step", { drop(block(MB)) }))
        })
    });
}

#[test]
fn most_of_the_peak_outside_any_scope_is_pointed_out_unless_stacks_name_it() {
    let run = |stacks, outside, expected: &[&str]| {
        Child::new().env("GPUMEMPROF_STACKS", stacks).run(|| {
            let _outside = block(outside);
            let _inside = profile_context!("inside", { block(110 * MB - outside) });
            let summary = gpumemprof::get_summary();
            assert_eq!(named(&summary, "unscoped"), expected, "{summary}");
        });
    };
    run("off", 100 * MB, &[""]);
    run("off", 10 * MB, &[]);
    run("on", 100 * MB, &[]);
}

#[test]
fn what_a_worker_keeps_is_left_to_its_site() {
    let run = |stacks, expected: &[&str]| {
        Child::new().env("GPUMEMPROF_STACKS", stacks).run(|| {
            let work = || std::thread::spawn(|| block(64 * MB)).join().unwrap();
            let _kept = profile_context!("wait", { work() });
            let summary = gpumemprof::get_summary();
            assert_eq!(named(&summary, "unattached"), expected, "{summary}");
        });
    };
    run("off", &["wait"]);
    run("on", &[]);
}

#[test]
fn the_space_that_holds_the_most_is_the_headline() {
    isolated(|| {
        let _heap = block(8 * MB);
        Space::custom("metal").record_alloc(1, MB);
        assert_eq!(gpumemprof::get_summary().peak_space(), Some("heap"));
        Space::custom("metal").record_alloc(2, 11 << 30);
        let report = gpumemprof::get_summary().to_string();
        assert!(
            report.starts_with("gpumemprof: peak 11.00 GB in metal\n"),
            "{report}"
        );
    });
}

#[test]
fn a_pool_that_keeps_what_one_scope_needed_is_laid_at_that_scope() {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;
    static USED: AtomicU64 = AtomicU64::new(0);
    static RESERVED: AtomicU64 = AtomicU64::new(0);
    let run = |reserved_afterwards| {
        Space::custom("pool").sample_with(|| Some((USED.load(Relaxed), RESERVED.load(Relaxed))));
        RESERVED.store(1000 * MB, Relaxed);
        profile_context!("prefill", {
            USED.store(1000 * MB, Relaxed);
            drop(gpumemprof::get_summary());
            USED.store(10 * MB, Relaxed);
        });
        RESERVED.store(reserved_afterwards, Relaxed);
        (0..10).for_each(|_| profile_context!("decode", {}));
    };
    assert_named("slack", &["prefill"], || run(1000 * MB));
    assert_named("slack", &[], || run(32 * MB));
}

#[test]
fn a_quadratic_peak_is_pointed_out_where_it_would_set_the_peak() {
    let run = |weights, bytes: fn(u64) -> u64| {
        let weights = profile_context!("load", { block(weights) });
        for n in [200, 400, 600, 800, 1000] {
            profile_context!("forward", seq_len = n, {
                profile_context!("attention", seq_len = n, { drop(block(bytes(n))) })
            });
        }
        weights
    };
    assert_named("quadratic", &["forward/attention"], || {
        run(MB, |n| 4 * n * n)
    });
    assert_named("quadratic", &[], || run(MB, |n| 4000 * n));
    assert_named("quadratic", &[], || run(MB, |n| 4000 * n + n * n));
    assert_named("quadratic", &[], || run(500 * MB, |n| 4 * n * n));
}

#[test]
fn a_spaces_function_may_take_a_summary() {
    isolated(|| {
        let space = Space::custom("nosy")
            .sample_with(|| Some((gpumemprof::get_summary().limits().len() as u64 + 7, 9)));
        assert_eq!(
            gpumemprof::get_summary().space(space).unwrap().live_bytes,
            Some(7)
        );
    });
}
