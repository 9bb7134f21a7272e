//! The watchdog on simulated GPUs.

use gpumemprof::AlertLevel::{Critical, Warning};
use gpumemprof::{Space, Watchdog};
use gpumemprof_tests::sim::{self, CONTEXT_BYTES};
use gpumemprof_tests::{MB, Sim};

use crate::gpu::{stream, tensor, unhooked};
use crate::watchdog::{NEVER, PATIENCE, Watched, refusal};

const TOTAL: u64 = 10_000 * MB;

#[test]
fn a_device_used_later_is_watched_whole_and_passively() {
    for machine in [
        Sim::new(),
        unhooked(),
        Sim::new().container(true),
        unhooked().pools(false),
    ] {
        machine.capacity(TOTAL).other_process(4000 * MB).run(|| {
            let watched = Watched::start(Watchdog::on_devices().interval(NEVER));
            assert_eq!(watched.look(), []);
            assert!(!sim::is_loaded());

            let stream = stream(1);
            sim::clear_log();
            assert_eq!(watched.look(), []);
            let _held = tensor(&stream, 4096 * MB);
            let [alert] = watched.look()[..] else {
                panic!("not one alert")
            };
            let used = 4000 * MB + sim::ledger(1).process_bytes;
            assert_eq!(
                (
                    alert.level,
                    alert.space,
                    alert.used_bytes,
                    alert.peak_bytes,
                    alert.limit_bytes
                ),
                (Warning, Some(Space::cuda(1)), used, used, TOTAL)
            );
            assert!(alert.includes_other_processes);

            sim::set_other_process(1, 5200 * MB);
            assert_eq!(watched.levels(), [Critical]);
            assert_eq!(watched.look(), []);
            assert_eq!(sim::forbidden_calls(), []);
        });
    }
}

#[test]
fn a_spike_that_nvml_never_saw_is_not_missed() {
    for machine in [Sim::new(), unhooked()] {
        machine.capacity(TOTAL).other_process(4000 * MB).run(|| {
            let stream = stream(0);
            let watched = Watched::start(Watchdog::on_device(0).interval(NEVER));
            for _ in 0..2 {
                drop(tensor(&stream, 4096 * MB));
                stream.synchronize().unwrap();
                let [alert] = watched.look()[..] else {
                    panic!("not one alert")
                };
                let rest = 4000 * MB + CONTEXT_BYTES;
                assert_eq!(
                    (alert.peak_bytes, alert.used_bytes),
                    (rest + 4096 * MB, rest)
                );
                assert_eq!(watched.look(), []);
            }
        });
    }
}

#[test]
fn a_past_spike_is_not_added_to_what_others_took_after_it() {
    Sim::new().capacity(TOTAL).run(|| {
        let stream = stream(0);
        let _first = tensor(&stream, MB);
        let watched = Watched::start(Watchdog::on_device(0).interval(NEVER));
        drop(tensor(&stream, 5000 * MB));
        stream.synchronize().unwrap();
        sim::set_other_process(0, 5000 * MB);
        assert_eq!(watched.look(), []);
    });
}

#[test]
fn each_device_has_its_own_thresholds_and_one_can_be_chosen() {
    Sim::new().capacity(TOTAL).run(|| {
        let (all, second) = (
            Watched::start(Watchdog::on_devices()),
            Watched::start(Watchdog::on_device(1)),
        );
        let _held = [0, 1].map(|ordinal| {
            let held = tensor(&stream(ordinal), 8000 * MB);
            let alert = all.alerts.recv_timeout(PATIENCE).unwrap();
            assert_eq!(alert.space, Some(Space::cuda(ordinal as u32)));
            held
        });
        let spaces: Vec<_> = second.look().iter().map(|alert| alert.space).collect();
        assert_eq!((spaces, all.look()), (vec![Some(Space::cuda(1))], vec![]));
    });
}

#[test]
fn without_nvml_it_says_that_the_figure_is_this_processs() {
    Sim::new().capacity(TOTAL).without_nvml().run(|| {
        let _held = tensor(&stream(0), 8192 * MB);
        let alert = Watched::start(Watchdog::on_devices()).look()[0];
        assert_eq!(
            (
                alert.used_bytes,
                alert.limit_bytes,
                alert.includes_other_processes
            ),
            (8192 * MB, TOTAL, false)
        );
    });
}

#[test]
fn a_given_limit_applies_to_live_tensors() {
    Sim::new().run(|| {
        let watched = Watched::start(Watchdog::on_space(Space::cuda(0), 100 * MB).interval(NEVER));
        let _held = tensor(&stream(0), 90 * MB);
        let [alert] = watched.look()[..] else {
            panic!("not one alert")
        };
        assert_eq!((alert.level, alert.used_bytes), (Warning, 90 * MB));
    });
}

#[test]
fn a_device_that_cannot_be_watched_is_an_error_or_one_line() {
    Sim::new().env("GPUMEMPROF_CUDA", "off").run(|| {
        assert!(refusal(Watchdog::on_devices()).contains("GPUMEMPROF_CUDA is off"));
    });
    for (machine, ordinal, cause) in [
        (
            Sim::new().unified_memory(true),
            0,
            "shares the host's memory",
        ),
        (Sim::new(), 2, "no GPU has that ordinal"),
    ] {
        let output = machine.output(|| {
            let early = Watchdog::on_device(ordinal).start().unwrap();
            let _stream = stream(0);
            early.check();
            early.check();
            assert!(refusal(Watchdog::on_device(ordinal)).contains(cause));
        });
        assert!(output.status.success(), "{output:?}");
        let lines: Vec<_> = output.stderr.lines().collect();
        assert!(
            matches!(lines[..], [line] if line.contains(cause)),
            "{lines:?}"
        );
    }
}

#[test]
fn cleanup_follows_the_critical_callback_only_when_asked_for() {
    for cleanup in [false, true] {
        Sim::new().capacity(TOTAL).run(|| {
            let stream = stream(0);
            let builder = Watchdog::on_devices().interval(NEVER).cleanup(cleanup);
            let context = stream.context().clone();
            let mut cache = Some(tensor(&stream, 9600 * MB));
            sim::clear_log();
            let watchdog = builder.on_warning(|_| ()).on_critical(move |_| {
                context.bind_to_thread().unwrap();
                drop(cache.take());
            });
            let watchdog = watchdog.start().unwrap();
            watchdog.check();
            let ledger = sim::ledger(0);
            let reserved = if cleanup { 0 } else { 9600 * MB };
            assert_eq!(
                (ledger.live_bytes, ledger.pool_reserved_bytes),
                (0, reserved)
            );
            assert_eq!(sim::forbidden_calls().is_empty(), !cleanup);
        });
    }
}
