//! Figures for known sizes, to the byte.

use std::hint::black_box;

use gpumemprof::{Precision, Space, profile_context, profile_function};
use gpumemprof_tests::{KB, MB, block, isolated};

use crate::{assert_near, heap, profile};

#[test]
fn an_inner_scope_does_not_inherit_an_earlier_peak() {
    let summary = profile(|profiler| {
        let _outer = profiler.profile_context("outer");
        drop(block(1000 * MB));
        profile_context!("inner", { drop(block(10 * MB)) });
    });
    assert_eq!(heap(&summary, &["outer"]).peak_bytes, 1000 * MB);
    assert_eq!(heap(&summary, &["outer", "inner"]).peak_bytes, 10 * MB);
}

#[test]
fn a_child_counts_once_in_its_parent_and_in_the_process() {
    isolated(|| {
        let before = gpumemprof::get_summary()
            .space(Space::HEAP)
            .unwrap()
            .live_bytes
            .unwrap();
        let _kept = profile_context!("outer", { profile_context!("inner", { block(8 * MB) }) });
        let summary = gpumemprof::get_summary();
        for path in [&["outer"][..], &["outer", "inner"]] {
            let memory = heap(&summary, path);
            assert_eq!(memory.precision, Precision::Exact);
            assert_eq!(
                (memory.peak_bytes, memory.process_rise_bytes),
                (8 * MB, 8 * MB)
            );
            assert_eq!(
                (
                    memory.allocated_bytes,
                    memory.freed_bytes,
                    memory.allocations
                ),
                (Some(8 * MB), Some(0), Some(1))
            );
        }
        assert_eq!(
            summary.space(Space::HEAP).unwrap().live_bytes,
            Some(before + 8 * MB)
        );
        assert_near(
            summary.peak_bytes(Space::HEAP).unwrap(),
            before + 8 * MB,
            64 * KB,
        );
        assert_eq!(summary.peak_space(), Some("heap"));
        assert!((8.0..8.2).contains(&summary.peak_memory_mb().unwrap()));
    });
}

#[test]
fn churn_is_not_peak() {
    let summary = profile(|profiler| {
        profile_context!(profiler, "churn", {
            (0..1000).for_each(|_| drop(block(MB)))
        })
    });
    let memory = heap(&summary, &["churn"]);
    assert_eq!((memory.peak_bytes, memory.net_bytes), (MB, 0));
    assert_eq!(
        (memory.allocated_bytes, memory.allocations),
        (Some(1000 * MB), Some(1000))
    );
}

#[test]
fn freeing_older_memory_is_negative() {
    let older = block(8 * MB);
    let summary = profile(|profiler| profile_context!(profiler, "free", { drop(older) }));
    let memory = heap(&summary, &["free"]);
    assert_eq!(
        (memory.peak_bytes, memory.net_bytes, memory.freed_bytes),
        (0, -8 << 20, Some(8 * MB))
    );
}

#[test]
fn a_consumed_argument_is_freed_inside_the_scope() {
    #[profile_function]
    fn transform(input: Vec<u8>) -> Vec<u8> {
        block(input.capacity() as u64)
    }
    let input = block(8 * MB);
    let summary =
        profile(|profiler| drop(profile_context!(profiler, "test", { transform(input) })));
    let memory = heap(&summary, &["test", "transform"]);
    assert_eq!((memory.peak_bytes, memory.net_bytes), (8 * MB, 0));
}

#[test]
fn realloc_is_one_step() {
    let mut grown = Vec::<u8>::new();
    let mut capacities = 0;
    let summary = profile(|profiler| {
        let _scope = profiler.profile_context("grow");
        for size in (0..24).map(|power| 3 << power) {
            grown.reserve_exact(size);
            capacities += black_box(&grown).capacity() as u64;
        }
    });
    let memory = heap(&summary, &["grow"]);
    assert_eq!((memory.peak_bytes, memory.net_bytes), (24 * MB, 24 << 20));
    assert_eq!(
        (memory.allocated_bytes, memory.allocations),
        (Some(capacities), Some(24))
    );
}

#[test]
fn a_failed_request_counts_nothing() {
    let (mut new, mut small, mut large) = (Vec::<u8>::new(), block(100), block(MB));
    let summary = profile(|profiler| {
        let _scope = profiler.profile_context("fail");
        for vector in [&mut new, &mut small, &mut large] {
            assert!(black_box(vector).try_reserve(1 << 60).is_err());
        }
    });
    let memory = heap(&summary, &["fail"]);
    assert_eq!(
        (memory.peak_bytes, memory.net_bytes, memory.allocations),
        (0, 0, Some(0))
    );
}

#[test]
fn a_block_may_pass_4_gib() {
    let summary = profile(|profiler| {
        profile_context!(profiler, "huge", {
            (0..2).for_each(|_| drop(block(4097 * MB)))
        })
    });
    let memory = heap(&summary, &["huge"]);
    assert_eq!(
        (memory.peak_bytes, memory.allocated_bytes),
        (4097 * MB, Some(8194 * MB))
    );
}

#[test]
fn zeroed_and_over_aligned_blocks_count_at_their_requested_size() {
    #[repr(align(4096))]
    struct Page(#[expect(dead_code)] u8);
    let summary = profile(|profiler| {
        profile_context!(profiler, "kinds", {
            drop(black_box((vec![0u8; 1001], Box::new(Page(1)))))
        });
    });
    assert_eq!(heap(&summary, &["kinds"]).peak_bytes, 1001 + 4096);
}

#[test]
fn the_profilers_own_work_is_charged_to_no_scope() {
    let summary = profile(|profiler| {
        let _outer = profiler.profile_context("outer");
        for i in 0..300 {
            profile_context!("batch_{i}", { drop(gpumemprof::current().attach()) });
        }
        drop(profiler.get_summary().clone());
        drop(gpumemprof::Profiler::new().profile_context("another"));
    });
    let memory = heap(&summary, &["outer"]);
    assert_eq!((memory.allocations, memory.freed_bytes), (Some(0), Some(0)));
}

#[test]
fn time_is_wall_time() {
    let started = std::time::Instant::now();
    let summary = profile(|profiler| {
        profile_context!(profiler, "nap", {
            std::thread::sleep(std::time::Duration::from_millis(30))
        })
    });
    let total_ns = u128::from(summary.scope(&["nap"]).unwrap().total_ns);
    assert!(
        (29_900_000..=started.elapsed().as_nanos()).contains(&total_ns),
        "{total_ns}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_report_leads_with_a_c_librarys_memory() {
    isolated(|| {
        let _ours = profile_context!("ours", { vec![1u8; 5 << 20] });
        profile_context!("theirs", {
            // SAFETY: the block is as large as what is written.

            unsafe { black_box(libc::malloc(500 << 20)).write_bytes(1, 500 << 20) }
        });
        let summary = gpumemprof::get_summary();
        let first = &summary.findings()[0];
        assert_eq!(first.kind, "untracked");
        assert!(first.remedy.contains("install!(native)"));
        assert_near(first.bytes, 510 * MB, 15 * MB);
        let report = summary.to_string();
        assert!(
            report
                .split("\n\n")
                .nth(1)
                .unwrap()
                .starts_with("! untracked: 5"),
            "{report}"
        );
    });
}

#[test]
fn without_a_driver_the_gpu_is_unavailable_and_not_zero() {
    let profiler = gpumemprof::GpuMemoryProfiler::new();
    profile_context!(profiler, "work", { drop(block(MB)) });
    let summary = profiler.get_summary();
    assert_eq!(
        (summary.peak_memory_mb(), summary.peak_bytes(Space::cuda(0))),
        (None, None)
    );
    assert_eq!(
        summary.scope(&["work"]).unwrap().memory(Space::cuda(0)),
        None
    );
    let cuda = summary
        .spaces()
        .iter()
        .find(|space| space.name == "cuda")
        .unwrap();
    assert_eq!(
        (cuda.precision, cuda.live_bytes),
        (Precision::Unavailable, None)
    );
    assert!(cuda.reason.is_some() && cuda.remedy.is_some());
    assert_eq!(heap(&summary, &["work"]).peak_bytes, MB);
}
