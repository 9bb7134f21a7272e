//! Each form of the attribute, with a budget that is met to the byte. `failing` has the same forms
//! one byte over.

use std::num::ParseIntError;
use std::process::ExitCode;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Once};
use std::thread;

use gpumemprof::{Space, memory_test};
use gpumemprof_tests::{KB, MB, block, yield_once};

use crate::harness::{command, run, run_with};

#[memory_test(peak = "1 MB", net = "0 B")]
fn plain() {
    drop(block(MB));
    drop(block(MB));
}

#[memory_test(peak = "1 KB", net = "0 B")]
#[test]
fn with_its_own_test_attribute() {
    drop(block(KB));
}

#[memory_test(peak = "1 KB")]
fn r#return() -> Result<(), ParseIntError> {
    drop(block("1024".parse()?));
    Ok(())
}

#[memory_test(peak = "1 KB", net = "0 B")]
async fn async_alone() -> Result<(), ParseIntError> {
    let _held = block("1024".parse()?);
    yield_once().await;
    Ok(())
}

#[memory_test(peak = "1 KB", net = "0 B")]
#[tokio::test]
async fn above_tokio() {
    let _held = block(KB);
    tokio::runtime::Handle::current();
    yield_once().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[memory_test(peak = "1 KB", net = "0 B")]
async fn below_tokio() -> Result<(), ParseIntError> {
    let _held = block("1024".parse()?);
    tokio::runtime::Handle::current();
    yield_once().await;
    Ok(())
}

#[memory_test(peak = "0 B", net = "0 B", warmup = 2)]
fn warmup_leaves_out_first_uses() {
    static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| block(MB));
    static RUNS: AtomicU32 = AtomicU32::new(0);
    LazyLock::force(&TABLE);
    if RUNS.fetch_add(1, Relaxed) != 2 {
        drop(block(MB));
    }
}

#[memory_test(peak = "100 B", net = "0 B", space = "arena")]
fn in_a_custom_space() {
    let arena = Space::custom("arena");
    arena.record_alloc(1, 100);
    arena.record_free(1);
    drop(block(MB));
}

#[memory_test(peak = "64 KB")]
fn an_unattached_thread_is_not_counted() {
    thread::spawn(|| drop(block(MB))).join().unwrap();
}

#[memory_test(peak = "1100 KB", net = "0 B", threads = "all", warmup = 1)]
fn all_threads() -> ExitCode {
    let handed_over = thread::spawn(|| block(MB)).join().unwrap();
    drop(handed_over);
    ExitCode::SUCCESS
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[memory_test(peak = "1100 KB", threads = "all")]
async fn r#async() -> Result<(), tokio::task::JoinError> {
    tokio::spawn(async { drop(block(MB)) }).await
}

#[memory_test(peak = "0 B", net = "0 B", threads = "all")]
fn the_harness_is_not_counted_among_all_threads() {}

#[memory_test(peak = "0 B", net = "0 B")]
fn printing() {
    println!("to stdout");
    eprintln!("to stderr");
}

#[test]
fn captured_output_is_no_leak_and_is_still_shown() {
    run("passing::printing").passes_with(&["to stdout", "to stderr", "captured output"]);
    run_with(command().arg("--nocapture"), "passing::printing")
        .passes_with(&["to stdout"])
        .and_not("again");
}

#[test]
fn a_test_within_its_budget_runs_once() {
    run("passing::plain").passes_with(&[]).and_not("again");
}

#[memory_test(peak = "1100 KB", net = "0 B")]
#[should_panic(expected = "step 7")]
fn panicking() {
    let _held = block(MB);
    panic!("step {}", std::hint::black_box(7));
}

#[should_panic(expected = "in the subprocess")]
#[memory_test(net = "0 B", threads = "all", warmup = 1)]
async fn panicking_among_all_threads() {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| block(MB).leak().fill(0));
    panic!("in the subprocess");
}

#[test]
fn an_expected_panics_backtrace_is_not_counted() {
    for arguments in [&[][..], &["--nocapture"]] {
        let mut command = command();
        command.env("RUST_BACKTRACE", "1").args(arguments);
        run_with(&mut command, "passing::panicking").passes_with(&[]);
    }
}

#[memory_test(peak = "1 KB")]
#[should_panic(expected = "memory budget exceeded")]
fn a_broken_budget_is_a_panic_like_any_assertion() {
    drop(block(MB));
}
