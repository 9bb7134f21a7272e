//! What the profiler itself asks of the allocator.

use gpumemprof::{Space, profile_context};
use gpumemprof_tests::{Below, Child, MB, block, figures, isolated};

gpumemprof::install!(allocator = Below);

#[test]
fn a_scope_with_a_fixed_name_allocates_nothing_after_its_first_call() {
    // Sampled blocks take room for their stacks, with or without a scope.
    Child::new().env("GPUMEMPROF_STACKS", "off").run(|| {
        let step = || {
            profile_context!("step", {
                profile_context!("left", { drop(block(64)) });
                profile_context!("right", { drop(block(128)) });
            });
        };
        // A row's first sample of RSS, which is not exact, takes room too.
        let sampled = || drop(gpumemprof::get_summary());
        profile_context!("step", {
            profile_context!("left", { (sampled(), sampled()) });
            profile_context!("right", { (sampled(), sampled()) });
        });
        let before = Below::requests();
        (0..50_000).for_each(|_| step());
        assert_eq!(Below::requests() - before, 100_000);
    });
}

#[test]
fn calls_under_two_profilers_share_their_owner() {
    isolated(|| {
        let (inner, mut kept) = (gpumemprof::Profiler::new(), Vec::with_capacity(20_000));
        let _outer = profile_context("outer");
        (0..20_000).for_each(|_| profile_context!(inner, "inner", { kept.push(block(4096)) }));
        let summary = inner.get_summary();
        assert_eq!(
            figures(&summary, &["inner"], Space::HEAP).net_bytes,
            20_000 * 4096
        );
        // The table of blocks takes 1.3 MB, and a holder for each would take 4 MB more.
        assert!(
            summary.profiler_bytes().unwrap() < 2 * MB,
            "{:?}",
            summary.profiler_bytes()
        );
    });
}
