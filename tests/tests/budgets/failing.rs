//! Tests that must fail, each run in a child by the test that follows it.

use std::sync::LazyLock;
use std::thread;

use gpumemprof::{Space, memory_test, profile_context};
use gpumemprof_tests::{KB, MB, block, yield_once};

use crate::harness::{command, run, run_with};

#[memory_test(peak = "1 MB", net = "1 KB")]
#[ignore = "fails on purpose"]
fn over_both() {
    profile_context!("load", {
        profile_context!("decode", { drop(block(3 * MB)) });
    });
    std::mem::forget(block(4 * KB));
}

#[test]
fn a_failure_names_budget_figure_and_excess_and_prints_the_tree() {
    for arguments in [&[][..], &["--nocapture"]] {
        run_with(command().args(arguments), "failing::over_both").fails_with(&[
            "peak in heap is 3.00 MB, over the budget of 1.00 MB by 2.00 MB",
            "net in heap is 4.00 KB, over the budget of 1.00 KB by 3.00 KB",
            "└─ load",
            "   └─ decode",
        ]);
    }
}

#[test]
fn an_ignored_test_is_not_run() {
    let output = command()
        .args(["failing::over_both", "--exact"])
        .output()
        .unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).contains("0 failed; 1 ignored"));
}

#[ignore = "fails on purpose"]
#[memory_test(peak = "1 KB")]
fn sync() -> Result<(), String> {
    drop(block(KB + 1));
    Ok(())
}

#[memory_test(peak = "1 KB")]
#[ignore = "fails on purpose"]
async fn async_alone() {
    let _held = block(KB);
    yield_once().await;
    drop(block(1));
}

#[memory_test(peak = "1 KB")]
#[tokio::test]
#[ignore = "fails on purpose"]
async fn above_tokio() {
    let _held = block(KB);
    yield_once().await;
    drop(block(1));
}

#[tokio::test]
#[memory_test(peak = "1 KB")]
#[ignore = "fails on purpose"]
async fn below_tokio() {
    let _held = block(KB);
    yield_once().await;
    drop(block(1));
}

#[memory_test(peak = "99 B", space = "arena")]
#[ignore = "fails on purpose"]
fn custom() {
    Space::custom("arena").record_alloc(1, 100);
}

#[memory_test(net = "0 B", warmup = 3)]
#[ignore = "fails on purpose"]
fn printing_and_leaking() {
    println!("some output");
    std::mem::forget(block(1));
}

#[memory_test(net = "0 B", threads = "all", warmup = 1)]
#[ignore = "fails on purpose"]
fn leaking_on_a_thread() {
    thread::spawn(|| std::mem::forget(block(1))).join().unwrap();
}

#[test]
fn one_byte_too_many_fails_in_every_form() {
    for test in [
        "sync",
        "async_alone",
        "above_tokio",
        "below_tokio",
        "custom",
        "printing_and_leaking",
        "leaking_on_a_thread",
    ] {
        run(&format!("failing::{test}")).fails_with(&["budget exceeded", " by 1 B\n"]);
    }
}

#[memory_test(net = "0 B")]
#[ignore = "fails on purpose"]
fn first_use() {
    static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| block(MB));
    LazyLock::force(&TABLE);
}

#[test]
fn a_second_run_is_no_warmup() {
    run("failing::first_use").fails_with(&["net in heap is 1.00 MB", "warmup = 1"]);
}

#[memory_test(peak = "1 MB", threads = "all")]
#[ignore = "fails on purpose"]
fn pool() {
    thread::spawn(|| drop(block(2048 * MB))).join().unwrap();
}

#[memory_test(peak = "1 MB", threads = "all")]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "fails on purpose"]
async fn spawned_task() {
    tokio::spawn(async { drop(block(2048 * MB)) })
        .await
        .unwrap();
}

#[memory_test(peak = "1 MB")]
#[ignore = "fails on purpose"]
fn attached() {
    let work = gpumemprof::current().wrap(|| drop(block(2048 * MB)));
    thread::spawn(work).join().unwrap();
}

#[test]
fn other_threads_count_when_attached_or_asked_for() {
    for test in ["pool", "spawned_task", "attached"] {
        run(&format!("failing::{test}")).fails_with(&["peak in heap is 2.00 GB"]);
    }
}

#[memory_test(peak = "1 TB", space = "cuda:0")]
#[ignore = "fails on purpose"]
fn no_gpu() {}

#[memory_test(peak = "1 TB", space = "haep")]
#[ignore = "fails on purpose"]
fn misspelt() {}

#[memory_test(peak = "1 TB", space = "metal")]
#[ignore = "fails on purpose"]
fn sampled() {
    Space::custom("metal").sample_with(|| Some((1, 1)));
    profile_context!("step", {});
}

#[memory_test(peak = "64 megs")]
#[should_panic]
#[ignore = "fails on purpose"]
fn no_size() {
    panic!("never reached");
}

#[test]
fn a_budget_that_cannot_be_checked_fails() {
    run("failing::no_gpu").fails_with(&["cuda:0 was not measured\n  "]);
    run("failing::misspelt").fails_with(&["haep was not measured", "in use are heap"]);
    run("failing::sampled").fails_with(&["metal was only sampled", "lower bound"]);
    run("failing::no_size").fails_with(&["budget `peak`: `64 megs` is not a size"]);
}

#[memory_test(peak = "0 B")]
#[ignore = "fails on purpose"]
fn error() -> Result<(), String> {
    Err("its own cause".into())
}

#[memory_test(peak = "0 B", warmup = 1)]
#[ignore = "fails on purpose"]
fn panic_in_warmup() {
    static FIRST: std::sync::Once = std::sync::Once::new();
    FIRST.call_once(|| panic!("its own cause"));
}

#[memory_test(peak = "0 B", threads = "all")]
#[ignore = "fails on purpose"]
fn error_alone() -> Result<(), String> {
    Err("its own cause".into())
}

#[memory_test(peak = "0 B", threads = "all")]
#[ignore = "fails on purpose"]
fn panic_alone() {
    panic!("its own cause");
}

#[test]
fn a_failing_body_fails_for_its_own_cause() {
    for test in ["error", "panic_in_warmup", "error_alone", "panic_alone"] {
        run(&format!("failing::{test}"))
            .fails_with(&["its own cause"])
            .and_not("budget exceeded");
    }
}

#[memory_test(peak = "1 MB")]
#[should_panic]
#[ignore = "fails on purpose"]
fn expected_panic_over_budget() {
    let _held = block(2 * MB);
    panic!("expected");
}

#[memory_test(peak = "1 MB", threads = "all")]
#[should_panic(expected = "this")]
#[ignore = "fails on purpose"]
fn another_panic() {
    panic!("that");
}

#[memory_test(peak = "1 MB", threads = "all")]
#[should_panic]
#[ignore = "fails on purpose"]
fn no_panic() {}

#[test]
fn should_panic_hides_neither_a_budget_nor_the_wrong_ending() {
    run("failing::expected_panic_over_budget").fails_with(&["peak in heap is 2.00 MB"]);
    run("failing::another_panic").fails_with(&["did not contain expected string"]);
    run("failing::no_panic").fails_with(&["did not panic"]);
}

#[memory_test(peak = "1 MB", threads = "all")]
#[ignore = "fails on purpose"]
fn exits() {
    std::process::exit(0);
}

#[test]
#[ignore = "fails on purpose"]
#[allow(unnameable_test_items)]
fn calls_a_test_that_the_harness_does_not_know() {
    #[memory_test(peak = "1 MB", threads = "all")]
    fn hidden() {}
    hidden();
}

#[test]
fn a_subprocess_that_judged_nothing_fails() {
    run("failing::exits").fails_with(&["the subprocess ended early"]);
    run("failing::calls_a_test_that_the_harness_does_not_know")
        .fails_with(&["ran no test named `failing::hidden`"]);
}
