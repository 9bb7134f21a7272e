//! jemalloc as the inner allocator, declared by hand.
#![cfg(target_os = "linux")]

mod inner;

use gpumemprof::Allocator;
use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Allocator<Jemalloc> = Allocator::new(Jemalloc);

#[test]
fn blocks_come_from_jemalloc() {
    // SAFETY: the block is live.
    let usable = unsafe { tikv_jemallocator::usable_size(gpumemprof_tests::block(100).as_ptr()) };
    assert_eq!(usable, 112, "jemalloc's size class; the C library's is 104");
}

#[test]
fn slack_comes_from_jemallocs_own_statistics() {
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
