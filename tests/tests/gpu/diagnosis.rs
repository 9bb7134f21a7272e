//! Holders, findings, fits, failures and thread rows on a device.

use gpumemprof::{Holder, Space, profile_context};
use gpumemprof_tests::{MB, Sim, sim};

use crate::{assert_passive, stream, tensor};

const CONTEXT: u64 = 300 * MB;

/// The device's holders, as paths and sizes.
fn on_device(holders: &[Holder]) -> Vec<(String, u64)> {
    let holders = holders.iter().filter(|holder| holder.space == "cuda:0");
    holders
        .map(|holder| (holder.path.as_ref().unwrap().join("/"), holder.bytes))
        .collect()
}

#[test]
fn holders_add_up_to_the_ledger_at_the_peak_and_now() {
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let stream = stream(0);
            let _outside = tensor(&stream, 100);
            let _weights = profile_context!("load", { tensor(&stream, 50 * MB) });
            let _output = profile_context!("forward", {
                drop(profile_context!("attention", { tensor(&stream, 200 * MB) }));
                tensor(&stream, 7)
            });
            let (summary, ledger) = (gpumemprof::get_summary(), sim::ledger(0));
            let (at_peak, alive) = (on_device(summary.at_peak()), on_device(summary.alive()));
            let holder = |path: &str, bytes| (path.to_owned(), bytes);
            assert_eq!(
                at_peak,
                [
                    holder("forward/attention", 200 * MB),
                    holder("load", 50 * MB),
                    holder("", 100)
                ]
            );
            assert_eq!(
                alive,
                [
                    holder("load", 50 * MB),
                    holder("", 100),
                    holder("forward", 7)
                ]
            );
            assert_eq!(
                [at_peak, alive].map(|holders| holders.iter().map(|(_, bytes)| bytes).sum::<u64>()),
                [ledger.peak_bytes, ledger.live_bytes]
            );
            assert_eq!(
                summary.space(Space::cuda(0)).unwrap().open_at_peak,
                [["forward", "attention"]]
            );
            assert_passive();
        });
    }
}

#[test]
fn growth_says_how_many_calls_are_left_and_the_device_bears_it_out() {
    Sim::new()
        .capacity(4000 * MB)
        .other_process(500 * MB)
        .run(|| {
            let stream = stream(0);
            let step = || profile_context!("step", { stream.alloc_zeros::<u8>(32 << 20).ok() });
            let _kept: Vec<_> = (0..20).map(|_| step().unwrap()).collect();
            let summary = gpumemprof::get_summary();
            let finding = &summary.findings()[0];
            assert_eq!(
                (&*finding.kind, &*finding.space, finding.bytes_per_call),
                ("growth", "cuda:0", Some(32 * MB))
            );
            assert_eq!(finding.path.as_ref().unwrap(), &["step"]);
            assert!(finding.seconds_left.unwrap() > 0.0);
            let further: Vec<_> = std::iter::from_fn(step).collect();
            let left = format!("after {} more calls", further.len());
            assert!(finding.message.contains(&left), "not {left}:\n{summary}");
        });
}

#[test]
fn a_failed_allocation_is_kept_and_reported() {
    Sim::new().capacity(1000 * MB).run(|| {
        let stream = stream(0);
        let _weights = profile_context!("load", { tensor(&stream, 400 * MB) });
        profile_context!("forward", batch = 32, {
            let _input = tensor(&stream, 10 * MB);
            profile_context!("attention", {
                assert!(stream.alloc_zeros::<u8>(600 << 20).is_err())
            });
        });
        let summary = gpumemprof::get_summary();
        let [failure] = summary.failures() else {
            panic!("{summary}")
        };
        assert_eq!(
            (&*failure.space, failure.requested_bytes, failure.live_bytes),
            ("cuda:0", 600 * MB, 410 * MB)
        );
        assert_eq!(
            on_device(&failure.holders),
            [("load".into(), 400 * MB), ("forward".into(), 10 * MB)]
        );
        assert!(
            summary
                .to_string()
                .contains("in forward, batch = 32 > attention"),
            "{summary}"
        );
        assert_passive();
    });
}

#[test]
fn a_full_device_is_told_from_a_pool_with_room() {
    Sim::new().capacity((300 + 100) * MB).run(|| {
        let stream = stream(0);
        // The pool reserves 96 MB, of which 26 are free, and leaves the device 4 MB.
        let _weights = tensor(&stream, 70 * MB);
        assert!(stream.alloc_zeros::<u8>(40 << 20).is_err());
        let plain = crate::raw::Function::named("cuMemAlloc_v2");
        assert!(plain.try_make(&[20 * MB]).is_err());
        assert_eq!(sim::ledger(0).pool_reserved_bytes, 96 * MB);

        let summary = gpumemprof::get_summary();
        let folder = tempfile::tempdir().unwrap();
        summary.save(folder.path().join("run.html")).unwrap();
        let page = std::fs::read_to_string(folder.path().join("run.html")).unwrap();
        let expected = [
            ("full", "the device was too full"),
            ("not_full", "the pool was not full"),
        ];
        for (at, (verdict, lead)) in expected.into_iter().enumerate() {
            let room = serde_json::json!({"verdict": verdict, "reserved_bytes": 96 * MB, "free_bytes": 26 * MB, "largest_gap_bytes": null});
            assert_eq!(serde_json::json!(summary)["failures"][at]["room"], room);
            let sentence = format!("{lead}: 26.00 MB of the 96.00 MB reserved was free");
            assert!(summary.to_string().contains(&sentence), "{summary}");
            assert!(page.contains(&sentence));
        }
        assert_passive();
    });
}

#[test]
fn a_program_that_dies_of_it_says_where() {
    let output = Sim::new().capacity(1000 * MB).output(|| {
        let stream = stream(0);
        let _weights = profile_context!("load", { tensor(&stream, 400 * MB) });
        profile_context!("forward", batch = 32, { tensor(&stream, 600 * MB) });
    });
    if !gpumemprof_tests::is_child() {
        let stderr = String::from_utf8_lossy(output.stderr.as_ref());
        assert!(!output.status.success());
        for part in [
            "out of memory",
            "in use in cuda:0",
            "the device was too full: 16.00 MB of the 416.00 MB reserved was free",
            "in forward, batch = 32",
            "held by load",
        ] {
            assert!(stderr.contains(part), "no {part:?} in\n{stderr}");
        }
    }
}

#[test]
fn threads_have_rows_by_name_after_they_end() {
    Sim::new().run(|| {
        let stream = stream(0);
        let work = |name: &str, bytes| {
            let stream = stream.clone();
            let worker = std::thread::Builder::new()
                .name(name.into())
                .spawn(move || {
                    drop(tensor(&stream, bytes));
                    tensor(&stream, MB)
                });
            worker.unwrap().join().unwrap()
        };
        let _kept = [
            work("loader", 30 * MB),
            work("loader", 20 * MB),
            work("decoder", 5 * MB),
        ];
        let summary = gpumemprof::get_summary();
        let rows = summary.threads().iter().filter(|row| row.space == "cuda:0");
        let rows = rows.map(|row| {
            (
                &*row.name,
                row.ended,
                row.peak_bytes,
                row.net_bytes,
                row.allocated_bytes,
            )
        });
        assert_eq!(
            rows.collect::<Vec<_>>(),
            [
                ("loader", 2, 30 * MB, 2 << 20, 52 * MB),
                ("decoder", 1, 5 * MB, 1 << 20, 6 * MB)
            ]
        );
        assert!(
            summary.to_string().contains("Threads in cuda:0"),
            "{summary}"
        );
    });
}

#[test]
fn the_largest_size_that_a_fit_allows_is_the_largest_that_the_device_does() {
    Sim::new()
        .capacity(4000 * MB)
        .other_process(500 * MB)
        .run(|| {
            let stream = stream(0);
            let _weights = profile_context!("load", { tensor(&stream, 640 * MB) });
            let runs = |n: u64| {
                profile_context!("attention", seq_len = n, {
                    stream.alloc_zeros::<f32>((n * n) as usize).is_ok()
                })
            };
            assert!([512, 1024, 2048, 4096].into_iter().all(runs));
            let fit = gpumemprof::get_summary()
                .fit(&["attention"], Space::cuda(0))
                .unwrap();
            let limit = fit.limit_bytes().unwrap();
            assert_eq!(limit, 4000 * MB - 500 * MB - CONTEXT);
            let largest = fit.largest_within("seq_len", limit).unwrap();
            assert!(runs(largest) && !runs(largest + 1), "{largest}");
        });
}

fn of_kind(kind: &str) -> Option<gpumemprof::Finding> {
    let summary = gpumemprof::get_summary();
    summary
        .findings()
        .iter()
        .find(|it| it.kind == kind)
        .cloned()
}

#[test]
fn a_page_that_a_server_thread_took_is_not_called_tensors() {
    let run = |tensors_before, is_seen_inside, expected| {
        Sim::new().run(|| {
            let stream = stream(0);
            let serve = move || {
                (0..tensors_before).for_each(|_| drop(tensor(&stream, MB)));
                tensor(&stream, 1024 * MB)
            };
            let server = std::thread::Builder::new().name("server".into());
            let _page = profile_context!("make", { server.spawn(serve).unwrap().join().unwrap() });
            if is_seen_inside {
                Space::custom("tensors")
                    .within(Space::cuda(0))
                    .record_alloc(1, MB);
            }
            assert_eq!(of_kind("pooled").map(|it| it.bytes), expected);
            assert!(
                !gpumemprof::get_summary()
                    .to_string()
                    .contains("live tensors")
            );
        });
    };
    run(0, false, Some(1024 * MB));
    run(50, false, None);
    run(0, true, None);
}

#[test]
fn a_pool_that_is_idle_is_laid_at_the_scope_that_emptied_it() {
    let run = |is_used_again: bool| {
        Sim::new().run(|| {
            let stream = stream(0);
            let model = profile_context!("load", { tensor(&stream, 2000 * MB) });
            profile_context!("chat", { drop(tensor(&stream, 200 * MB)) });
            profile_context!("unload", { drop(model) });
            let _again = is_used_again.then(|| tensor(&stream, 2000 * MB));
            std::thread::sleep(std::time::Duration::from_millis(400));
            profile_context!("list", {});
            let found =
                of_kind("slack").map(|it| (it.path.unwrap().concat(), it.bytes / (1000 * MB)));
            assert_eq!(found, (!is_used_again).then(|| ("unload".into(), 2)));
        });
    };
    run(false);
    run(true);
}

#[test]
fn a_gpu_gives_up_the_headline_only_to_a_space_that_dwarfs_it() {
    Sim::new().run(|| {
        let _weights = tensor(&stream(0), 200 * MB);
        drop(gpumemprof_tests::block(600 * MB));
        let summary = gpumemprof::get_summary();
        assert_eq!(summary.peak_space(), Some("cuda:0"));
        assert!(
            summary
                .to_string()
                .lines()
                .next()
                .unwrap()
                .ends_with(" MB in heap")
        );
        drop(gpumemprof_tests::block(900 * MB));
        assert_eq!(gpumemprof::get_summary().peak_space(), Some("heap"));
    });
}

#[test]
fn a_leak_in_a_frameworks_allocator_is_not_found_again_in_its_segments() {
    Sim::new().run(|| {
        let (stream, arena) = (stream(0), Space::custom("arena"));
        arena.within(Space::cuda(0));
        let step = |index| {
            let _scope = gpumemprof::profile_context("step");
            arena.record_alloc(index, 8 * MB);
            tensor(&stream, 8 * MB)
        };
        let _kept: Vec<_> = (1..=40).map(step).collect();
        let summary = gpumemprof::get_summary();
        let leaks = summary.findings().iter().filter(|it| it.kind == "growth");
        let spaces: Vec<_> = leaks.map(|it| &*it.space).collect();
        assert_eq!(spaces, ["arena"], "{summary}");
    });
}
