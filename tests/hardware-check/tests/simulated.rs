//! The check itself, on the simulated driver.
#![cfg(target_os = "linux")]

use gpumemprof_tests::Sim;

/// The exit code and everything printed.
fn check(machine: &Sim, arguments: &[&str]) -> (Option<i32>, String) {
    let program = env!("CARGO_BIN_EXE_gpumemprof-hardware-check");
    let output = machine.command(program).args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text)
}

#[track_caller]
fn assert_prints(machine: &Sim, code: i32, lines: &[&str]) -> String {
    let (found, text) = check(machine, &[]);
    assert_eq!(found, Some(code), "{machine:?}\n{text}");
    for line in lines {
        assert!(text.contains(line), "no `{line}` on {machine:?} in\n{text}");
    }
    text
}

#[test]
fn it_passes_and_tells_which_way_each_unknown_falls() {
    for (deferred, when) in [(false, "at the free"), (true, "later than the free")] {
        for (current, mark) in [(false, "0"), (true, "the current level")] {
            for (rounding, taken) in [(1, 513), (512, 1024), (2 << 20, 2 << 20)] {
                let machine = Sim::new()
                    .devices(1)
                    .deferred_free(deferred)
                    .mark_resets_to_current(current)
                    .rounding(rounding);
                let text = assert_prints(
                    &machine,
                    0,
                    &[
                        &format!("on an idle stream: {when}\n"),
                        "behind a busy stream: unknown",
                        &format!("after a reset reads: {mark}\n"),
                        &format!("a request for 513 takes: {taken}\n"),
                        "a pool read during capture: not safe\n",
                        " ns hooked",
                        "ok       the median scope where NVML is the source",
                        "survives scopes, sampling and a summary: true\n",
                        "survives a careless read of the pool: false\n",
                        "ok       a peak behind queued work",
                        "ok       the peak, after the driver's exit handlers",
                    ],
                );
                // A simulated stream is never busy.
                let skipped: Vec<_> = text.lines().filter(|it| it.contains("skipped")).collect();
                assert!(
                    matches!(skipped[..], [only] if only.contains("waits for the device")),
                    "{text}"
                );
            }
        }
    }
}

#[test]
fn every_visible_device_is_checked() {
    let machine = Sim::new().devices(3).visible_devices("2,0");
    let text = assert_prints(
        &machine,
        0,
        &["Simulated GPU 2", "Simulated GPU 0", "cuda:1 cost"],
    );
    assert!(!text.contains("cuda:2"), "{text}");
}

#[test]
fn a_driver_that_miscounts_fails_it() {
    let lines = [
        "MISMATCH the driver's count",
        "MISMATCH outer peak",
        "FAILED: cuda:0 hooks",
    ];
    assert_prints(&Sim::new().devices(1).miscount(true), 1, &lines);
}

#[test]
fn what_a_machine_lacks_is_skipped_with_the_reason() {
    let machine = || Sim::new().devices(1);
    assert_prints(
        &machine().pools(false),
        0,
        &["skipped  watermarks: the device has no memory pools"],
    );
    for machine in [machine().without_nvml(), machine().container(true)] {
        assert_prints(&machine, 0, &["skipped  the fallback: NVML"]);
    }
}

#[test]
fn no_gpu_and_bad_arguments_have_codes_of_their_own() {
    let lines = ["no GPU to check: cuInit answered CUDA_ERROR_NO_DEVICE"];
    assert_prints(&Sim::new().visible_devices(""), 2, &lines);
    assert_eq!(check(&Sim::new(), &["--stage", "none", "0"]).0, Some(64));
}
