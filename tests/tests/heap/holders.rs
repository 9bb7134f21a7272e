//! Who holds what, at the peak and now.

use std::collections::BTreeMap;

use gpumemprof::{Holder, Profiler, Space, profile_context};
use gpumemprof_tests::{Child, KB, MB, block, isolated};

use crate::assert_near;

fn in_scopes(holders: &[Holder]) -> Vec<(String, u64)> {
    let named = holders
        .iter()
        .filter_map(|holder| Some((holder.path.as_ref()?.join("/"), holder.bytes)));
    named.filter(|(path, _)| !path.is_empty()).collect()
}

fn list(holders: &[(&str, u64)]) -> Vec<(String, u64)> {
    holders
        .iter()
        .map(|(path, bytes)| ((*path).into(), *bytes))
        .collect()
}

#[test]
fn the_peak_keeps_its_holders_after_they_have_let_go() {
    isolated(|| {
        let _weights = profile_context!("load", { block(10 * MB) });
        let _outside = block(3 * MB);
        let _small: Vec<_> = profile_context!("small", { (0..100).map(|_| block(4000)).collect() });
        profile_context!("step", {
            let _input = block(MB);
            profile_context!("attention", { drop(block(20 * MB)) });
        });
        let _late = profile_context!("late", { block(5 * MB) });

        let summary = gpumemprof::get_summary();
        let heap = summary.space(Space::HEAP).unwrap();
        assert_eq!(
            in_scopes(summary.at_peak()),
            list(&[("step/attention", 20 * MB), ("load", 10 * MB), ("step", MB)])
        );
        assert_eq!(
            in_scopes(summary.alive()),
            list(&[("load", 10 * MB), ("late", 5 * MB)])
        );
        assert_eq!(heap.open_at_peak, [["step", "attention"]]);
        for (holders, total) in [
            (summary.at_peak(), heap.peak_bytes),
            (summary.alive(), heap.live_bytes),
        ] {
            assert_eq!(Some(holders.iter().map(|holder| holder.bytes).sum()), total);
            assert_near(
                holders
                    .iter()
                    .find(|holder| holder.path == Some(vec![]))
                    .unwrap()
                    .bytes,
                3 * MB,
                64 * KB,
            );
            assert_near(
                holders
                    .iter()
                    .find(|holder| holder.path.is_none())
                    .unwrap()
                    .bytes,
                400_000,
                64 * KB,
            );
        }
        assert!(
            summary.to_string().contains("during step > attention"),
            "{summary}"
        );
    });
}

#[test]
fn scopes_on_other_threads_count_as_open_at_the_peak() {
    isolated(|| {
        profile_context!("before", {});
        profile_context!("wait", {
            std::thread::spawn(|| profile_context!("work", { drop(block(8 * MB)) }))
                .join()
                .unwrap()
        });
        profile_context!("after", { drop(block(MB)) });
        assert_eq!(
            gpumemprof::get_summary()
                .space(Space::HEAP)
                .unwrap()
                .open_at_peak,
            [["wait"], ["work"]]
        );
    });
}

#[test]
fn a_block_belongs_to_whoever_last_resized_it_and_is_freed_from_any_thread() {
    let profiler = Profiler::new();
    let alive = || in_scopes(profiler.get_summary().alive());
    let mut buffer = profile_context!(profiler, "make", { block(4095) });
    assert_eq!(alive(), []);
    profile_context!(profiler, "grow", { buffer.reserve_exact(4096) });
    assert_eq!(alive(), list(&[("grow", 4096)]));
    profile_context!(profiler, "fail", {
        assert!(buffer.try_reserve(1 << 50).is_err())
    });
    assert_eq!(alive(), list(&[("grow", 4096)]));
    profile_context!(profiler, "grow more", { buffer.reserve_exact(1 << 20) });
    assert_eq!(alive(), list(&[("grow more", MB)]));
    std::thread::spawn(move || buffer.shrink_to(10))
        .join()
        .unwrap();
    assert_eq!(alive(), []);
}

#[test]
fn each_profiler_sees_its_own_innermost_scope_through_folds_and_resets() {
    let (outer, inner) = (Profiler::new(), Profiler::new());
    let mut kept = Vec::with_capacity(300);
    profile_context!(outer, "run", {
        (0..300).for_each(|i| kept.push(profile_context!(inner, "batch_{i}", { block(8 * KB) })));
    });
    assert_eq!(
        in_scopes(inner.get_summary().alive()),
        list(&[("batch_#", 2400 * KB)])
    );
    outer.reset();
    assert_eq!(
        in_scopes(outer.get_summary().alive()),
        list(&[("run", 2400 * KB)])
    );
}

#[test]
fn random_blocks_agree_with_a_plain_list() {
    isolated(|| {
        let arena = Space::custom("arena");
        for seed in 0..30 {
            gpumemprof::global().reset();
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut live, mut at_peak) = (BTreeMap::<u64, (String, u64)>::new(), Vec::new());
            let total =
                |blocks: &[(String, u64)]| blocks.iter().map(|(_, bytes)| bytes).sum::<u64>();
            for _ in 0..600 {
                let address = random.u64(..40);
                if live.remove(&address).is_some() {
                    arena.record_free(address);
                    continue;
                }
                let (name, bytes) = (
                    format!("{}{}", random.lowercase(), random.lowercase()),
                    random.u64(1..MB),
                );
                profile_context!(name, { arena.record_alloc(address, bytes) });
                live.insert(address, (name, bytes));
                let now: Vec<_> = live.values().cloned().collect();
                if total(&now) > total(&at_peak) {
                    at_peak = now;
                }
            }
            let sums = |blocks: Vec<(String, u64)>| {
                let mut sums = BTreeMap::<String, u64>::new();
                blocks
                    .into_iter()
                    .for_each(|(name, bytes)| *sums.entry(name).or_default() += bytes);
                sums
            };
            let summary = gpumemprof::get_summary();
            assert_eq!(
                sums(in_scopes(summary.at_peak())),
                sums(at_peak),
                "seed {seed}"
            );
            assert_eq!(
                sums(in_scopes(summary.alive())),
                sums(live.values().cloned().collect()),
                "seed {seed}"
            );
            live.into_keys()
                .for_each(|address| arena.record_free(address));
        }
    });
}

#[test]
fn backtraces_give_the_file_and_line_only_when_asked_for() {
    for wanted in ["1", "0"] {
        Child::new().env("GPUMEMPROF_BACKTRACES", wanted).run(|| {
            let _scope = gpumemprof::profile_context("load");
            let (_large, large_line) = (vec![1u8; 8 << 20], line!());
            let (_small, small_line) = (vec![1u8; 1 << 20], line!());
            let summary = gpumemprof::get_summary();
            let backtraces = &summary.alive()[0].backtraces;
            assert_eq!(backtraces.len(), if wanted == "1" { 2 } else { 0 });
            for (backtrace, (bytes, line)) in backtraces
                .iter()
                .zip([(8 * MB, large_line), (MB, small_line)])
            {
                assert_eq!(backtrace.bytes, bytes);
                assert!(
                    backtrace
                        .frames
                        .iter()
                        .any(|frame| frame.ends_with(&format!("holders.rs:{line}"))),
                    "{backtrace:?}"
                );
                assert!(
                    summary
                        .to_string()
                        .contains(&format!("holders.rs:{large_line}\n")),
                    "{summary}"
                );
            }
        });
    }
}
