//! A program that installs nothing.

use std::hint::black_box;

use gpumemprof::{CpuMemoryProfiler, Precision, Space};
use gpumemprof_tests::{MB, figures, isolated};

fn filled_buffers() -> Vec<Vec<u8>> {
    black_box((0..100).map(|_| vec![1u8; 1 << 20]).collect())
}

#[test]
fn rss_stands_in_and_the_report_says_how_to_do_better() {
    isolated(|| {
        let profiler = CpuMemoryProfiler::new();
        let _kept = gpumemprof::profile_context!(profiler, "fill", { filled_buffers() });
        let summary = profiler.get_summary();
        let memory = figures(&summary, &["fill"], Space::RSS);
        assert_eq!(
            (memory.precision, memory.allocated_bytes),
            (Precision::Sampled, None)
        );
        assert!(
            (99 * MB..103 * MB).contains(&memory.peak_bytes),
            "{summary}"
        );
        assert_eq!(memory.net_bytes.unsigned_abs() / MB, memory.peak_bytes / MB);
        assert_eq!(summary.peak_space(), Some("rss"));
        assert!((100.0..120.0).contains(&summary.peak_memory_mb().unwrap()));

        assert_eq!(summary.peak_bytes(Space::HEAP), None);
        assert_eq!(summary.scope(&["fill"]).unwrap().memory(Space::HEAP), None);
        let report = summary.to_string();
        assert!(
            report.contains("gpumemprof::install!()") && report.contains("at least"),
            "{report}"
        );
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_spike_that_is_gone_by_the_exit_is_the_outer_scopes_alone() {
    isolated(|| {
        gpumemprof::profile_context!("outer", {
            drop(black_box(vec![1u8; 200 << 20]));
            gpumemprof::profile_context!("inner", { black_box(vec![1u8; 10 << 20]) });
        });
        let summary = gpumemprof::get_summary();
        assert!(
            (198 * MB..203 * MB).contains(&figures(&summary, &["outer"], Space::RSS).peak_bytes),
            "{summary}"
        );
        assert!(
            (9 * MB..12 * MB)
                .contains(&figures(&summary, &["outer", "inner"], Space::RSS).peak_bytes),
            "{summary}"
        );
    });
}

#[test]
fn a_memory_context_falls_back_to_the_resident_set() {
    gpumemprof_tests::isolated(|| {
        let context = gpumemprof::MemoryContext::new("load");
        let _touched = std::hint::black_box(vec![1u8; 64 << 20]);
        let summary = context.finish();
        assert_eq!(
            (&*summary.space, summary.precision),
            ("rss", gpumemprof::Precision::Sampled)
        );
        assert!(
            summary.memory_diff.unwrap().abs_diff(64 << 20) < 8 << 20,
            "{summary:?}"
        );
    });
}
