//! Families, and the limits that keep the profiler bounded.

use gpumemprof::{Profiler, Space, profile_context, profile_function};
use gpumemprof_tests::{KB, MB, block, isolated};

use crate::{assert_near, heap, paths, profile};

fn batches(profiler: &Profiler, range: std::ops::Range<u64>) {
    for i in range {
        profile_context!(profiler, "batch_{i}", {
            profile_context!("step", {
                drop(block(if i == 7 || i == 700 { i * KB } else { 100 }))
            });
        });
    }
}

#[test]
fn a_family_folds_past_256_members_and_is_found_at_any_size() {
    for (count, rows, worst) in [(8, 16, 7), (256, 512, 7), (257, 2, 7), (1000, 2, 700)] {
        let summary = profile(|profiler| batches(profiler, 0..count));
        assert_eq!(summary.scopes().len(), rows);
        assert_eq!(summary.scope(&["batch_3"]).is_some(), count <= 256);
        let family = summary.scope(&["batch_#"]).unwrap();
        assert_eq!(
            (
                family.calls,
                summary.scope(&["batch_#", "step"]).unwrap().calls
            ),
            (count, count)
        );
        assert_eq!(heap(&summary, &["batch_#", "step"]).peak_bytes, worst * KB);
        assert_eq!(
            family.worst_call(Space::HEAP).unwrap().name,
            Some(format!("batch_{worst}"))
        );
        assert_eq!(summary.limits(), [""; 0]);
    }
}

#[test]
fn a_million_batches_take_no_more_memory_than_a_thousand() {
    isolated(|| {
        let profiler = Profiler::new();
        let run = |range: std::ops::Range<u64>| {
            range.for_each(|i| profile_context!(profiler, "batch_{i}", {}));
            profiler.get_summary()
        };
        let early = run(0..1000).profiler_bytes().unwrap();
        let summary = run(1000..1_000_000);
        assert_eq!(summary.scope(&["batch_#"]).unwrap().calls, 1_000_000);
        assert_near(summary.profiler_bytes().unwrap(), early, 32 * KB);
    });
}

#[test]
fn request_ids_form_a_family() {
    let mut random = fastrand::Rng::with_seed(1);
    let summary = requests(|| format!("{:x}", random.u128(..)));
    assert_eq!(paths(&summary), ["request #", "request #/parse"]);
    assert_eq!(summary.limits(), [""; 0]);
}

#[test]
fn names_without_a_pattern_fold_into_other() {
    let mut random = fastrand::Rng::with_seed(1);
    let summary = requests(|| (0..12).map(|_| random.lowercase()).collect());
    assert!(summary.limits()[0].contains("(other)"));
}

/// Serves many requests, and checks that their calls and bytes add up.
fn requests(mut next_id: impl FnMut() -> String) -> gpumemprof::Summary {
    let ids: Vec<String> = (0..20_000).map(|_| next_id()).collect();
    let summary = profile(|profiler| {
        for id in &ids {
            profile_context!(profiler, "request {id}", {
                profile_context!("parse", { drop(block(100)) })
            });
        }
    });
    assert!(summary.scopes().len() <= 2 * 1025);
    for depth in [1, 2] {
        let rows = || {
            summary
                .scopes()
                .iter()
                .filter(|row| row.path.len() == depth)
        };
        assert_eq!(rows().map(|row| row.calls).sum::<u64>(), 20_000);
        assert_eq!(
            rows()
                .map(|row| row.memory(Space::HEAP).unwrap().allocated_bytes.unwrap())
                .sum::<u64>(),
            2_000_000
        );
    }
    summary
}

#[test]
fn nested_families_stay_bounded_and_keep_their_inner_names() {
    let summary = profile(|profiler| {
        for epoch in 0..8 {
            let _epoch = profiler.profile_context(format!("epoch_{epoch}"));
            for batch in 0..200 {
                profile_context!("batch_{batch}", {
                    (0..30).for_each(|layer| profile_context!("layer_{layer}", {}))
                });
            }
        }
    });
    assert!(summary.scopes().len() < 20_000);
    assert_eq!(
        summary
            .scope(&["epoch_#", "batch_#", "layer_29"])
            .unwrap()
            .calls,
        1600
    );
    assert!(summary.limits()[0].contains("folded early"));
}

#[test]
fn names_without_end_fill_the_tree_and_totals_stay_right() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut name = || (0..6).map(|_| random.lowercase()).collect::<String>();
    let names: Vec<[String; 3]> = (0..40_000).map(|_| [name(), name(), name()]).collect();
    let summary = profile(|profiler| {
        for (i, [a, b, c]) in names.iter().enumerate() {
            let _group = profiler.profile_context(&names[(i + 1) % 1000][2]);
            profile_context!(a, {
                profile_context!(b, { profile_context!(c, { drop(block(10)) }) })
            });
        }
    });
    assert!(
        summary.scopes().len() < 40_000,
        "{}",
        summary.scopes().len()
    );
    let outermost = summary.scopes().iter().filter(|row| row.path.len() == 1);
    assert_eq!(
        outermost
            .map(|row| row.memory(Space::HEAP).unwrap().net_bytes + row.calls.cast_signed())
            .sum::<i64>(),
        40_000
    );
}

#[test]
fn a_reset_forgets_that_a_family_was_folded() {
    let summary = profile(|profiler| {
        batches(profiler, 0..300);
        profiler.reset();
        batches(profiler, 0..1);
    });
    assert_eq!(paths(&summary), ["batch_0", "batch_0/step"]);
}

fn on_a_deep_stack(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        drop(
            std::thread::Builder::new()
                .stack_size(256 << 20)
                .spawn_scoped(scope, work)
                .unwrap(),
        )
    });
}

#[test]
fn direct_recursion_is_one_row_that_counts_memory_once() {
    #[profile_function]
    fn descend(depth: u32) {
        let _held = block(100);
        if depth > 1 {
            descend(depth - 1)
        } else {
            profile_context!("leaf", { drop(block(MB)) })
        }
    }
    let summary = profile(|profiler| {
        on_a_deep_stack(|| profile_context!(profiler, "test", { descend(50_000) }))
    });
    assert_eq!(
        paths(&summary),
        ["test", "test/descend", "test/descend/leaf"]
    );
    let (row, memory) = (
        summary.scope(&["test", "descend"]).unwrap(),
        heap(&summary, &["test", "descend"]),
    );
    assert_eq!(
        (row.calls, memory.peak_bytes, memory.allocated_bytes),
        (50_000, 5_000_000 + MB, Some(5_000_000 + MB))
    );
    assert!(row.total_ns <= summary.scope(&["test"]).unwrap().total_ns);
    assert_eq!(summary.limits(), [""; 0]);
}

fn nest(depth: u32, name: fn(u32) -> String) -> gpumemprof::Summary {
    fn descend(names: &[String]) {
        let _scope = gpumemprof::profile_context(&names[0]);
        let _held = block(100);
        if names.len() > 1 {
            descend(&names[1..]);
        }
    }
    let names: Vec<String> = (0..depth).map(name).collect();
    profile(|profiler| on_a_deep_stack(|| profile_context!(profiler, "test", { descend(&names) })))
}

#[test]
fn mutual_recursion_is_one_row_a_name_that_counts_memory_once() {
    let summary = nest(10_000, |depth| ["even", "odd"][depth as usize % 2].into());
    assert_eq!(paths(&summary), ["test", "test/even", "test/even/odd"]);
    for (path, bytes) in [
        (&["test", "even"][..], 1_000_000),
        (&["test", "even", "odd"], 999_900),
    ] {
        let memory = heap(&summary, path);
        assert_eq!(summary.scope(path).unwrap().calls, 5000);
        assert_eq!(
            (memory.peak_bytes, memory.allocated_bytes),
            (bytes, Some(bytes))
        );
    }
    assert_eq!(summary.limits(), [""; 0]);
}

#[test]
fn nesting_stops_at_the_depth_limit() {
    let summary = nest(10_000, |depth| format!("level {depth}"));
    assert_eq!(summary.scopes().len(), 128);
    assert_eq!(heap(&summary, &["test"]).peak_bytes, 1_000_000);
    assert!(summary.limits()[0].contains("deeper than 128"));
    assert!(
        summary
            .to_string()
            .lines()
            .all(|line| line.chars().count() <= 100)
    );
}

#[test]
fn a_long_name_is_cut_at_a_character() {
    let summary = profile(|profiler| drop(profiler.profile_context("語".repeat(1000))));
    assert_eq!(paths(&summary), ["語".repeat(66)]);
    assert!(summary.limits()[0].contains("were cut"));
}

#[test]
fn a_phase_that_starts_when_the_rows_have_run_out_has_its_own() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = || -> String { (0..12).map(|_| random.char('g'..='z')).collect() };
    let summary = profile(|profiler| {
        for _ in 0..100 {
            let phase = word();
            profile_context!(profiler, "{phase}", {
                for name in std::iter::repeat_with(&mut word).take(100) {
                    profile_context!("{name}", {});
                }
            });
        }
        profile_context!(profiler, "evaluate", {
            profile_context!("detail", { drop(block(5000)) })
        });
    });
    assert_eq!(heap(&summary, &["evaluate"]).peak_bytes, 5000);
    assert_eq!(heap(&summary, &["evaluate", "(other)"]).peak_bytes, 5000);
    assert!(summary.scope(&["(other)"]).is_none());
}

#[test]
fn a_reset_gives_back_the_room_of_freed_blocks_and_keeps_the_live_ones() {
    isolated(|| {
        let own_bytes = || {
            gpumemprof::global().reset();
            gpumemprof::get_summary().profiler_bytes().unwrap()
        };
        let mut blocks = Vec::with_capacity(30_000);
        let kept = profile_context!("kept", { block(5000) });
        let before = own_bytes();
        for (layer, part) in (0..50).flat_map(|layer| (0..50).map(move |part| (layer, part))) {
            profile_context!("layer_{layer}", {
                profile_context!("part_{part}", {
                    blocks.extend([(); 12].map(|()| block(4096)))
                })
            });
        }
        blocks.clear();
        assert_near(own_bytes(), before, 128 * KB);

        let held = || {
            let summary = gpumemprof::get_summary();
            let mut alive = summary.alive().iter();
            let kept =
                alive.find(|holder| holder.path.as_ref().is_some_and(|path| path == &["kept"]));
            kept.map(|holder| holder.bytes)
        };
        assert_eq!(held(), Some(5000));
        drop(kept);
        assert_eq!(held(), None);
    });
}
