//! Leaks, and the things that only look like them.

use std::collections::VecDeque;
use std::sync::mpsc;

use gpumemprof::{Space, Summary, profile_context};
use gpumemprof_tests::{Child, KB, MB, block, isolated};

use crate::{assert_near, named};

type Kept = VecDeque<Vec<u8>>;

/// Runs `program` alone in a process, and checks which scopes are said to grow.
#[track_caller]
fn assert_growth(expected: &[&str], program: impl FnOnce(&mut Kept), check: impl FnOnce(&Summary)) {
    isolated(|| {
        let mut kept = Kept::with_capacity(100_000);
        program(&mut kept);
        let summary = gpumemprof::get_summary();
        assert_eq!(named(&summary, "growth"), expected, "{summary}");
        check(&summary);
    });
}

#[track_caller]
fn assert_healthy(program: impl FnOnce(&mut Kept)) {
    assert_growth(&[], program, |summary| {
        assert!(!summary.scopes().is_empty())
    });
}

fn growth(summary: &Summary) -> &gpumemprof::Finding {
    summary
        .findings()
        .iter()
        .find(|finding| finding.kind == "growth")
        .unwrap()
}

#[test]
fn a_leak_is_named_with_its_pace_and_the_time_left() {
    let program = |kept: &mut Kept| {
        Space::HEAP.with_capacity(1000 * MB);
        for _ in 0..100 {
            profile_context!("step", {
                let _input = profile_context!("input", { block(3 * MB) });
                kept.push_back(profile_context!("loss", { block(MB) }));
            });
        }
    };
    // The peak is 105.3 MB: 100 losses, one input and the list that keeps them.
    assert_growth(&["step/loss"], program, |summary| {
        let finding = growth(summary);
        assert_eq!(
            (finding.bytes_per_call, finding.bytes),
            (Some(MB), 100 * MB)
        );
        assert!(
            finding.message.contains("after 894 more calls") && finding.seconds_left.is_some(),
            "{summary}"
        );
    });
}

#[test]
fn a_family_is_named_at_any_size() {
    for batches in [10, 200, 5000] {
        let program = |kept: &mut Kept| {
            (0..batches)
                .for_each(|i| kept.push_back(profile_context!("batch_{i}", { block(64 * KB) })))
        };
        assert_growth(&["batch_#"], program, |summary| {
            assert_eq!(growth(summary).bytes_per_call, Some(64 * KB))
        });
    }
}

#[test]
fn a_leak_is_found_behind_a_large_warm_up_and_before_a_later_phase() {
    let program = |kept: &mut Kept| {
        for i in 0..400 {
            kept.push_back(profile_context!("train", {
                let _working = [MB; 4].map(block);
                block(if i == 0 { 500 * MB } else { 16 * KB })
            }));
        }
        (0..20).for_each(|_| profile_context!("evaluate", { drop(block(MB)) }));
    };
    assert_growth(&["train"], program, |summary| {
        assert_eq!(growth(summary).bytes_per_call, Some(16 * KB))
    });
}

#[test]
fn a_leak_on_short_lived_threads_is_found() {
    let program = |kept: &mut Kept| {
        for _ in 0..100 {
            let request = || {
                (0..20)
                    .map(|_| profile_context!("request", { block(8 * KB) }))
                    .collect::<Vec<_>>()
            };
            kept.extend(std::thread::spawn(request).join().unwrap());
        }
    };
    assert_growth(&["request"], program, |summary| {
        assert_near(growth(summary).bytes_per_call.unwrap(), 8 * KB, 400)
    });
}

#[test]
fn the_holder_is_named_even_when_its_net_is_zero() {
    let program = |kept: &mut Kept| {
        for _ in 0..200 {
            let input = profile_context!("produce", { block(MB) });
            kept.push_back(profile_context!("convert", { (block(MB), drop(input)).0 }));
        }
    };
    assert_growth(&["convert"], program, |_| {});
}

#[test]
fn beside_a_healthy_producer_and_consumer_the_third_scope_is_named() {
    for (passed, leaked) in [(MB, 16 * KB), (1000, 100)] {
        let program = |kept: &mut Kept| {
            let (send, receive) = mpsc::sync_channel(2);
            let consumer = std::thread::spawn(|| {
                receive
                    .into_iter()
                    .for_each(|item| profile_context!("consume", { drop(item) }))
            });
            for _ in 0..20_000 {
                send.send(profile_context!("produce", { block(passed) }))
                    .unwrap();
                kept.push_back(profile_context!("third", { block(leaked) }));
            }
            drop(send);
            consumer.join().unwrap();
        };
        assert_growth(&["third"], program, |summary| {
            assert_eq!(growth(summary).bytes_per_call, Some(leaked))
        });
    }
}

#[test]
fn small_blocks_that_two_scopes_leak_are_told_apart() {
    let program = |kept: &mut Kept| {
        for _ in 0..20_000 {
            kept.extend([
                profile_context!("first", { block(100) }),
                profile_context!("second", { block(120) }),
            ]);
        }
    };
    assert_growth(&["second", "first"], program, |summary| {
        let paces = summary.findings().iter().map(|it| it.bytes_per_call);
        assert_eq!(paces.collect::<Vec<_>>(), [Some(120), Some(100)]);
    });
}

#[test]
fn warm_up_and_caches_that_level_off_are_not_growth() {
    for bytes in [MB, 2000] {
        for (calls, filled_at) in [(1000, 5), (1000, 500), (2000, 1500)] {
            assert_healthy(|kept| {
                (0..calls).for_each(|i| {
                    profile_context!("step", {
                        kept.extend((i < filled_at).then(|| block(bytes)))
                    })
                })
            });
        }
        assert_healthy(|kept| {
            for _ in 0..1000 {
                profile_context!("evicting", {
                    kept.push_back(block(bytes));
                    kept.drain(..kept.len().saturating_sub(300));
                });
            }
        });
    }
}

#[test]
fn memory_that_is_cleared_at_any_period_is_not_growth() {
    isolated(|| {
        let mut kept = Vec::with_capacity(200);
        for period in 2..200 {
            let profiler = gpumemprof::Profiler::new();
            for call in 1..=1000 {
                kept.push(profile_context!(profiler, "step", { block(64 * KB) }));
                kept.retain(|_| call % period != 0);
            }
            assert_eq!(
                named(&profiler.get_summary(), "growth"),
                [""; 0],
                "period {period}"
            );
            kept.clear();
        }
    });
}

#[test]
fn a_model_loaded_layer_by_layer_is_not_growth() {
    let infer = || (0..20).for_each(|_| profile_context!("infer", { drop(block(MB)) }));
    assert_healthy(|kept| {
        profile_context!("load", {
            (0..32).for_each(|i| kept.push_back(profile_context!("part_{i}", { block(MB) })))
        })
    });
    assert_healthy(|kept| {
        (0..32).for_each(|_| kept.push_back(profile_context!("part", { block(MB) })));
        infer();
    });
    assert_healthy(|kept| {
        (0..700).for_each(|_| {
            kept.extend(profile_context!("load_tensor", {
                [block(MB), block(3000)]
            }))
        });
        infer();
    });
}

#[test]
fn memory_that_is_freed_later_elsewhere_is_not_growth() {
    for bytes in [MB, 2000] {
        assert_healthy(|kept| {
            (0..500).for_each(|_| kept.push_back(profile_context!("collect", { block(bytes) })));
            kept.clear();
        });
    }
}

#[test]
fn a_buffer_that_scopes_take_turns_to_replace_is_counted_once() {
    let program = |kept: &mut Kept| {
        let mut lengths = [0; 2];
        kept.extend([Vec::new(), Vec::new()]);
        for _ in 0..40 {
            let _request = gpumemprof::profile_context("request");
            // Each ends up with one of the buffers, and for a while has both.
            for (name, buffers) in [("prefill", 0..2), ("decode", 0..2), ("finish", 0..1)] {
                let _scope = gpumemprof::profile_context(name);
                for at in buffers {
                    lengths[at] += 20 * KB;
                    kept[at] = block(lengths[at]);
                }
            }
        }
    };
    assert_growth(&["request"], program, |summary| {
        assert_eq!(growth(summary).bytes_per_call, Some(100 * KB), "{summary}")
    });
}

#[test]
fn a_name_that_suggests_loading_hides_no_leak() {
    for name in ["send_payload", "ModelLoader::next", "init_layer"] {
        let program = |kept: &mut Kept| {
            (0..32).for_each(|_| kept.push_back(profile_context!(name, { block(MB) })))
        };
        assert_growth(&[name], program, |_| {});
    }
}

#[test]
fn loading_small_blocks_does_not_hide_a_later_leak_of_them() {
    let program = |kept: &mut Kept| {
        (0..500).for_each(|_| kept.push_back(profile_context!("load_word", { block(2000) })));
        (0..20_000).for_each(|_| kept.push_back(profile_context!("request", { block(100) })));
    };
    assert_growth(&["request"], program, |_| {});
}

#[cfg(target_os = "linux")]
#[test]
fn a_leak_is_still_found_after_it_has_taken_all_there_is() {
    let program = |kept: &mut Kept| {
        let limit = |rlim_cur| {
            let limits = libc::rlimit {
                rlim_cur,
                rlim_max: libc::RLIM_INFINITY,
            };
            // SAFETY: it only reads the structure.
            let status = unsafe { libc::setrlimit(libc::RLIMIT_DATA, &raw const limits) };
            assert_eq!(status, 0);
        };
        limit(400 * MB);
        for _ in 0..1000 {
            profile_context!("step", {
                let mut entry = Vec::new();
                let granted = std::hint::black_box(&mut entry).try_reserve_exact(2 << 20);
                kept.extend(granted.ok().map(|()| entry));
            });
        }
        limit(libc::RLIM_INFINITY);
    };
    assert_growth(&["step"], program, |summary| {
        assert!(!summary.failures().is_empty());
        assert_eq!(growth(summary).bytes, summary.alive()[0].bytes);
    });
}

#[test]
fn a_leak_on_a_pool_of_threads_names_the_scope_during_which_it_happened() {
    let program = |kept: &mut Kept| {
        let ((ask, jobs), (answer, results)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        std::thread::spawn(move || {
            jobs.into_iter()
                .for_each(|()| answer.send(block(200 * KB)).unwrap())
        });
        for _ in 0..300 {
            profile_context!("request", {
                profile_context!("read", { drop(block(30 * KB)) });
                profile_context!("encode", {
                    ask.send(()).unwrap();
                    kept.push_back(results.recv().unwrap());
                });
            });
        }
    };
    assert_growth(&["request/encode"], program, |summary| {
        assert_eq!(growth(summary).bytes, 60_000 * KB)
    });
}

#[test]
fn without_stacks_the_scope_is_still_named() {
    Child::new().env("GPUMEMPROF_STACKS", "off").run(|| {
        let mut kept = Kept::with_capacity(100_000);
        for _ in 0..10_000 {
            profile_context!("score", { drop(block(50 * KB)) });
            kept.push_back(profile_context!("log", { block(500) }));
        }
        let summary = gpumemprof::get_summary();
        assert_eq!(named(&summary, "growth"), ["log"], "{summary}");
        assert_eq!(growth(&summary).bytes_per_call, Some(500));
    });
}

#[test]
fn spans_hide_no_leak() {
    use tracing_subscriber::prelude::*;

    let program = |kept: &mut Kept| {
        tracing_subscriber::registry()
            .with(gpumemprof::TracingLayer::new())
            .init();
        let layers: Vec<_> = (0..30).map(|_| tracing::trace_span!("block")).collect();
        for _ in 0..40 {
            let _step = tracing::info_span!("step").entered();
            for layer in &layers {
                let _layer = layer.enter();
                drop(block(MB));
                // Each layer's share is too small to report.
                kept.push_back(block(5 * KB));
            }
        }
    };
    isolated(|| {
        let mut kept = Kept::with_capacity(1200);
        program(&mut kept);
        let summary = gpumemprof::get_summary();
        assert_eq!(named(&summary, "growth").len(), 1, "{summary}");
        assert_near(growth(&summary).bytes, 6000 * KB, 300 * KB);
    });
}

#[test]
fn of_thousands_of_leaking_scopes_the_worst_is_named_first() {
    isolated(|| {
        // Letters, since names that differ only in digits are one family.
        let name = |n: u32| {
            n.to_string()
                .bytes()
                .map(|digit| char::from(digit - b'0' + b'a'))
                .collect::<String>()
        };
        let mut kept = Vec::with_capacity(50_000);
        for _ in 0..8 {
            for outer in 0..100 {
                let _outer = gpumemprof::profile_context(name(outer));
                for inner in 0..50 {
                    let bytes = if (outer, inner) == (77, 12) {
                        8 * MB
                    } else {
                        4 * KB
                    };
                    kept.push(profile_context!(name(inner), { block(bytes) }));
                }
            }
        }
        let summary = gpumemprof::get_summary();
        // All the others together leak more, and are one finding without a scope.
        let first_named = named(&summary, "growth")
            .into_iter()
            .find(|path| !path.is_empty());
        assert_eq!(first_named.unwrap(), "hh/bc", "{summary}");
    });
}

/// Runs `work` under a stack of its own for each `route`, as a pool's joins do.
#[inline(never)]
fn by_route(route: u32, work: &mut dyn FnMut()) {
    #[inline(never)]
    fn turn(route: u32, work: &mut dyn FnMut()) {
        by_route(route, work);
        std::hint::black_box(route);
    }
    match route {
        0 | 1 => work(),
        _ if route.is_multiple_of(2) => by_route(route / 2, work),
        _ => turn(route / 2, work),
    }
    std::hint::black_box(());
}

#[test]
fn many_stacks_with_a_sample_each_are_a_leak_only_if_their_blocks_stay() {
    #[gpumemprof::main(install = false)]
    fn program(loaded_blocks: usize, keeps: bool) {
        let mut kept = Kept::with_capacity(1024);
        profile_context!("load", {
            (0..loaded_blocks).for_each(|_| drop(block(64 * KB)))
        });
        for route in 1024..2048 {
            let mut work = || kept.extend(Some(block(3 * KB)).filter(|_| keeps));
            std::thread::scope(|scope| _ = scope.spawn(|| by_route(route, &mut work)));
        }
    }
    // After a long load, much of the rest is in the run's last instant.
    for (loaded_blocks, keeps) in [(0, false), (200, false), (2000, false), (0, true)] {
        let child = Child::new().env("GPUMEMPROF", "text");
        let report = child.output(|| program(loaded_blocks, keeps)).stderr;
        assert!(report.contains("gpumemprof: peak"), "{report}");
        assert_eq!(
            report.contains("! growth"),
            keeps,
            "{loaded_blocks}: {report}"
        );
    }
}
