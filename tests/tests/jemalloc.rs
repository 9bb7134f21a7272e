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
    inner::assert_slack_is_what_was_freed();
}
