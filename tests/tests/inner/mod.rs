//! What must hold around any inner allocator.

use gpumemprof::{Profiler, Space, profile_context};
use gpumemprof_tests::{MB, block, figures};

#[test]
fn figures_are_exact_on_many_threads() {
    let profiler = Profiler::new();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                profile_context!(profiler, "work", {
                    let mut grown = block(100);
                    grown.reserve_exact(8 << 20);
                    (0..1000).for_each(|_| drop(block(33)));
                });
            });
        }
    });
    let memory = figures(&profiler.get_summary(), &["work"], Space::HEAP);
    assert_eq!((memory.peak_bytes, memory.net_bytes), (8 * MB + 33, 0));
    assert_eq!(memory.allocated_bytes, Some(8 * (100 + 8 * MB + 33_000)));
}

#[cfg(target_os = "linux")]
pub fn assert_slack_is_what_was_freed() {
    gpumemprof_tests::isolated(|| {
        // One block in 16 stays, so that no page can be handed back.
        let mut blocks: Vec<Vec<u8>> = (0..400_000).map(|_| vec![1; 256]).collect();
        let mut index = 0;
        blocks.retain(|_| (index % 16 == 0, index += 1).0);
        let summary = gpumemprof::get_summary();
        let terms = summary
            .space(gpumemprof::Space::RSS)
            .unwrap()
            .reconciliation
            .as_ref()
            .unwrap();
        assert!(
            (96_000_000..140_000_000).contains(&terms.bytes("allocator_slack").unwrap()),
            "{summary}"
        );
    });
}
