//! jemalloc as the inner allocator, declared by hand.
#![cfg(target_os = "linux")]

mod inner;

use gpumemprof::Allocator;
use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Allocator<Jemalloc> = Allocator::new(Jemalloc);

#[test]
fn blocks_come_from_jemalloc() {
    // SAFETY: the block is live. 112 is jemalloc's size class; the C library's would be 104.
    assert_eq!(
        unsafe { tikv_jemallocator::usable_size(gpumemprof_tests::block(100).as_ptr()) },
        112
    );
}
